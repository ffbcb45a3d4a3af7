"""The curves of a benchmark: over batch size, devices, tenants, message size and time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from rungauge.analysis.benchmarks.results import Result
from rungauge.reporting.benchmarks.rows import Row
from rungauge.reporting.sheet import Axis, Bar, Bars, Chart, Lines, Point, Series

_MOST_BARS = 40

Figure = Callable[[Result], float | None]


def speed(result: Result) -> float | None:
    steps_per_s = result.step_s and result.tenants / result.step_s
    return result.samples_per_s or (result.flops_per_s or result.bytes_per_s or steps_per_s)


def _speed_axis(result: Result) -> Axis:
    if result.samples_per_s:
        return Axis("samples a second")
    if result.flops_per_s or result.bytes_per_s:
        return Axis("rate", "F/s" if result.flops_per_s else "B/s")
    return Axis("runs a second" if result.mode == "command" else "operations a second")


def _bounds(value: float, result: Result) -> tuple[float, float] | tuple[None, None]:
    margin = result.margin
    return (None, None) if margin is None else (value / (1 + margin), value * (1 + margin))


def _curves(rows: Sequence[Row], axis: str, figure: Figure, bounded: bool = True) -> list[Series]:
    points: dict[str, list[Point]] = defaultdict(list)
    for row in rows:
        if (x := getattr(row.result, axis)) and (y := figure(row.result)):
            name = row.name(without=(axis, *["nodes"] * (axis == "devices")))
            points[name].append(Point(x, y, *(_bounds(y, row.result) if bounded else ())))
    return [Series(name, sorted(own)) for name, own in points.items() if len(own) > 1]


def _sweeps(rows: Sequence[Row]) -> Iterator[Chart]:
    """Of one workload in one mode, whose speeds share a scale."""
    title, rate = rows[0].case(without=Result.__struct_fields__), _speed_axis(rows[0].result)
    if rows[0].result.mode == "collective":
        curves = _curves(rows, "size_bytes", lambda result: result.bus_bytes_per_s)
        bus, size = Axis("bus bandwidth", "B/s"), Axis("size", "B", log=True)
        yield Lines(f"{title} by size", "As nccl-tests counts it.", size, bus, curves)
        return
    curves = _curves(rows, "batch", speed)
    yield Lines(f"{title}: throughput by batch size", "", Axis("batch", log=True), rate, curves)
    for axis in ("devices", "threads"):
        if curves := _curves(rows, axis, speed):
            first, *_, last = max(curves, key=lambda curve: curve.points[0].y).points
            ideal = [Point(x, first.y * x / first.x) for x in (first.x, last.x)]
            shown = [*curves, Series("ideal", ideal, "guide")]
            yield Lines(f"{title}: scaling over {axis}", "", Axis(axis), rate, shown)
    for what, note, y, curves in (
        ("total throughput", "What sharing gains.", rate, _curves(rows, "tenants", speed)),
        (
            *("tail latency", "What it costs each tenant.", Axis("99th percentile of a step", "s")),
            _curves(rows, "tenants", lambda result: result.p99_s, bounded=False),
        ),
    ):
        yield Lines(f"{title}: tenants' {what}", note, Axis("tenants"), y, curves)
    soaks = [
        Series(row.name(), [Point(w.time_s, soak[0].step_s / w.step_s) for w in soak])
        for row in rows
        if (soak := row.result.soak)
    ]
    yield Lines(f"{title}: soak", "", Axis("time", "s"), Axis("of the first speed", "%"), soaks)


def _bars(title: str, note: str, unit: str, rows: Sequence[Row], figure: Figure) -> Bars:
    one = len({row.case() for row in rows}) == 1
    bars = [
        Bar(row.origin if one and row.origin else row.name(), value, group=row.origin)
        for row in rows
        if (value := figure(row.result))
    ]
    if one:
        bars = [bar._replace(group="") for bar in bars]
    return Bars(title, note, unit, bars if 1 < len(bars) <= _MOST_BARS else [])


def _side_by_side(rows: Sequence[Row]) -> Iterator[Chart]:
    title, rate = rows[0].case(without=Result.__struct_fields__), _speed_axis(rows[0].result)
    if any(row.result.time_to_quality_s for row in rows):
        name = f"{title}: time to quality"
        yield _bars(name, "Less is better.", "s", rows, lambda result: result.time_to_quality_s)
        name = f"{title}: samples to quality"
        yield _bars(name, "Convergence.", "#", rows, lambda result: result.samples_to_quality)
    yield _bars(f"{title}: {rate.title}", "More is better.", rate.unit, rows, speed)


def charts(rows: Sequence[Row]) -> Iterator[Chart]:
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.result.status == "ok":
            groups[row.result.workload, row.result.mode].append(row)
    for group in groups.values():
        curves = [chart for chart in _sweeps(group) if isinstance(chart, Lines) and chart.series]
        yield from curves or _side_by_side(group)
    models = [row for row in rows if row.result.mode in ("train", "infer")]
    if not any(row.among[row.result.workload] for row in models):
        note = "Of the matrix product that the same process measured."
        yield _bars("Share of the ceiling", note, "%", models, lambda result: result.ceiling_share)
