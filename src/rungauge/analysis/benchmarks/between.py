"""Compares benchmarks that ran apart, as on two machines, and lists what else differs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import structs

from rungauge import units
from rungauge.analysis import ratios
from rungauge.analysis.benchmarks import names, pairs, results
from rungauge.analysis.benchmarks.overview import cases_of
from rungauge.analysis.benchmarks.results import Measured
from rungauge.analysis.compare import Compared, differences, troubles
from rungauge.analysis.ratios import Comparison
from rungauge.errors import RungaugeError
from rungauge.run.benchmark import BENCH, Accelerator, Benchmark, Case, Environment
from rungauge.run.reader import Run

_APART = (
    f"These runs did not take turns, so each interval allows {ratios.BETWEEN_RUNS:.0%} for the "
    "machines' drift. For a finer answer on one machine, use bench --env or --command."
)
_UNREPEATED = 0.25
_ONCE = f"What ran only once shows no spread, so about ±{_UNREPEATED:.0%} is assumed."
_SETS = "Times to quality are scores by MLPerf's rule; intervals are from the spread of the runs."


def accelerator_state(found: Accelerator) -> str:
    """Such as `pass-through, MIG with 60, 32, 16 multiprocessors`."""
    modes = {"none": "bare metal", "vgpu": "vGPU guest", "vgpu-host": "vGPU host"}
    parts = [
        modes.get(found.virtualization or "", found.virtualization or "virtualization unknown")
    ]
    if found.licensed is not None:
        parts.append("licensed" if found.licensed else "unlicensed")
    sizes = ", ".join(str(own.multiprocessors) for own in found.slices if own.multiprocessors)
    parts += ["MIG" + f" with {sizes} multiprocessors" * bool(sizes)] * bool(found.mig)
    return ", ".join(parts)


def facts(found: Environment) -> dict[str, str]:
    """All that is known of it, as text."""
    kinds = [f"{own.name} ({accelerator_state(own)})" for own in found.accelerators]
    told = {
        "prefix": " ".join(found.command),
        "hypervisor": found.hypervisor,
        "container": found.container,
        "CPUs": found.cpus and str(found.cpus),
        "CPU quota": found.cpu_quota and f"{found.cpu_quota:.3g} CPUs",
        "GPUs": "; ".join(f"{kinds.count(kind)} × {kind}" for kind in dict.fromkeys(kinds)),
        "MPS": None if found.mps is None else "on" if found.mps else "off",
    }
    return {name: value for name, value in (told | found.facts).items() if value}


def _circumstances(runs: Sequence[Run]) -> dict[str, str]:
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for recorder, held in (pair for run in runs for pair in run.documents(Benchmark)):
        stolen = [sample.steal for sample in held.samples if sample.steal is not None]
        told = [{"node": recorder.node}, *map(facts, held.environments)]
        told += [{f"command {own.name}": " ".join(own.command)} for own in held.commands]
        told += [{"steal time": f"{np.mean(stolen):.0%}"}] if stolen else []
        for name, value in (pair for own in told for pair in own.items()):
            values[name][value] = None
    return {name: "; ".join(seen) for name, seen in values.items()}


def _pooled(runs: Sequence[Run]) -> dict[Case, Measured]:
    """The same case on several nodes, or in repeated runs, counts as further rounds."""
    pooled: dict[Case, Measured] = {}
    for place, own in enumerate(own for run in runs for own in cases_of(run)):
        whole = pooled.setdefault(own.case, structs.replace(own, samples=[]))
        offset = place * ratios.MOST_ROUNDS
        whole.samples += [structs.replace(s, round=s.round + offset) for s in own.samples]
    return pooled


def _matches(first: Sequence[Case], second: Sequence[Case]) -> Iterator[tuple[Case, Case]]:
    """By the settings that either side varies; the rest may differ, and are listed if they do."""
    among = [names.varied(first), names.varied(second)]

    def key(case: Case) -> tuple[object, ...]:
        axes = sorted(among[0][case.workload] | among[1][case.workload])
        return case.workload, case.mode, *(getattr(case, axis) for axis in axes)

    known = {key(case): case for case in first}
    return ((known[key(case)], case) for case in second if key(case) in known)


def _measures(own: Measured) -> dict[Any, tuple[float, np.ndarray]]:
    """Each one's figure, and its observations."""
    measure, by_round = pairs.times(own)
    series: dict[str, dict[int, float]] = {measure: by_round}
    [result] = results.results([own], None)
    figures = {"elapsed": result.step_s, "time to quality": result.time_to_quality_s}
    figures["sample"] = 1 / result.samples_per_s if result.samples_per_s else result.step_s
    if measure == "time to quality":
        series |= {"sample": own.costs()} if result.samples_per_s else {}
        figures["samples to quality"] = result.samples_to_quality
        series["samples to quality"] = own.per_round("samples_to_quality")
    return {
        name: (figure, np.array(list(values.values())))
        for name, values in series.items()
        if (figure := figures[name]) and values
    }


