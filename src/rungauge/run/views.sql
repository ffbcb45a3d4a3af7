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
       i.text AS inputs, $PHASES[e.phase] AS phase, c.text AS called_from, e.process
FROM query_table(source) e
JOIN _process p USING (process)
LEFT JOIN _name n ON n.id = e.name
LEFT JOIN _name g ON g.id = e.process_group
LEFT JOIN _name i ON i.id = e.inputs
LEFT JOIN _name c ON c.id = e.called_from;

CREATE VIEW _spans AS FROM _events('stored_spans');
CREATE VIEW _operators AS FROM _events('stored_operators') UNION ALL FROM _events('stored_shaped');

CREATE VIEW _io AS FROM _events('stored_io');
CREATE VIEW _calls AS FROM _events('stored_calls');
CREATE VIEW _launches AS FROM _events('stored_device') WHERE kind = 'runtime';

-- What a device does belongs to the call that launched it, and to that call's step.
CREATE VIEW _activities AS
SELECT a.* REPLACE (l.id AS parent, if(l.id IS NULL, a.step, l.step) AS step)
FROM _events('stored_device') a LEFT JOIN (
    SELECT process, correlation, min(id) AS id, arg_min_null(step, id) AS step
    FROM _launches GROUP BY process, correlation
) l USING (process, correlation)
WHERE a.kind <> 'runtime';

CREATE VIEW _regions AS FROM _events('stored_openmp') WHERE name LIKE 'parallel %';
CREATE VIEW _work AS FROM _events('stored_openmp') WHERE name NOT LIKE 'parallel %';

-- A thread waits at a barrier from each stretch of its work to the next, or to the region's end.
CREATE VIEW _shares AS
SELECT w.* REPLACE (r.id AS parent), w.start_ns + w.duration_ns AS end_ns,
       coalesce(
           lead(w.start_ns) OVER (PARTITION BY w.process, w.correlation, w.tid ORDER BY w.start_ns),
           if(r.start_ns + r.duration_ns < end_ns, end_ns, r.start_ns + r.duration_ns)
       ) - end_ns AS waited_ns
FROM _work w LEFT JOIN _regions r USING (process, correlation);

CREATE VIEW events AS
FROM _spans UNION ALL FROM _operators UNION ALL FROM _io UNION ALL FROM _calls
UNION ALL FROM _launches UNION ALL FROM _activities UNION ALL FROM _regions
UNION ALL SELECT * EXCLUDE (end_ns, waited_ns) FROM _shares
UNION ALL SELECT * EXCLUDE (end_ns, waited_ns) REPLACE (
    id + (1::BIGINT << 39) AS id, 'barrier' || name[5:] AS name, end_ns AS start_ns,
    waited_ns AS duration_ns, waited_ns AS self_ns
) FROM _shares WHERE parent IS NOT NULL AND end_ns IS NOT NULL
UNION ALL BY NAME
SELECT id, rank, pid, tid, step, 'step' AS kind, 'step' AS name, start_ns, duration_ns, process
FROM steps;

CREATE VIEW frames AS
SELECT s.stack, s.depth, n.text AS name, f.text AS file, s.line, l.text AS library
FROM (SELECT DISTINCT * FROM stored_stacks) s
JOIN _name n ON n.id = s.name
LEFT JOIN _name f ON f.id = s.file
LEFT JOIN _name l ON l.id = s.library;

CREATE VIEW _paths AS
SELECT stack, arg_min(name, depth) AS name, arg_min_null(file, depth) AS file,
       arg_min_null(line, depth) AS line, arg_min_null(library, depth) AS library,
       list(name ORDER BY depth DESC) AS path
FROM frames GROUP BY stack;

CREATE MACRO _timed(source) AS TABLE
SELECT p.rank, p.pid, s.* EXCLUDE (start_ns) REPLACE (_step_at(p, s.start_ns, s.step) AS step),
       s.start_ns + p.offset_ns AS time_ns
FROM query_table(source) s JOIN _process p USING (process);

CREATE VIEW _samples AS FROM _timed('stored_samples');
CREATE VIEW _native AS FROM _timed('stored_native');

-- The two samplers each see all of a Python thread's CPU time, so sum one sort at a time.
CREATE VIEW samples AS
SELECT rank, pid, tid, step, time_ns, native, wall_ns, cpu_ns, gil_ns, name, file, line, path,
       stack, process
FROM (SELECT *, false AS native FROM _samples UNION ALL BY NAME SELECT *, true AS native FROM _native)
JOIN _paths USING (stack);

-- A recursive function counts once in each stack, and once in each nest of its calls.
CREATE VIEW _sampled_functions AS
SELECT rank, pid, process, name, file, library,
       sum(wall_ns * innermost) / 1e9 AS self_s, sum(wall_ns) / 1e9 AS total_s,
       sum(cpu_ns * innermost) / 1e9 AS self_cpu_s, sum(cpu_ns) / 1e9 AS total_cpu_s,
       sum(gil_ns * innermost) / 1e9 AS self_gil_s, sum(gil_ns) / 1e9 AS total_gil_s
