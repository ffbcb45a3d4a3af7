"""One result for each case, from its processes' samples."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct, field, structs

from rungauge.analysis import ratios
from rungauge.analysis.collectives import bus_factor
from rungauge.run.benchmark import Benchmark, Case, Sample, Window

_COLD = 1.2


class Result(Case, frozen=True, kw_only=True, omit_defaults=False):
    """Rates are total work over total time, of all devices and tenants together."""

    node: str
    status: str  # An outcome, or "not run".
    message: str | None = None
    runs: int = 0
    failed_runs: int = 0
    samples_per_s: float | None = None
    flops_per_s: float | None = None
    bytes_per_s: float | None = None
    bus_bytes_per_s: float | None = None
    step_s: float | None = None
    margin: float | None = None  # The 95% interval of the figures above is within this share.
    p50_s: float | None = None
    p90_s: float | None = None
    p99_s: float | None = None
    first_step_s: float | None = None
    warm_up_steps: float | None = None
    peak_memory_bytes: float | None = None
    ceiling_share: float | None = None
    scaling_efficiency: float | None = None
    energy_j_per_sample: float | None = None
    cost_per_million_samples: float | None = None
    time_to_quality_s: float | None = None
    samples_to_quality: float | None = None
    cost_to_quality: float | None = None
    quality: float | None = None
    tenant_slowdowns: list[float] = field(default_factory=list)
    fairness: float | None = None
    steal: float | None = None
    threads_used: int | None = None
    batch_used: int | None = None
    backend: str | None = None
    soak: list[Window] = field(default_factory=list)

    @property
    def case(self) -> Case:
        return Case(**{name: getattr(self, name) for name in Case.__struct_fields__})


class Measured(Struct):
    """A case on one node, with its samples."""

    node: str
    case: Case
    samples: list[Sample]
    scaling_factor: float = 1

    @property
    def valid(self) -> list[Sample]:
        """A round counts only if all its tenants did: the rest had less competition."""
        failed = {sample.round for sample in self.samples if sample.outcome != "ok"}
        good = [sample for sample in self.samples if sample.round not in failed]
        first, later = (
            [s.elapsed_s or 0 for s in good if bool(s.round) == b] for b in (False, True)
        )
        # A command's first run fills caches. Workers tell their own warm-up apart.
        cold = (
            self.case.mode == "command"
            and len(later) >= 2
            and sum(first) > _COLD * len(first) * max(later)
        )
        return [sample for sample in good if sample.round or not cold]

    def costs(self) -> dict[int, float]:
        """Each round's time for a sample, or else for a step, over all tenants."""
        rates: dict[int, float] = defaultdict(float)
        for sample in self.valid:
            rates[sample.round] += _pace(sample)
        return {round_: 1 / rate for round_, rate in rates.items() if rate}

    def per_round(self, name: str) -> dict[int, float]:
        return {s.round: value for s in self.valid if (value := getattr(s, name))}


def _steps_per_s(sample: Sample) -> float | None:
    return sample.steps / sample.elapsed_s if sample.elapsed_s else None


def _rate(sample: Sample) -> float | None:
    pace = _steps_per_s(sample)
    return sample.rate or (pace * sample.samples if pace and sample.samples else None)


def _pace(sample: Sample) -> float:
    """Samples a second, or else steps."""
    return _rate(sample) or _steps_per_s(sample) or 0


