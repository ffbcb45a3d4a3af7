"""What a benchmark shows to be wrong with a machine, an environment or a case."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
from msgspec import structs

from rungauge import units
from rungauge.analysis.benchmarks import names
from rungauge.analysis.benchmarks.results import Measured, Result
from rungauge.analysis.findings.finding import Finding
from rungauge.analysis.ratios import Comparison
from rungauge.run.benchmark import Case, Environment

_NOTABLE = 0.05
_FEW_NODES_DIFFER = 0.05  # The spread of healthy nodes, where there are too few to show it.
_CAUSES = {
    "matmul": "less compute: look for a CPU quota, fewer cores or a smaller slice of the device",
    "memory": "less memory bandwidth: look at NUMA placement, huge pages and the slice's share",
    "copy": "slower copies to the device: look at the IOMMU, pinned memory and PCIe placement",
    "launch": "slower launches, which hurt small batches most: try a larger batch or --compile",
}


def _slow_nodes(nodes: Sequence[Measured], tests: int) -> Iterator[tuple[str, float]]:
    """Those that lie beyond the spread of the others, and the share of speed that they lack."""
    from scipy.special import stdtrit

    logs = {own.node: np.log(list(costs.values())) for own in nodes if (costs := own.costs())}
    means = np.array([own.mean() for own in logs.values()])
    if len(means) < 2:
        return
    errors = [own.var(ddof=1) / len(own) for own in logs.values() if len(own) > 1]
    noise = math.sqrt(float(np.mean(errors))) if errors else 0.0
    level = 1 - 0.05 / (tests * len(means))
    for index, node in enumerate(logs):
        others = np.delete(means, index)
        middle = float(np.median(others))
        limit = NormalDist().inv_cdf(level) * math.hypot(noise * math.sqrt(2), _FEW_NODES_DIFFER)
        if len(others) >= 5:
            # The median deviation of n values is worth a variance with about 0.37 n degrees.
            spread = max(1.4826 * float(np.median(abs(others - middle))), noise)
            own_limit = float(stdtrit(0.37 * len(others), level)) * spread
            limit = min(own_limit, max(limit, 6 * spread))
        if means[index] - middle > max(limit, _NOTABLE):
            yield node, 1 - math.exp(middle - means[index])


def outliers(cases: Sequence[Measured]) -> Iterator[Finding]:
    by_case: dict[Case, list[Measured]] = defaultdict(list)
    for own in cases:
        by_case[own.case].append(own)
    among, faults = names.varied(list(by_case)), defaultdict(list)
    for case, nodes in by_case.items():
        name = names.name(case, among)
        for node, loss in _slow_nodes(nodes, len(by_case)):
            faults[node].append(f"{name} is {loss:.0%} below the other nodes' median")
        if any(own.valid for own in nodes):
            for own in (own for own in nodes if own.samples and not own.valid):
                faults[own.node].append(f"{name} fails there ({own.samples[-1].outcome})")
    for node, listed in faults.items():
        more = f"; and {len(listed) - 4} more" * (len(listed) > 4)
        yield Finding(
            id="outlier-node",
            message=f"On {node}, {'; '.join(listed[:4])}{more}.",
            advice="Look there for other jobs, clock limits and faulty parts. --soak shows heat.",
        )


def throttling(result: Result, name: str) -> Iterator[Finding]:
    """The last quarter of a soak against its first: slower, and with little overlap."""
    if (quarter := len(result.soak) // 4) < 2:
        return
    steps = np.array([window.step_s for window in result.soak])
    early, late = steps[:quarter], steps[-quarter:]
    loss = 1 - float(np.median(early) / np.median(late))
    if loss < _NOTABLE or np.quantile(late, 0.1) <= np.quantile(early, 0.9):
        return
    # The onset best parts the fast windows from the slow.
    slow = steps > (np.median(early) + np.median(late)) / 2
    onset = result.soak[int(np.argmin(np.cumsum(np.where(slow, 1, -1))))].time_s
    reasons = sorted({reason for window in result.soak[-quarter:] for reason in window.throttled})
    yield Finding(
        id="throttling",
        message=f"{name} lost {loss:.0%} of its speed after about {units.format_seconds(onset)}."
        + f" The device gave as its reason: {', '.join(reasons)}." * bool(reasons),
        advice="Plan with the later speed. Check cooling, power limits and CPU credits.",
    )


def of_results(results: Sequence[Result]) -> Iterator[Finding]:
    among, several = names.varied(results), len({result.node for result in results}) > 1
    for result in results:
        yield from throttling(result, names.name(result, among) + f" on {result.node}" * several)
    if (stolen := max((result.steal or 0 for result in results), default=0)) > _NOTABLE:
        yield Finding(
            id="steal-time",
            message=f"The hypervisor withheld up to {stolen:.0%} of the CPU time that was due.",
            advice="Other guests share these cores. Use dedicated ones, or a quieter hour.",
        )


def of_environments(environments: Sequence[Environment]) -> Iterator[Finding]:
    unlicensed = {a.name for own in environments for a in own.accelerators if a.licensed is False}
    for name in sorted(unlicensed):
        yield Finding(
            id="unlicensed-device",
            message=f"The vGPU {name} has no licence. It drops to idle speed after 20 minutes.",
            advice="Check its licence server, and confirm with: rungauge bench matmul --soak 25m",
        )


def overheads(comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """For each environment that slows something, the ceiling that fell most is the likely cause."""
    slower: dict[str, list[Comparison]] = defaultdict(list)
    for found in sorted(comparisons, key=lambda found: -found.ratio):
        if found.axis == "env" and found.exceeds(_NOTABLE):
            slower[found.second].append(found)
    for env, listed in slower.items():
        fell = {c.name.partition(",")[0]: c for c in reversed(listed)}
        ceilings = sorted(fell.keys() & _CAUSES, key=lambda name: -fell[name].ratio)
        # A loss of compute slows the other ceilings as much, so they must stand out from it.
        if "matmul" in fell and fell["matmul"].ratio > 0.85 * fell[ceilings[0]].ratio:
            ceilings.insert(0, "matmul")
        told = "; ".join(f"{c.name} takes {c.ratio - 1:.0%} longer" for c in listed[:4])
        yield Finding(
            id="environment-overhead",
            message=f"Under {env}, against {listed[0].first}: {told}.",
            advice=f"The ceilings point to {_CAUSES[ceilings[0]]}."
            if ceilings
            else "No ceiling was shown to fall. Try `rungauge profile` on the work in there.",
        )


def best_batches(results: Sequence[Result]) -> Iterator[tuple[Result, Result]]:
    """For each sweep over batches: the fastest, and the smallest within 5% of it."""
    curves: dict[tuple[str, Case], list[Result]] = defaultdict(list)
    for result in results:
        if result.samples_per_s and result.batch:
            curves[result.node, structs.replace(result.case, batch=None)].append(result)
    for curve in (curve for curve in curves.values() if len(curve) > 1):
        best = max(curve, key=lambda result: result.samples_per_s or 0)
        near = [r for r in curve if (r.samples_per_s or 0) >= 0.95 * (best.samples_per_s or 0)]
        yield best, min(near, key=lambda result: result.batch or 0)
