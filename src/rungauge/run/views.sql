-- The public views, over the stored tables (stored_*) and what is known of each process (_process).

CREATE TABLE _name AS SELECT id, any_value(text) AS text FROM stored_names GROUP BY id;

-- A step's end may be known only a step later, so the step stored with an event is not to be
-- trusted until two have ended.
CREATE MACRO _step_at(p, time, stored) AS CASE
    WHEN time >= p.settled_ns THEN CASE WHEN time < p.last_step_ns THEN stored END
    WHEN time >= p.first_end_ns THEN p.first_step + 1
    WHEN time >= p.first_start_ns THEN p.first_step
END;

CREATE VIEW steps AS
SELECT s.id + p.id_base AS id, p.rank, p.pid, s.tid, s.step,
       s.start_ns + p.offset_ns AS start_ns, s.duration_ns,
       $SOURCES[s.source] AS ended_by,
       s.operators = 1 AND s.start_ns > CASE s.shapes WHEN 1 THEN p.shaped_from_ns ELSE p.operators_from_ns END
           AS has_operators,
       s.shapes = 1 AS has_shapes, s.start_ns > p.spans_from_ns AS has_phases,
       s.overhead_ns, s.process
FROM stored_steps s JOIN _process p ON p.process = s.process AND p.stepper = s.process
WHERE s.source = p.source;

CREATE MACRO _events(source) AS TABLE
SELECT e.id + p.id_base AS id, e.id + p.id_base - e.parent_gap AS parent, p.rank, p.pid, e.tid,
       e.device, e.stream, _step_at(p, e.start_ns, e.step) AS step,
       $KINDS[e.kind + 1] AS kind, coalesce(n.text, '(lost name)') AS name,
       e.start_ns + p.offset_ns AS start_ns, e.duration_ns, e.bytes,
       e.correlation, g.text AS process_group, e.sequence, e.peer,
       CASE WHEN e.duration_ns IS NOT NULL THEN greatest(e.duration_ns - e.child_ns, 0) END AS self_ns,
       i.text AS inputs, $PHASES[e.phase] AS phase, e.process
FROM query_table(source) e
JOIN _process p USING (process)
LEFT JOIN _name n ON n.id = e.name
LEFT JOIN _name g ON g.id = e.process_group
LEFT JOIN _name i ON i.id = e.inputs;

CREATE VIEW _spans AS FROM _events('stored_spans');
CREATE VIEW _operators AS FROM _events('stored_operators') UNION ALL FROM _events('stored_shaped');

CREATE VIEW events AS
FROM _spans UNION ALL FROM _operators UNION ALL BY NAME
SELECT id, rank, pid, tid, step, 'step' AS kind, 'step' AS name, start_ns, duration_ns, process
FROM steps;

CREATE VIEW frames AS
SELECT s.stack, s.depth, n.text AS name, f.text AS file, s.line
FROM (SELECT DISTINCT * FROM stored_stacks) s
JOIN _name n ON n.id = s.name
LEFT JOIN _name f ON f.id = s.file;

CREATE VIEW _samples AS
SELECT p.rank, p.pid, s.tid, _step_at(p, s.start_ns, s.step) AS step,
       s.start_ns + p.offset_ns AS time_ns, s.wall_ns, s.cpu_ns, s.gil_ns, s.stack, s.process
FROM stored_samples s JOIN _process p USING (process);

CREATE VIEW samples AS
SELECT rank, pid, tid, step, time_ns, wall_ns, cpu_ns, gil_ns, name, file, line, path, stack, process
FROM _samples JOIN (
    SELECT stack, arg_min(name, depth) AS name, arg_min(file, depth) AS file,
           arg_min(line, depth) AS line, list(name ORDER BY depth DESC) AS path
    FROM frames GROUP BY stack
) USING (stack);

-- A recursive function counts once in each stack.
CREATE VIEW functions AS
SELECT rank, pid, name, file, NULL::BIGINT AS calls,
       sum(wall_ns * innermost) / 1e9 AS self_s, sum(wall_ns) / 1e9 AS total_s,
       sum(cpu_ns * innermost) / 1e9 AS self_cpu_s, sum(cpu_ns) / 1e9 AS total_cpu_s,
       sum(gil_ns * innermost) / 1e9 AS self_gil_s, sum(gil_ns) / 1e9 AS total_gil_s, process
FROM (
    SELECT rank, pid, process, stack, sum(wall_ns) AS wall_ns, sum(cpu_ns) AS cpu_ns, sum(gil_ns) AS gil_ns
    FROM _samples GROUP BY ALL
) JOIN (
    SELECT stack, name, file, (min(depth) = 0)::INTEGER AS innermost FROM frames GROUP BY ALL
) USING (stack)
GROUP BY ALL;

-- Times are stored in nanoseconds and shown in seconds.
CREATE VIEW counters AS
SELECT p.rank, p.pid, _step_at(p, c.start_ns, c.step) AS step, c.start_ns + p.offset_ns AS time_ns,
       n.text AS name, c.value / CASE WHEN ends_with(n.text, '_s') THEN 1e9 ELSE 1 END AS value,
       c.process
FROM stored_counters c JOIN _process p USING (process) JOIN _name n ON n.id = c.name;

CREATE VIEW processes AS
SELECT rank, pid, node, role, name, python, torch, process, parent FROM _process;