def measured(node: str, document: Benchmark) -> list[Measured]:
    found = [
        Measured(node, case, [], document.scaling_factors.get(index, 1))
        for index, case in enumerate(document.cases)
    ]
    for sample in document.samples:
        found[sample.case].samples.append(sample)
    return found


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _times(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first * second


def _over(first: float | None, second: float | None) -> float | None:
    return first / second if first is not None and second else None


def scored(samples: Sequence[Sample]) -> list[Sample]:
    """The runs that MLPerf's rule averages: not the fastest nor the slowest.

    A run that missed the quality counts as the slowest, and more than are dropped void the set.
    Sets of 40 runs, as UNet3D has, drop four at each end.
    """
    dropped = 4 if len(samples) >= 40 else 1 if len(samples) >= 3 else 0
    ranked = sorted(samples, key=lambda sample: sample.time_to_quality_s or np.inf)
    kept = ranked[dropped : len(ranked) - dropped]
    return kept if all(sample.time_to_quality_s for sample in kept) else []


def _percentiles(samples: Sequence[Sample]) -> dict[str, float]:
    groups = [s.step_quantiles_s or [(s.elapsed_s or 0) / s.steps] for s in samples]
    times = np.concatenate(groups)
    weights = np.concatenate(
        [[s.steps / len(g)] * len(g) for s, g in zip(samples, groups, strict=True)]
    )
    order = np.argsort(times)
    shares = np.cumsum(weights[order]) / weights.sum()
    return {f"p{p}_s": float(times[order][np.searchsorted(shares, p / 100)]) for p in (50, 90, 99)}


def _tenant_steps(samples: Sequence[Sample]) -> list[float]:
    """Each tenant's mean time for a step, or for a sample where a command printed its rate."""
    times: dict[int, list[float]] = defaultdict(list)
    for sample in samples:
        times[sample.tenant].append(1 / (_pace(sample) or np.inf))
    return [float(np.mean(own)) for _, own in sorted(times.items())]


def _total(samples: Sequence[Sample], rate: Callable[[Sample], float | None]) -> float | None:
    """Tenants' rates add up. Each round then stands for equal work, so it is times that average."""
    rounds: dict[int, float] = defaultdict(float)
    for sample in samples:
        rounds[sample.round] += rate(sample) or 0
    return _over(1, _mean(_over(1, total) for total in rounds.values()))


def _fairness(samples: Sequence[Sample]) -> float | None:
    """Jain's index in each round, since a mean over rounds would hide a changing loser."""
    rounds: dict[int, list[float]] = defaultdict(list)
    for sample in samples:
        rounds[sample.round].append(_pace(sample))
    return _mean(sum(r) ** 2 / (len(r) * sum(x * x for x in r)) for r in rounds.values() if any(r))


def _speed(own: Measured, samples: Sequence[Sample]) -> dict[str, Any]:
    case = own.case
    step_s = _mean(_over(sample.elapsed_s, sample.steps) for sample in samples)
    pace = _total(samples, _steps_per_s)
    flops = _times(pace, _mean(sample.flops for sample in samples))
    moved = _times(pace, _mean(sample.bytes for sample in samples))
    ceiling = _times(case.devices, _mean(sample.ceiling_flops_per_s for sample in samples))
    bus = bus_factor(case.workload, case.devices or 1) if case.mode == "collective" else None
    width = ratios.mean_width(np.log(list(own.costs().values())))
    return {
        "samples_per_s": _total(samples, _rate),
        "flops_per_s": flops,
        "bytes_per_s": moved,
        "bus_bytes_per_s": _times(moved, bus),
        "step_s": step_s,
        "margin": None if width is None else float(np.expm1(min(width, 20))),
        "ceiling_share": _over(flops, ceiling),
        "energy_j_per_sample": _mean(
            _over(s.energy_j, _times(s.steps, s.samples)) for s in samples
        ),
        **(_percentiles(samples) if step_s else {}),
    }


def _result(own: Measured, hourly_price: float | None) -> Result:
    case, samples = own.case, own.valid
    failed = [sample for sample in own.samples if sample.outcome != "ok"]
    figures: dict[str, Any] = {"status": "ok" if samples else "not run"}
    if any(sample.time_to_quality_s for sample in own.samples) and case.tenants == 1:
        samples = scored(own.samples)
    if failed and not samples:
        figures["status"] = failed[-1].outcome
    if samples:
        figures |= _speed(own, samples)
        for name in ("first_step_s", "warm_up_steps", "steal", "samples_to_quality", "quality"):
            figures[name] = _mean(getattr(sample, name) for sample in samples)
        reached_s = _times(own.scaling_factor, _mean(s.time_to_quality_s for s in samples))
        price = _over(hourly_price, 3600)
        figures |= {
            "time_to_quality_s": reached_s,
            "cost_to_quality": _times(price, reached_s),
            "cost_per_million_samples": _times(price, _over(1e6, figures["samples_per_s"])),
            "peak_memory_bytes": max(s.peak_memory_bytes or 0 for s in samples) or None,
            "fairness": _fairness(samples) if case.tenants > 1 else None,
            "threads_used": samples[0].threads,
            "batch_used": samples[0].batch,
            "backend": samples[0].backend,
            "soak": [window for s in samples if not s.tenant for window in s.windows],
        }
    messages = [sample.message for sample in (*samples, *failed) if sample.message]
    if case.mode == "command" and not failed and len(own.valid) < len(own.samples):
        messages.append("Its first run was much slower than the rest, and is left out as warm-up.")
    return Result(
        **structs.asdict(case),
        node=own.node,
        message=messages[-1] if messages else None,
        runs=len({sample.round for sample in own.samples}),
        failed_runs=len({sample.round for sample in failed}),
        **figures,
    )


def results(cases: Sequence[Measured], hourly_price: float | None) -> list[Result]:
    """Of one node's cases. Scaling and tenants are judged against the fewest that ran."""
    found = [_result(own, hourly_price) for own in cases]
    fewest: dict[Case, Result] = {}
    alone: dict[Case, list[float]] = {}
    for own, result in sorted(
        zip(cases, found, strict=True), key=lambda pair: pair[1].devices or 1
    ):
        if result.samples_per_s:
            fewest.setdefault(structs.replace(own.case, devices=1, nodes=1), result)
        if result.status == "ok" and own.case.tenants == 1:
            alone[own.case] = _tenant_steps(own.valid)
    for index, (own, result) in enumerate(zip(cases, found, strict=True)):
        more: dict[str, Any] = {}
        base = fewest.get(structs.replace(own.case, devices=1, nodes=1))
        if base and own.case.scaling:
            gain = _over(result.samples_per_s, base.samples_per_s)
            more["scaling_efficiency"] = _times(gain, _over(base.devices, result.devices))
        lone = alone.get(structs.replace(own.case, tenants=1))
        if lone and lone[0] and own.case.tenants > 1:
            more["tenant_slowdowns"] = [time / lone[0] for time in _tenant_steps(own.valid)]
        found[index] = structs.replace(result, **more)
    return found
