"""Scaling curves, the use of links, and the circuits that were chosen."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from rungauge.analysis.predictions import distinctions
from rungauge.reporting.sheet import Axis, Bar, Bars, Chart, Grid, Lines, Point, Series
from rungauge.run.predictions import Prediction
from rungauge.units import counted

_MOST_SERIES = 10
_MOST_BARS = 40
_MOST_RACKS = 64


def title(prediction: Prediction, among: Sequence[Prediction]) -> str:
    scale = counted(prediction.ranks, "rank") * bool(prediction.ranks)
    return ", ".join(filter(None, (scale, distinctions(among)(prediction))))


def curves(
    predictions: Sequence[Prediction], value: Callable[[Prediction], float | None]
) -> list[Series]:
    name, points = distinctions(predictions), defaultdict(list)
    for own in sorted(predictions, key=lambda own: own.ranks):
        if (y := value(own)) is not None:
            points[name(own) or own.architecture].append(
                Point(own.ranks, y, note=own.limiting_link or "")
            )
    return [Series(*pair) for pair in points.items()][:_MOST_SERIES]


def scaling(predictions: Sequence[Prediction]) -> Iterator[Chart]:
    counts, ranks = sorted({own.ranks for own in predictions}), Axis("ranks", log=True)
    if len(counts) == 1:
        name = distinctions(predictions)
        bars = [Bar(name(own), own.step_s) for own in predictions[:_MOST_BARS]]
        yield Bars("Step time", "", "s", bars * (len(bars) > 1))
        return
    times = [own.step_s for own in predictions]
    wide = max(times) > 30 * min(times) > 0
    yield Lines(
        "Step time", "", ranks, Axis("step", "s", wide), curves(predictions, lambda own: own.step_s)
    )
    if speedups := curves(predictions, lambda own: own.speedup):
        ideal = Series("ideal", [Point(count, count) for count in counts], "guide")
        yield Lines(
            "Speed-up", "Over one rank.", ranks, Axis("speed-up", log=True), [*speedups, ideal]
        )
    exposed = curves(
        predictions,
        lambda own: own.exposed_communication_s and own.exposed_communication_s / own.step_s,
    )
    yield Lines(
        "Exposed communication",
        "What compute does not hide.",
        ranks,
        Axis("share of the step", "%"),
        exposed,
    )


def link_use(shown: Prediction, among: Sequence[Prediction]) -> Bars:
    bars = [
        Bar(f"{use.kind}, {which}", share, group=which)
        for use in shown.links
        for which, share in (("busiest", use.peak_share), ("mean", use.mean_share))
    ]
    return Bars("Link use", f"Share of capacity over a step. {title(shown, among)}", ".%", bars)


def circuits(prediction: Prediction, name: str) -> Grid:
    racks = min(1 + max(max(own.source, own.target) for own in prediction.circuits), _MOST_RACKS)
    counts = {(own.source, own.target): len(own.channels) for own in prediction.circuits}
    labels = [str(rack) for rack in range(racks)]
    values = [[float(counts.get((a, b), 0)) for b in range(racks)] for a in range(racks)]
    unit = "Wavelengths" if prediction.network == "hyper-flex-lion" else "Circuits"
    return Grid(
        f"Circuits: {name}",
        f"{unit} from the row's rack to the column's.",
        "#",
        labels,
        labels,
        values,
    )
