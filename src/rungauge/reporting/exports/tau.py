"""TAU's profile files, which ParaProf and pprof open. A node is a rank.

Each thread's events, each sort of its samples and each stream is one of TAU's threads.
"""

import html
import re
from collections import Counter, defaultdict
from pathlib import Path

from rungauge.analysis import tracks, trees
from rungauge.progress import Progress
from rungauge.reporting import output
from rungauge.reporting.exports import content
from rungauge.run import tables
from rungauge.run.reader import Run

_ROOT = ".TAU application"
_METRIC = "<name>Metric Name</name><value>TIME</value>"  # Readers expect it first.
_SIGNED = f"<name>Creator</name><value>{content.SIGNATURE}</value>"


def _timer(frame: trees.Frame) -> str:
    text = f"{frame.name} [{{{frame.file}}} {{0}}]" if frame.file else frame.name
    return re.sub(r"[\x00-\x1f\x85\u2028\u2029]", " ", text).replace('"', "'").replace("=>", "->")


def _lines(rows: list[tuple[tuple[str, ...], int, int]]) -> list[str]:
    """From each path's calls and own nanoseconds."""
    timers: dict[tuple[str, ...], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for path, calls, self_ns in rows:
        path = path if path[0] == _ROOT else (_ROOT, *path)
        for key in {path, path[-1:]}:
            timers[key][0] += calls
            timers[key][2] += self_ns
        for key in {path[:-1], path[-2:-1]} - {()}:
            timers[key][1] += calls
        # A recursive function is inside itself only once.
        for key in {*(path[:end] for end in range(1, len(path) + 1)), *((name,) for name in path)}:
            timers[key][3] += self_ns
    found = []
    for key, (calls, children, self_ns, total_ns) in sorted(
        timers.items(), key=lambda item: (item[0] != (_ROOT,), len(item[0]))
    ):
        group = "MPI" if key[-1].startswith("MPI_") else "TAU_DEFAULT"
        found.append(
            f'"{" => ".join(key)}" {calls or max(children, 1)} {children} '
            f"{self_ns / 1000:.0f} {total_ns / 1000:.0f} 0 "
            f'GROUP="{"TAU_CALLPATH|" * (len(key) > 1)}{group}" '
        )
    return found


def _document(lines: list[str], facts: dict[str, str]) -> str:
    attributes = [
        f"<name>{name}</name><value>{html.escape(' '.join(v.split()))}</value>"
        for name, v in facts.items()
    ]
    metadata = "".join(
        f"<attribute>{attribute}</attribute>" for attribute in [_METRIC, _SIGNED, *attributes]
    )
    heading = f"{len(lines)} templated_functions_MULTI_TIME"
    columns = f"# Name Calls Subrs Excl Incl ProfileCalls # <metadata>{metadata}</metadata>"
    return "\n".join([heading, columns, *lines, "0 aggregates", ""])


def write(run: Run, path: Path, progress: Progress) -> None:
    names, threads = tracks.process_names(run), Counter[int]()
    nodes = {key: recorder.node for recorder in run.recorders for key in recorder.processes}
    order = ("timers", "host", "device", "wall", "native")  # Python's CPU time would count twice.
    profiles = sorted(
        (p for p in content.profiles(run, lines=False) if p.name in order),
        key=lambda p: order.index(p.name),
    )
    path.mkdir()
    for place, profile in enumerate(profiles):
        progress("Writing call paths", place / len(profiles))
        timers = [_timer(frame) for frame in profile.tree.frames]
        paths = [tuple(timers[frame] for frame in frames) for frames in profile.tree.paths()]
        by_process = tables.split(profile.totals("process", "tid"), "process")
        for process in filter(by_process.__contains__, names):
            if (rank := run.database.ranks[process]) is None:
                continue
            for tid, own in tables.split(by_process[process], "tid").items():
                rows = zip(
                    (paths[n] for n in own["node"]),
                    own["calls"].tolist(),
                    own["self_ns"].tolist(),
                    strict=True,
                )
                thread = (
                    f"{names[process]}, {content.thread_name(run, profile, process, tid)}: "
                    f"{profile.title}"
                )
                facts = {"Hostname": nodes[process], "Thread": thread}
                file = path / f"profile.{rank}.0.{threads[rank]}"
                file.write_text(_document(_lines(list(rows)), facts), "utf-8")
                threads[rank] += 1


def is_ours(path: Path) -> bool:
    return all(_SIGNED.encode() in output.head(file, 512) for file in path.iterdir())
