"""TAU's profiles: a `profile.NODE.CONTEXT.THREAD` of totals for each thread and metric."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from rungauge.importing.trace import Advance, Index, Trace, Track, Unreadable
from rungauge.launch import secrets
from rungauge.run import tables
from rungauge.run.tables import NULL

HEADING = re.compile(r"(\d+) templated_functions(?:_MULTI_(\S+))?\s*")
_PLACE = re.compile(r".*?\.(\d{1,9})\.(\d{1,4})\.(\d{1,9})")
_NUMBER = r"\s+([-+]?[\d.]+(?:[eE][-+]?\d+)?)"
_TIMER = re.compile(rf'"(.*)"{_NUMBER * 5}(?:\s+GROUP="(.*)")?\s*')
_USER_EVENT = re.compile(rf'"(.*)"{_NUMBER * 5}\s*')
_SOURCE = re.compile(r"(.*?)\s*\[\{(.*?)\}\s*\{(\d{1,9})[^\]]*\]")
_ATTRIBUTE = re.compile(r"<name>(Command Line|Hostname|CPU Type)</name><value>(.*?)</value>")
_TIMES = re.compile(r"(?!.*CPU).*(TIME|CLOCK).*")


def _frame(text: str) -> tuple[str, str, int]:
    """Its name, file and line."""
    found = _SOURCE.fullmatch(text.strip())
    return (found[1], found[2], int(found[3]) or NULL) if found else (text.strip(), "", NULL)


def _timers(path: Path, lines: list[str], trace: Trace) -> Iterator[tuple[int, bool, list[float]]]:
    """Each one's stack, whether it is flat, and its calls, own and total amounts."""
    for number, line in enumerate(lines, 3):
        if not (timer := _TIMER.fullmatch(line)):
            raise Unreadable(path, f"line {number} is not a TAU timer: {line[:60]!r}")
        # With sampling on, these count again the time of the timers that they lie in.
        if not re.search(r"\[(CONTEXT|SUMMARY|UNWIND)\]", timer[1].rpartition("=>")[2]):
            frames = [_frame(text) for text in reversed(timer[1].split(" => "))]
            yield trace.stack(frames), len(frames) == 1, [float(timer[n]) for n in (2, 4, 5)]


def _read_file(path: Path, trace: Trace, track: int) -> str:
    """Returns its metric."""
    text = path.read_text("utf-8-sig", errors="replace")
    first, *lines = text.split("\n")
    heading = HEADING.fullmatch(first)
    assert heading
    count, metric = int(heading[1]), heading[2] or "TIME"
    if len(lines) <= count + 1:
        trace.cut = True
        lines = lines[:-1]
    facts = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall("".join(lines[:1]))}
    trace.node = trace.node or facts.get("Hostname", "")
    trace.machine["cpu"] = facts.get("CPU Type")
    trace.command = secrets.redact(facts.get("Command Line", "").split(), {})
    timers = list(_timers(path, lines[1 : count + 1], trace))
    if not _TIMES.fullmatch(metric):
        rows = [
            (track, 0, s, trace.text(metric), round(own)) for s, flat, (_, own, _) in timers if flat
        ]
        names: tuple[str, ...] = ("track", "start_ns", "stack", "name", "value")
        trace.readings["counts"].append(tables.from_rows(names, rows))
        return metric
    totals = [
        (track, stack, flat, round(calls), max(round(own * 1000), 0), max(round(total * 1000), 0))
        for stack, flat, (calls, own, total) in timers
    ]
    trace.span_ns = max([trace.span_ns, *(row[-1] for row in totals)])
    names = ("track", "stack", "flat", "calls", "self_ns", "total_ns")
    trace.readings["timers"].append(tables.from_rows(names, totals))
    trace.add_counters(
        [
            (track, 0, f"{event[1].strip()} ({what})", value)
            for event in filter(None, map(_USER_EVENT.fullmatch, lines[count + 1 :]))
            for number, high, low, mean in [map(float, event.groups()[1:5])]
            for what, value in {
                "count": number,
                "max": high,
                "min": low,
                "sum": number * mean,
            }.items()
        ]
    )
    return "TIME"


def read(paths: list[Path], trace: Trace, advance: Advance) -> str:
    threads: Index[tuple[int, ...]] = Index()
    seen: dict[tuple[int, str], Path] = {}
    for done, path in enumerate(paths, 1):
        place = _PLACE.fullmatch(path.name)
        track = threads[tuple(map(int, place.groups())) if place else (done - 1, 0, 0)]
        try:
            metric = _read_file(path, trace, track)
        except (ValueError, OverflowError) as error:
            raise Unreadable(path, f"a number in it is damaged ({error})") from None
        if (other := seen.setdefault((track, metric), path)) != path:
            raise Unreadable(path, f"{other} has the same thread. Import one run at a time")
        advance(done / len(paths))
    for node, context, thread in threads:
        pid = node + (context << 32)
        trace.tracks.append(Track(pid, thread))
        trace.ranks[pid] = node
    return "tau"
