"""The optical study's own tables and charts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rungauge.reporting.predictions import charts
from rungauge.reporting.sheet import Bar, Bars, Chart, Headline, Table, table
from rungauge.run.predictions import Prediction

_NETWORKS = ("fat-tree", "hybrid-optical", "hyper-flex-lion")

Case = tuple[str, str, int]


def _ratios(predictions: Sequence[Prediction]) -> dict[Case, list[float]]:
    """For each model, architecture and rank count, the acceleration ratio on each network."""
    found: dict[Case, dict[str, float]] = defaultdict(dict)
    for own in predictions:
        found[own.label, own.architecture, own.ranks][own.network] = own.speedup or 0
    return {case: [ratios[network] for network in _NETWORKS] for case, ratios in found.items()}


def headline(predictions: Sequence[Prediction]) -> Headline:
    ratios = _ratios(predictions)
    gains = {case: lion / hybrid - 1 for case, (_, hybrid, lion) in ratios.items()}
    (model, architecture, ranks), best = max(gains.items(), key=lambda pair: pair[1])
    behind = [lion / electrical - 1 for electrical, _, lion in ratios.values()]
    return Headline(
        f"Hyper-FleX-LION changes the hybrid's acceleration ratio by {min(gains.values()):+.1%} "
        f"to {best:+.1%}",
        f"The largest gain is with {architecture}, {model} and {ranks} ranks. Yang et al. (OFC "
        "2022) report up to 22.3% from a testbed of their own; nothing here is fitted to that. "
        f"Against the electrical network at equal ports, the change is {min(behind):+.1%} to "
        f"{max(behind):+.1%}.",
    )


def ratios(predictions: Sequence[Prediction]) -> Table:
    return table(
        "Acceleration ratios",
        "The last column is Hyper-FleX-LION's over the hybrid's.",
        "model, architecture, ranks #, electrical ×, hybrid ×, Hyper-FleX-LION ×, gain ±%",
        ((*case, *own, own[2] / own[1] - 1) for case, own in _ratios(predictions).items()),
    )


def pictures(predictions: Sequence[Prediction]) -> Iterator[Chart]:
    """Of the last model, and the circuits at its middle scale."""
    model, counts = predictions[-1].label, sorted({own.ranks for own in predictions})
    last = [own for own in predictions if own.label == model]
    for architecture in dict.fromkeys(own.architecture for own in last):
        bars = [
            Bar(f"{own.ranks} ranks, {own.network}", own.speedup or 0, group=own.network)
            for own in last
            if own.architecture == architecture
        ]
        yield Bars(architecture, f"Acceleration ratios, with {model}.", "×", bars)
    for own in last:
        if own.circuits and own.ranks == counts[len(counts) // 2]:
            yield charts.circuits(own, f"{own.architecture} on {own.network}")
