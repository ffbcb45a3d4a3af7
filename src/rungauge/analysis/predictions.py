"""Summarises and compares predicted runs."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from rungauge.analysis.compare import Compared, Difference
from rungauge.analysis.ranks import Phases, Rank
from rungauge.analysis.ratios import SAME_WITHIN, Comparison, Verdict
from rungauge.analysis.summary import Summary
from rungauge.errors import RungaugeError
from rungauge.run import simulated
from rungauge.run.predictions import Forecast, Prediction, Span
from rungauge.run.reader import Run
from rungauge.run.records import Phase
from rungauge.units import counted

_PHASES = (Phase.DATA, Phase.FORWARD, Phase.BACKWARD, Phase.COMMUNICATION, Phase.OPTIMIZER)
# Two runs' predictions are paired by the first of these that pairs any.
_KEYS: tuple[Callable[[Prediction], object], ...] = (
    lambda p: (p.ranks, p.architecture, p.label, p.network, p.cluster),
    lambda p: (p.ranks, p.architecture, p.label),
    lambda p: (p.ranks, p.architecture),
    lambda p: p.ranks,
)


def _rank(number: int, spans: Sequence[Span], step_s: float) -> Rank:
    totals: dict[int | None, float] = dict.fromkeys((*_PHASES, None), 0.0)
    reached = 0.0
    for span in spans:
        if span.bytes is None and span.end_s > reached:
            totals[span.phase] += span.end_s - max(span.start_s, reached)
            reached = span.end_s
    phases = Phases(*(seconds and seconds * step_s / reached for seconds in totals.values()))
    return Rank(rank=number, node="simulated", steps=1, step_s=step_s, phases=phases)


def overview(run: Run) -> dict[str, Any]:
    """The fields of its summary."""
    [(_, forecast)] = run.documents(Forecast)
    step_s = forecast.predictions[forecast.shown].step_s
    ranks = [_rank(*own, step_s) for own in simulated.by_rank(forecast.timeline).items()]
    kept = ("predictions", "assumptions", "measured_step_s", "calibration", "finish_s", "shown")
    return {name: getattr(forecast, name) for name in kept} | {
        "step_s": step_s,
        "ranks": ranks,
        "predicted": forecast.source,
    }


def distinctions(predictions: Sequence[Prediction]) -> Callable[[Prediction], str]:
    """Names a prediction by what, apart from its ranks, is not the same in all of these."""
    fields = [
        name
        for name in ("cluster", "network", "architecture", "label")
        if len({getattr(own, name) for own in predictions}) > 1
    ]
    if len({(p.cluster, p.network) for p in predictions}) == len({p.cluster for p in predictions}):
        fields = [name for name in fields if name != "network"]
    return lambda own: ", ".join(
        dict.fromkeys(filter(None, (getattr(own, name) for name in fields)))
    )


def _cases(summary: Summary) -> list[Prediction]:
    """A recording is compared as if it were a prediction of itself."""
    if summary.predictions or not summary.step_s:
        return summary.predictions
    return [Prediction(ranks=len(summary.ranks), architecture="measured", step_s=summary.step_s)]


def _pairs(
    first: list[Prediction], second: list[Prediction]
) -> list[tuple[Prediction, Prediction]]:
    for key in _KEYS:
        counts, known = Counter(map(key, first)), {key(own): own for own in first}
        if pairs := [(known[key(own)], own) for own in second if counts[key(own)] == 1]:
            return pairs
    if min(len(first), len(second)) == 1:
        return [(one, other) for one in first for other in second]
    return []


def compare(first: Summary, second: Summary) -> Compared:
    pairs = [pair for pair in _pairs(_cases(first), _cases(second)) if pair[0].step_s]
    if not pairs:
        raise RungaugeError(
            f"{first.run} and {second.run} have no case in common. Predict both with the same "
            "--ranks."
        )
    name, comparisons = distinctions([other for _, other in pairs]), []
    for one, other in pairs:
        ratio = other.step_s / one.step_s
        verdict: Verdict = (
            "same" if abs(ratio - 1) <= SAME_WITHIN else "slower" if ratio > 1 else "faster"
        )
        scale = f"{one.ranks:,} to " * (one.ranks != other.ranks) + counted(other.ranks, "rank")
        title = (
            ", ".join(filter(None, (scale * bool(other.ranks), name(other)))) or other.architecture
        )
        note = "A simulation has no noise, so these intervals leave out its error."
        comparisons.append(
            Comparison("step", one.step_s, other.step_s, ratio, ratio, ratio, verdict, note, title)
        )
    sides = {
        field: [
            ", ".join(dict.fromkeys(getattr(pair[side], field) for pair in pairs))
            for side in (0, 1)
        ]
        for field in ("cluster", "network", "architecture", "label")
    }
    return Compared(
        first=[first.run],
        second=[second.run],
        comparisons=comparisons,
        differences=[Difference(field, a, b) for field, (a, b) in sides.items() if a != b],
        warnings=[],
        second_failed=False,
    )
