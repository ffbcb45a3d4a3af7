"""When ranks have stopped: who waits, in which call, and for whom."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rungauge import units
from rungauge.analysis.breakdown import DEVICE_BACKENDS
from rungauge.analysis.findings.finding import Finding
from rungauge.analysis.sources import LIBRARY
from rungauge.analysis.study import Study
from rungauge.run.reader import Run

_SHORTEST_S = 2.0
_STEPS = 3  # A wait must outlast this many usual steps.


class _Call(NamedTuple):
    """A rank's latest collective in a group, or its latest send or receive."""

    group: str
    group_id: int
    rank: int
    process: int
    name: str
    sequence: int | None
    bytes: int | None
    peer: int | None
    direct: bool
    start_ns: int
    end_ns: int | None


def _latest_calls(run: Run) -> list[_Call]:
    """Only of each rank's newest process, since a restart counts from zero again."""
    _, rows = run.rows(
        """
        SELECT g.text, s.process_group, rank, process, n.text, sequence, bytes, peer,
               sequence IS NULL OR regexp_matches(n.text, ':(send|recv)') AS direct,
               start_ns + offset_ns AS started, started + duration_ns
        FROM stored_spans s JOIN _process USING (process)
        JOIN _name g ON g.id = s.process_group JOIN _name n ON n.id = s.name
        WHERE rank IS NOT NULL
        QUALIFY process = arg_max(process, started) OVER (PARTITION BY rank)
            AND started = max(started) OVER (PARTITION BY rank, s.process_group, direct)
        ORDER BY rank
        """
    )
    return [_Call(*row) for row in rows]


def _doing(run: Run, rank: int, until_ns: int) -> str:
    """Where the rank's main thread spent its last second."""
    processes = run.query(
        "SELECT DISTINCT process FROM _spans WHERE rank = ? AND kind IN ('collective', 'mpi')",
        [rank],
    )
    main = "SELECT process FROM processes WHERE rank = ? AND torch IS NOT NULL AND role <> 'loader'"
    if not (processes := processes or run.query(main, [rank])):
        return "was not recorded"
    if run.running and all(run.database.processes[p["process"]].ended for p in processes):
        return "has exited"
    found = run.query(
        """
        WITH last AS (
            SELECT stack FROM samples WHERE process IN $1 AND tid = pid AND time_ns <= $2
            QUALIFY time_ns > max(time_ns) OVER () - 1e9 ORDER BY native, wall_ns DESC LIMIT 1
        )
        SELECT name, parse_filename(file) AS file, line, depth,
               regexp_matches(file, $3) OR line IS NULL AS library
        FROM frames JOIN last USING (stack) ORDER BY depth
        """,
        [[p["process"] for p in processes], until_ns, LIBRARY],
    )
    if not found:
        return "has no sampled stack"
    own = next((frame for frame in found if not frame["library"]), found[0])
    inner = f", inside {found[0]['name']}" if own["depth"] else ""
    place = f"{own['file']}:{own['line']}" if own["line"] else own["file"]
    return f"{'is' if run.running else 'was'} in {own['name']} ({place}){inner}"


def _finding(run: Run, waiting: list[_Call], absent: list[int], waited_s: float) -> Finding:
    call = waiting[0]
    verb = ("has" if len(waiting) == 1 else "have") if run.running else "had"
    waiters = units.format_ranks([call.rank for call in waiting]).capitalize()
    until_ns = call.start_ns + int(waited_s * 1e9)
    places = " ".join(f"Rank {rank} {_doing(run, rank, until_ns)}." for rank in absent[:3])
    number = "" if call.sequence is None else f"call {call.sequence} of "
    return Finding(
        id="hang",
        rank=absent[0],
        message=f"{waiters} {verb} waited {units.format_seconds(waited_s)} in {call.name} "
        f"({number}group {call.group}) for {units.format_ranks(absent)}. {places}",
        advice="Every member of a group must make the same calls in the same order. Look for a "
        "branch, an exception, slow input or a shorter dataset on that rank.",
    )


def _mismatch(calls: list[_Call]) -> Finding | None:
    by_call: dict[str, list[int]] = defaultdict(list)
    for call in calls:
        sized = call.bytes is not None and call.name.endswith(("all_reduce", "broadcast"))
        by_call[f"{call.name} of {call.bytes:,} bytes" if sized else call.name].append(call.rank)
    if len(by_call) == 1:
        return None
    listed = "; ".join(f"{units.format_ranks(ranks)} in {name}" for name, ranks in by_call.items())
    return Finding(
        id="hang",
        rank=min(by_call.values(), key=len)[0],
        message=f"The ranks disagree on call {calls[0].sequence} of group {calls[0].group}: "
        f"{listed}.",
        advice="Every member of a group must make the same calls, with the same sizes, in order.",
    )


def _in_groups(run: Run, calls: list[_Call], patience_s: float, now: int) -> Iterator[Finding]:
    members = {key: spans for r in run.recorders for key, spans in r.groups.items()}
    by_group: dict[int, list[_Call]] = defaultdict(list)
    for call in calls:
        by_group[call.group_id].append(call)
    recorded = {rank for rank in run.database.ranks.values() if rank is not None}
    for group, own in by_group.items():
        newest = max(call.sequence or 0 for call in own)
        ahead = [call for call in own if call.sequence == newest]
        # On a device the host's call returns at once, so it is the silence that tells.
        queued = any(call.name.startswith(DEVICE_BACKENDS) for call in ahead)
        left_ns = now if queued else max(call.end_ns or now for call in ahead)
        waited_s = (left_ns - max(call.start_ns for call in ahead)) / 1e9
        if waited_s < patience_s:
            continue
        everyone = {rank for span in members.get(group, ()) for rank in range(*span)}
        absent = everyone - {call.rank for call in ahead}
        stuck = any(call.end_ns is None for call in ahead)
        if culprits := sorted(absent & recorded) or (sorted(absent) if stuck else []):
            yield _finding(run, ahead, culprits, waited_s)
        elif (stuck or queued) and (mismatch := _mismatch(ahead)):
            yield mismatch


def hangs(study: Study) -> list[Finding]:
    """For a job that is running, or that failed or was stopped: a finished one did not hang."""
    run = study.run
    if run.imported or (run.complete and not run.exit_code):
        return []
    if any(recorder.status.until_ns for recorder in run.recorders):
        return []  # Ranks stop recording at different moments, which looks like a wait.
    usual_s = max((rank.spread.median_s for rank in study.ranks if rank.spread), default=0)
    patience_s, now = max(_SHORTEST_S, _STEPS * usual_s), run.end_ns
    calls = _latest_calls(run)
    found = list(_in_groups(run, [call for call in calls if not call.direct], patience_s, now))
    for call in calls:
        waited_s = (now - call.start_ns) / 1e9
        if call.peer is not None and call.end_ns is None and waited_s > patience_s:
            found.append(_finding(run, [call], [call.peer], waited_s))
    return found