def _comparisons(
    first: Measured, second: Measured, name: str, drifts: bool
) -> Iterator[Comparison]:
    before, after = _measures(first), _measures(second)
    for measure in (measure for measure in before if measure in after):
        (a, seen_a), (b, seen_b) = before[measure], after[measure]
        is_time = measure != "samples to quality"
        width = ratios.half_width(seen_a, seen_b)
        if width is None:
            width = _UNREPEATED
        elif drifts and is_time:
            width = math.hypot(width, ratios.BETWEEN_RUNS)
        low, high = ratios.interval(b / a, width)
        yield Comparison(
            *(measure, a if is_time else None, b if is_time else None, b / a, low, high),
            verdict=ratios.verdict(low, high),
            note=_ONCE if width == _UNREPEATED else _APART if drifts else _SETS,
            name=name,
        )


def _check_one_system(run: Run) -> None:
    systems = sorted({own.node for own in cases_of(run)})
    if run.manifest.source != BENCH and len(systems) > 1:
        raise RungaugeError(
            f"{run.path} holds {len(systems)} systems, such as {systems[0]} and {systems[1]}. "
            "Import each by itself to compare them, or see them all with `rungauge report`."
        )


def compare(first: Sequence[Run], second: Sequence[Run]) -> Compared:
    for run in (*first, *second):
        _check_one_system(run)
    before, after = _pooled(first), _pooled(second)
    told, among = [_circumstances(first), _circumstances(second)], names.varied([*before, *after])
    drifts, lost = any(run.manifest.source == BENCH for run in (*first, *second)), []
    found: list[Comparison] = []
    matched = list(_matches(list(before), list(after)))
    for one, other in matched:
        changed = [
            axis for axis in Case.__struct_fields__ if getattr(one, axis) != getattr(other, axis)
        ]
        name = names.name(other, among, without=changed)
        found += _comparisons(before[one], after[other], name, drifts)
        lost += [name] * bool(before[one].valid and not after[other].valid)
        for axis in changed:
            for side, case in zip(told, (one, other), strict=True):
                side[f"{case.workload}: {axis}"] = names.setting(case, axis)
    if not found:
        raise RungaugeError(
            f"{first[0].path} and {second[0].path} have no result of the same workload and "
            "settings. Run the same `rungauge bench` for both, or see them with `rungauge report`."
        )
    warnings = troubles([*first, *second]) + [f"{name} has no result in B." for name in lost]
    if alone := len(before) + len(after) - 2 * len(matched):
        warnings.append(f"Left out: {units.counted(alone, 'case')} that only one side has.")
    return Compared(
        first=[str(run.path) for run in first],
        second=[str(run.path) for run in second],
        comparisons=found,
        differences=differences(*told),
        warnings=warnings,
        second_failed=bool(lost or troubles(second)),
    )