FROM (
    SELECT rank, pid, process, stack, false AS native,
           sum(wall_ns) AS wall_ns, sum(cpu_ns) AS cpu_ns, sum(gil_ns) AS gil_ns
    FROM _samples GROUP BY ALL
    UNION ALL
    SELECT rank, pid, process, stack, true, sum(cpu_ns), sum(cpu_ns), NULL FROM _native GROUP BY ALL
) JOIN (
    SELECT stack, name, file, library, library IS NOT NULL AS native,
           (min(depth) = 0)::INTEGER AS innermost
    FROM frames GROUP BY ALL
) USING (stack, native)
GROUP BY ALL;

CREATE VIEW _traced_functions AS
SELECT rank, pid, process, name, inputs AS file, count(*) FILTER (correlation IS NULL) AS calls,
       sum(self_ns) / 1e9 AS self_s, sum(duration_ns) FILTER (outermost) / 1e9 AS total_s
FROM (
    SELECT *, start_ns >= coalesce(max(start_ns + duration_ns) OVER (
        PARTITION BY process, tid, name, inputs ORDER BY start_ns
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ), start_ns) AS outermost
    FROM _calls
) GROUP BY ALL;

-- An imported profile has totals and no times: by function if `flat`, and otherwise by call path.
CREATE VIEW _timers AS
SELECT p.rank, p.pid, t.*, s.name, file, line, path
FROM stored_timers t JOIN _process p USING (process) JOIN _paths s USING (stack);

-- Only some of a recorded job's functions are traced, so their own times come from samples.
CREATE VIEW functions AS
SELECT coalesce(s.rank, t.rank) AS rank, coalesce(s.pid, t.pid) AS pid, name, file, t.calls,
       if($IMPORTED, t.self_s, if(s.self_s > t.total_s, t.total_s, s.self_s)) AS self_s,
       coalesce(t.total_s, s.total_s) AS total_s,
       self_cpu_s, total_cpu_s, self_gil_s, total_gil_s, library, process
FROM _sampled_functions s FULL JOIN _traced_functions t USING (process, name, file)
UNION ALL BY NAME
SELECT rank, pid, name, file, sum(calls)::BIGINT AS calls, sum(self_ns) / 1e9 AS self_s,
       sum(total_ns) / 1e9 AS total_s, process
FROM _timers WHERE flat = 1 GROUP BY ALL;

CREATE VIEW _mpi_totals AS
SELECT rank, name, count(*) AS calls, sum(duration_ns) AS total_ns, sum(bytes) AS bytes
FROM _spans WHERE kind = 'mpi' GROUP BY ALL
UNION ALL
SELECT rank, replace(name, '()', ''), sum(calls), sum(self_ns), NULL
FROM _timers WHERE flat = 1 AND starts_with(name, 'MPI_') GROUP BY ALL;

-- Times are stored in nanoseconds and shown in seconds.
CREATE VIEW counters AS
SELECT rank, pid, device, step, time_ns, n.text AS name,
       c.value / coalesce(divisor, if(ends_with(n.text, '_s'), 1e9, 1)) AS value, process
FROM _timed('stored_counters') c JOIN _name n ON n.id = c.name;

CREATE VIEW counts AS
SELECT rank, pid, tid, step, time_ns, n.text AS counter, c.value, p.name, p.file, p.line, process
FROM _timed('stored_counts') c JOIN _name n ON n.id = c.name JOIN _paths p USING (stack);

CREATE VIEW function_counts AS
SELECT rank, pid, name, file, $COUNTS, instructions / cycles AS ipc FROM counts GROUP BY 1, 2, 3, 4;

CREATE VIEW step_counts AS
SELECT rank, step, $COUNTS, instructions / cycles AS ipc FROM counts WHERE step IS NOT NULL
GROUP BY 1, 2;

CREATE VIEW files AS
SELECT rank, regexp_extract(name, ' (.*)', 1, 's') AS path,
       (sum(bytes) FILTER (name LIKE 'read %'))::BIGINT AS read_bytes,
       (sum(bytes) FILTER (name LIKE 'write %'))::BIGINT AS written_bytes,
       count(*) AS calls, sum(duration_ns) / 1e9 AS total_s
FROM _io GROUP BY 1, 2;

-- The communication matrix: point-to-point messages by sender and receiver.
CREATE VIEW messages AS
SELECT rank, peer, count(*) AS messages, sum(bytes)::BIGINT AS bytes FROM _spans
WHERE peer IS NOT NULL AND name ILIKE '%send%' GROUP BY rank, peer
UNION ALL
SELECT rank, regexp_extract(name, '\d+')::BIGINT AS peer,
       (sum(value) FILTER (name LIKE '%(count)'))::BIGINT, (sum(value) FILTER (name LIKE '%(sum)'))::BIGINT
FROM counters WHERE regexp_full_match(name, 'Message size sent to node \d{1,9} \(\w+\)')
GROUP BY ALL;

CREATE VIEW processes AS
SELECT rank, pid, node, role, name, python, torch, process, parent FROM _process;
