"""What changed between two runs, or two sets of runs, and whether it is more than noise."""

import math
import os
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct, structs

from rungauge.analysis import device, hotspots, runtimes
from rungauge.analysis.ratios import BETWEEN_RUNS, Comparison, half_width, interval, verdict
from rungauge.analysis.study import Study
from rungauge.analysis.summary import sampling_rate
from rungauge.errors import RungaugeError
from rungauge.run.reader import Run

_UNREPEATED = 0.10  # For a time that was measured once.
_BLOCKS = 10
_ALL = 1 << 30
_LISTED = 20


class Change(Struct):
    """Per step and rank where both have steps."""

    name: str
    first_s: float
    second_s: float
    change_s: float


class Difference(Struct):
    name: str
    first: str | None
    second: str | None


class Compared(Struct, kw_only=True):
    first: list[str]
    second: list[str]
    comparisons: list[Comparison]  # One without a name, for recordings.
    phases: list[Change] = []
    device: list[Change] = []
    operators: list[Change] = []
    kernels: list[Change] = []
    collectives: list[Change] = []
    functions: list[Change] = []
    differences: list[Difference]
    warnings: list[str]
    second_failed: bool  # One of its runs has an exit code other than 0, or is incomplete.


def _step_times(study: Study) -> np.ndarray:
    rank = max(study.ranks, key=lambda rank: rank.step_s or 0).rank
    return np.concatenate([s.durations[s.timed] for s in study.series if s.rank == rank]) / 1e9


def _observations(studies: Sequence[Study], by_step: bool) -> np.ndarray:
    """Times that are nearly independent: of runs, or else of blocks of one run's steps."""
    if len(studies) > 1 or not by_step:
        return np.array([study.span_s if by_step else study.run.end_ns / 1e9 for study in studies])
    steps = _step_times(studies[0])
    return np.array([block.mean() for block in np.array_split(steps, min(len(steps), _BLOCKS))])


def _comparison(first: Sequence[Study], second: Sequence[Study], by_step: bool) -> Comparison:
    first_s, second_s = (
        float(np.mean([s.span_s if by_step else s.run.end_ns / 1e9 for s in side]))
        for side in (first, second)
    )
    if not (first_s and second_s):
        raise RungaugeError(
            f"{(second if first_s else first)[0].run.path} covers no time. Name another run."
        )
    width = half_width(_observations(first, by_step), _observations(second, by_step))
    note = f"The interval is from the spread of {len(first)} and {len(second)} runs."
    if min(len(first), len(second)) == 1:
        width = _UNREPEATED if width is None else math.hypot(width, BETWEEN_RUNS)
        note = (
            "Two single runs cannot separate a small change from noise: unchanged jobs often "
            f"differ by {BETWEEN_RUNS:.0%}, and the interval allows for that. For a finer answer, "
            "record several of each, in turns, and compare the two folders that hold them."
        )
    ratio = second_s / first_s
    low, high = interval(ratio, width)
    measure: Literal["step", "elapsed"] = "step" if by_step else "elapsed"
    return Comparison(measure, first_s, second_s, ratio, low, high, verdict(low, high), note)


Times = dict[str, float]


def _summed(pairs: Sequence[tuple[str, float | None]], count: float = 1) -> Times:
    totals: Times = {}
    for name, seconds in pairs:
        if seconds is not None:
            totals[name] = totals.get(name, 0) + seconds / count
    return totals


def _phases(study: Study) -> Times:
    split = [structs.asdict(rank.phases) for rank in study.ranks if rank.phases]
    return _summed([(name[:-2], s) for own in split for name, s in own.items()], len(split))


def _device(study: Study) -> Times:
    pairs: list[tuple[str, float]] = []
    used = [(rank, rank.device) for rank in study.ranks if rank.device]
    for rank, own in used:
        parts = [p for p in study.breakdowns if p.rank == rank.rank and p.traced.any()]
        steps = sum(int((p.traced if p.traced.all() else p.split.mask).sum()) for p in parts) or 1
        exposed = own.communication_s - own.overlap_s
        busy = {"compute": own.compute_s, "exposed communication": exposed, "memory": own.memory_s}
        pairs += [(name, seconds / steps) for name, seconds in busy.items()]
        pairs.append(("idle", max((rank.step_s or own.covered_s) - sum(busy.values()) / steps, 0)))
    return _summed(pairs, len(used))


def _operators(study: Study) -> Times:
    found, per_step = hotspots.operators(study.run, study.series, _ALL)
    comparable = per_step or not study.series
    return _summed([(operator.name, operator.self_s) for operator in found]) if comparable else {}


