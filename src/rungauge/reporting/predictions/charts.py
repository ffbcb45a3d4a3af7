"""Scaling curves, the use of links, and the circuits that were chosen."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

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


def _curves(
    predictions: Sequence[Prediction],
    name: Callable[[Prediction], str],
    value: Callable[[Prediction], float | None],
) -> list[Series]:
    points = defaultdict(list)
    for own in sorted(predictions, key=lambda own: own.ranks):
        if (y := value(own)) is not None:
            points[name(own) or own.architecture].append(
                Point(own.ranks, y, note=own.limiting_link or "")
            )
    return [Series(*pair) for pair in points.items()]


def scaling(predictions: Sequence[Prediction]) -> Iterator[Chart]:
    counts, name = sorted({own.ranks for own in predictions}), distinctions(predictions)
    if len(counts) == 1:
        bars = [Bar(name(own), own.step_s) for own in predictions[:_MOST_BARS]]
        yield Bars(
            "Step time",
            f"The first {_MOST_BARS}." * (len(predictions) > _MOST_BARS),
            "s",
            bars * (len(bars) > 1),
        )
        return
    groups: dict[str, list[Prediction]] = {"": list(predictions)}
    if len(names := list(dict.fromkeys(map(name, predictions)))) > _MOST_SERIES:
        # More curves than there are colours get charts of their own.
        parts = [names[at : at + _MOST_SERIES] for at in range(0, len(names), _MOST_SERIES)]
        groups = {
            f" ({number} of {len(parts)})": [own for own in predictions if name(own) in part]
            for number, part in enumerate(parts, 1)
        }
    for suffix, own in groups.items():
        for chart in _over_ranks(own, name, counts):
            yield chart._replace(title=chart.title + suffix)


def _over_ranks(
    predictions: Sequence[Prediction], name: Callable[[Prediction], str], counts: Sequence[int]
) -> Iterator[Lines]:
    ranks, times = Axis("ranks", log=True), [own.step_s for own in predictions]
    curves = partial(_curves, predictions, name)
    wide = max(times) > 30 * min(times) > 0
    yield Lines("Step time", "", ranks, Axis("step", "s", wide), curves(lambda own: own.step_s))
    if speedups := curves(lambda own: own.speedup):
        ideal = Series("ideal", [Point(count, count) for count in counts], "guide")
        yield Lines(
            "Speed-up", "Over one rank.", ranks, Axis("speed-up", log=True), [*speedups, ideal]
        )
    exposed = curves(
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
