"""Comparisons within one run, between cases that differ in one thing and ran side by side."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import structs

from rungauge.analysis import ratios
from rungauge.analysis.benchmarks import names
from rungauge.analysis.benchmarks.results import Measured
from rungauge.analysis.ratios import Comparison
from rungauge.run.benchmark import Case

_AXES = ("env", "variant", "device", "compiled", "precision")


def pairs(cases: Sequence[Case]) -> list[tuple[int, int, str]]:
    """Each case's baseline on each axis is the first case that differs from it in nothing else."""
    found = []
    for axis in _AXES:
        firsts: dict[Case, int] = {}
        for index, case in enumerate(cases):
            first = firsts.setdefault(structs.replace(case, **{axis: None}), index)
            # A ceiling in another precision is another ceiling.
            if first != index and (case.mode, axis) != ("ceiling", "precision"):
                found.append((first, index, axis))
    return found


def times(
    own: Measured,
) -> tuple[Literal["time to quality", "sample", "elapsed"], dict[int, float]]:
    """What a case is judged by, in each round."""
    if reached := own.per_round("time_to_quality_s"):
        return "time to quality", reached
    whole = own.case.mode == "command" and not any(s.rate or s.samples for s in own.valid)
    return "elapsed" if whole else "sample", own.costs()


def paired(first: Measured, second: Measured) -> np.ndarray:
    """Their times in the rounds that both ended well, one row each."""
    (measure, before), (other, after) = times(first), times(second)
    rounds = sorted(before.keys() & after.keys()) if measure == other else []
    return np.array([[side[round_] for round_ in rounds] for side in (before, after)])


def log_ratios(first: Measured, second: Measured) -> np.ndarray:
    before, after = paired(first, second)
    return np.asarray(np.log(after / before))


def comparisons(cases: Sequence[Measured], sequential: bool) -> Iterator[Comparison]:
    varied = names.varied([own.case for own in cases])
    for first, second, axis in pairs([own.case for own in cases]):
        if not len(logarithms := log_ratios(cases[first], cases[second])):
            continue
        ratio = math.exp(logarithms.mean())
        low, high = ratios.interval(ratio, ratios.mean_width(logarithms, sequential))
        before, after = paired(cases[first], cases[second]).mean(axis=1).tolist()
        yield Comparison(
            *(times(cases[first])[0], before, after, ratio, low, high, ratios.verdict(low, high)),
            note="From pairs of processes that ran one after the other, in random order.",
            name=names.name(cases[second].case, varied, without=(axis,)),
            first=names.setting(cases[first].case, axis),
            second=names.setting(cases[second].case, axis),
            pairs=len(logarithms),
            axis=axis,
        )
