"""A predicted run's timeline, as the tables that a recording would have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rungauge.run import tables
from rungauge.run.predictions import Span
from rungauge.run.records import Entry, Kind, Phase, Process, Status, StepSource
from rungauge.run.tables import NULL

_WAIT = "wait for communication"
_SPAN = (
    "id",
    "process",
    "tid",
    "step",
    "kind",
    "phase",
    "name",
    "start_ns",
    "duration_ns",
    "child_ns",
    "bytes",
)
_STEP = (
    "id",
    "process",
    "tid",
    "step",
    "source",
    "start_ns",
    "duration_ns",
    "operators",
    "shapes",
    "overhead_ns",
)
_ROUNDING_S = 1e-10


def by_rank(timeline: Sequence[Span]) -> dict[int, list[Span]]:
    """In order of their starts, with a wait in every gap of a rank's compute."""
    ranks: dict[int, list[Span]] = defaultdict(list)
    for span in sorted(timeline, key=lambda span: span.start_s):
        ranks[span.rank].append(span)
    end_s = max((span.end_s for span in timeline), default=0)
    for rank, spans in ranks.items():
        reached, waits = 0.0, []
        computing = [(span.start_s, span.end_s) for span in spans if span.bytes is None]
        for start, end in [*computing, (end_s, end_s)]:
            if start > reached + _ROUNDING_S:
                waits.append(Span(rank, _WAIT, reached, start, Phase.COMMUNICATION))
            reached = max(reached, end)
        ranks[rank] = sorted(spans + waits, key=lambda span: span.start_s)
    return dict(sorted(ranks.items()))


def _lanes(spans: Sequence[Span]) -> Iterator[tuple[Span, str]]:
    """Spans that overlap go on threads of their own."""
    busy: dict[str, list[float]] = {"compute": [], "network": []}
    for span in spans:
        sort = "compute" if span.bytes is None else "network"
        ends = busy[sort]
        lane = next(
            (at for at, end in enumerate(ends) if end <= span.start_s + _ROUNDING_S), len(ends)
        )
        ends[lane : lane + 1] = [span.end_s]
        yield span, sort + f" {lane + 1}" * bool(lane)


def entry(timeline: Sequence[Span], status: Status) -> Entry:
    spans: list[tuple[int, ...]] = []
    steps, processes, names = [], [], {}
    end_ns = round(max((span.end_s for span in timeline), default=0) * 1e9)
    for rank, own in by_rank(timeline).items():
        key, threads = rank + 1, {"compute": rank + 1}
        for span, lane in _lanes(own):
            name = tables.text_id(span.name)
            names[name], start = span.name, round(span.start_s * 1e9)
            kind, size = (
                (Kind.ANNOTATION, NULL)
                if span.bytes is None
                else (Kind.COLLECTIVE, min(int(span.bytes), 1 << 62))
            )
            tid, duration = (
                threads.setdefault(lane, key + len(threads)),
                round(span.end_s * 1e9) - start,
            )
            spans.append(
                (len(spans), key, tid, 0, kind, span.phase or NULL, name, start, duration, 0, size)
            )
        steps.append((len(timeline) * 3 + key, key, key, 0, StepSource.RANGE, 0, end_ns, 0, 0, 0))
        named = {tid: lane for lane, tid in threads.items()}
        processes.append(
            Process(key, key, name="simulated", joined_as=rank, ended=True, threads=named)
        )
    packed = {"spans": tables.from_rows(_SPAN, spans), "steps": tables.from_rows(_STEP, steps)}
    return Entry(
        status=replace(status, since_ns=0, until_ns=end_ns),
        tables={table: tables.pack(columns) for table, columns in packed.items()},
        names=names,
        processes=processes,
    )