def _kernels(study: Study) -> Times:
    found, _ = hotspots.kernels(study.run, study.breakdowns, _ALL)
    return _summed([(device.short_name(kernel.name), kernel.total_s) for kernel in found])


def _collectives(study: Study) -> Times:
    return _summed([(call.name, call.total_s) for call in study.calls.table()])


def _functions(study: Study) -> Times:
    """By file name and not by path or line, which differ between checkouts."""
    run, series = study.run, study.series
    steps = sum(len(own.steady) if run.imported else int(own.steady.sum()) for own in series)
    pairs = [
        (
            f.name + f" ({os.path.basename(f.file)})" * bool(f.file) + " in loaders" * f.loader,
            f.self_s,
        )
        for f in hotspots.functions(run, series, _ALL)
    ] or [(f.name, f.self_s) for f in runtimes.runtimes(run, _ALL, bool(series)).native]
    return _summed(pairs, steps or len(study.ranks) or 1)


def _changes(
    first: Sequence[Study], second: Sequence[Study], times: Callable[[Study], Times]
) -> list[Change]:
    """What only one side measured at all has no change to show."""
    before, after = (
        _summed([p for s in side for p in times(s).items()], len(side)) for side in (first, second)
    )
    if not (before and after):
        return []
    names = before.keys() & after.keys() if times is _phases else before.keys() | after.keys()
    pairs = ((name, before.get(name, 0.0), after.get(name, 0.0)) for name in sorted(names))
    found = [Change(name, a, b, b - a) for name, a, b in pairs if a or b]
    return sorted(found, key=lambda change: -abs(change.change_s))[:_LISTED]


def _sample_s(studies: Sequence[Study]) -> float:
    """What one sample adds to a function's mean time."""
    rate, study = sampling_rate(studies[0].run), studies[0]
    count = sum(int(own.steady.sum()) for own in study.series) or len(study.ranks) or 1
    return 1 / (rate * count * len(studies)) if rate else 0


def _beyond_sampling(
    changes: list[Change], first: Sequence[Study], second: Sequence[Study]
) -> list[Change]:
    """Counts of samples vary as their square root."""
    variance = _sample_s(first) + _sample_s(second)
    return [c for c in changes if c.change_s**2 > 9 * variance * max(c.first_s, c.second_s)]


def _circumstances(study: Study) -> dict[str, str]:
    run = study.run
    first, processes = run.recorders[0], run.database.processes.values()
    versions = {
        name: ", ".join(sorted({getattr(p, name) for p in processes} - {None}))
        for name in ("python", "torch")
    }
    facts = {"source": run.manifest.source, "command": shlex.join(run.manifest.command)}
    facts |= {"ranks": str(len(study.ranks)), "nodes": str(len(run.database.nodes)), **versions}
    facts |= {"--ops": str(run.manifest.options.get("ops") or "")}
    facts |= {name: str(value) for name, value in first.machine.items() if value}
    settings = {n: v for n, v in first.environment.items() if not n.startswith("SLURM_")}
    return {name: value for name, value in (facts | settings).items() if value}


def differences(before: dict[str, str], after: dict[str, str]) -> list[Difference]:
    return [
        Difference(name, before.get(name), after.get(name))
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def troubles(runs: Sequence[Run]) -> list[str]:
    return [
        f"{run.path} "
        f"{f'ended with exit code {run.exit_code}' if run.exit_code else 'is incomplete'}."
        for run in runs
        if run.exit_code or not run.complete
    ]


def compare(first: Sequence[Study], second: Sequence[Study]) -> Compared:
    studies = [*first, *second]
    stepping = Counter(study.step_s is not None for study in studies)
    if len(stepping) > 1:
        has, lacks = (
            next(s.run.path for s in studies if bool(s.step_s) == b) for b in (True, False)
        )
        raise RungaugeError(f"{has} has steps and {lacks} has none. Compare two runs of one job.")
    before, after = _circumstances(first[0]), _circumstances(second[0])
    return Compared(
        first=[str(study.run.path) for study in first],
        second=[str(study.run.path) for study in second],
        comparisons=[_comparison(first, second, bool(stepping[True]))],
        phases=_changes(first, second, _phases),
        device=_changes(first, second, _device),
        operators=_changes(first, second, _operators),
        kernels=_changes(first, second, _kernels),
        collectives=_changes(first, second, _collectives),
        functions=_beyond_sampling(_changes(first, second, _functions), first, second),
        differences=differences(before, after),
        second_failed=bool(troubles([study.run for study in second])),
        warnings=troubles([study.run for study in studies]),
    )
