"""Fits the planner's constants to published step times, and scores each size left out."""

import argparse
import statistics
from collections import Counter, defaultdict
from functools import cache

import msgspec
import numpy as np
import planning_tables
from harness import ROOT, row
from scipy.optimize import least_squares

from rungauge.prediction.planning import accuracy, blocks, constants, measured, step
from rungauge.prediction.planning.accelerators import accelerator
from rungauge.prediction.planning.constants import Check, Constants, Fitted
from rungauge.prediction.planning.costs import Costs, Rates
from rungauge.prediction.planning.network import Network
from rungauge.prediction.planning.transfers import Traffic
from rungauge.prediction.simulation import Setting
from rungauge.reporting.drawing import svg
from rungauge.reporting.sheet import Axis, Lines, Point, Series

FITTED = {
    ("megatron", "a100"): ("matmul", "scores", "memory", "launch_s", "collective_s", "spread"),
    ("pytorch", "a100"): ("matmul", "attention", "memory", "interference"),
    ("pytorch", "h100"): ("matmul", "attention", "memory", "interference", "jitter"),
    ("pytorch", "v100"): ("jitter",),
}
START = Constants(spread=0.1, jitter=0.02)
# Each table's kind of job, and its target.
TABLES = {
    "vtrain_multi_node": ("Megatron on 64 and 512 A100s", 0.07),
    "vtrain_single_node": ("Megatron on one node of A100s", 0.06),
    "megatron_seqsel_table5": ("Megatron at 22B to 1T parameters on A100s", 0.035),
    "mosaic_mpt_fsdp": ("FSDP on {}s", 0.08),
    "dlperf_v100_edr": ("data parallelism on V100s, from one GPU's speed", 0.07),
}
# A table counts for at most this many rows, or the longest would decide alone.
HEAVIEST = 64
# Errors above this count by their size and not its square, so disturbed runs do not steer the fit.
KNEE = 0.02
network = cache(lambda cluster: Network(cluster, Setting()))


class Case:
    """A row, with its transfers timed once: no constant changes those."""

    def __init__(self, source):
        self.row, self.device = source, accelerator(source.cluster.node.accelerator)
        self.traffic = Traffic(source.job, source.layout, self.device)
        self.seconds = network(source.cluster).seconds(source.layout, self.traffic.step())
        self.group = (source.job.training.stack, self.device.family)
        self.predict = cache(self._predict)

    def _predict(self, chosen):
        job, rates = self.row.job, Rates(self.device, chosen)
        if speed := job.compute.samples_per_second:
            rates = measured.scaled(job, rates, speed, job.training.micro_batch)
        return step.simulate(Costs(self.traffic, rates, self.seconds)).seconds


def fit(cases, names, start):
    counts = Counter(case.row.table for case in cases)
    weights = np.array([min(1, HEAVIEST / counts[case.row.table]) for case in cases])
    scales = np.array([getattr(start, name) for name in names])

    def chosen(factors):
        return Constants(**dict(zip(names, (factors * scales).tolist(), strict=True)))

    def residuals(factors):
        trial = chosen(factors)
        errors = np.array([case.predict(trial) / case.row.step_s - 1 for case in cases])
        return np.sqrt(weights) * errors / (errors**2 + KNEE**2) ** 0.25

    # No share may pass 1.
    bounds = (0, (1 + 1e-9) / scales)
    return chosen(least_squares(residuals, np.ones(len(names)), bounds=bounds, ftol=1e-4).x)


def cross_validate(cases):
    """Each group's constants from all its rows, and each case's time with its size left out."""
    values, predicted = defaultdict(dict), {}
    for (stack, family), names in FITTED.items():
        own = [case for case in cases if case.group == (stack, family)]
        whole = fit(own, names, START)
        values[stack][family] = {name: float(f"{getattr(whole, name):.3g}") for name in names}
        for size in sorted({case.row.size for case in own}):
            without = fit([case for case in own if case.row.size != size], names, whole)
            predicted |= {case: case.predict(without) for case in own if case.row.size == size}
    return dict(values), predicted


def check(cases, errors):
    first = cases[0]
    extents = [accuracy.extent(case.row.job, case.row.layout) for case in cases]
    features = set().union(
        *(accuracy.features(c.row.job, c.row.layout, c.row.cluster, c.device) for c in cases)
    )
    sizes = [abs(errors[case]) for case in cases]
    return Check(
        kind=TABLES[first.row.table][0].format(first.device.family.upper()),
        stack=first.group[0],
        rows=len(cases),
        mean_error=round(statistics.mean(sizes), 4),
        worst_error=round(max(sizes), 4),
        ranges={
            key: (min(e[key] for e in extents), max(e[key] for e in extents)) for key in extents[0]
        },
        features=sorted(features),
    )


def grouped(cases, key):
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return groups


def heading(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def report(tables, predicted, errors):
    heading("table", "rows", "mean error", "median", "worst", "target")
    for table, cases in tables.items():
        sizes = [abs(errors[case]) for case in cases]
        figures = (statistics.mean(sizes), statistics.median(sizes), max(sizes), TABLES[table][1])
        row(table, len(cases), *(f"{figure:.2%}" for figure in figures))
    heading("table", "size", "rows", "mean error", "bias")
    for table, cases in tables.items():
        for size, own in grouped(cases, lambda case: case.row.size).items():
            signed = np.array([errors[case] for case in own])
            row(table, size, len(own), f"{abs(signed).mean():.1%}", f"{signed.mean():+.1%}")
    heading("table", "worst rows", "layout", "measured", "predicted", "error")
    for table, cases in tables.items():
        for case in sorted(cases, key=lambda case: -abs(errors[case]))[:8]:
            times = (f"{seconds:.3f} s" for seconds in (case.row.step_s, predicted[case]))
            row(table, case.row.label, case.row.layout, *times, f"{errors[case]:+.1%}")


def report_ranking(tables, predicted):
    """How much slower the layout ranked first was measured to be than the fastest of its job."""
    heading("table", "jobs with several layouts", "within 5%", "mean loss", "worst loss")
    for table in ("vtrain_multi_node", "vtrain_single_node"):
        jobs = grouped(tables[table], lambda case: (case.row.job, case.row.layout.ranks)).values()
        losses = [
            min(own, key=predicted.get).row.step_s / min(case.row.step_s for case in own) - 1
            for own in jobs
            if len(own) > 1
        ]
        close = sum(loss <= 0.05 for loss in losses)
        row(table, len(losses), close, f"{statistics.mean(losses):.1%}", f"{max(losses):.1%}")


def draw(table, cases, predicted):
    # FSDP's steps run from half a second to five minutes, which would hide the errors.
    as_share = table == "mosaic_mpt_fsdp"

    def name(case):
        if table.startswith("vtrain"):
            return f"tensor {case.row.layout.tensor}"
        return case.device.family.upper() if as_share else case.row.size

    def shown(case, seconds):
        job, ranks = case.row.job, case.row.layout.ranks
        if not as_share:
            return seconds
        flops = blocks.size(job.model).flops * job.training.global_batch
        return flops / seconds / ranks / case.device.peak(job.training.precision)

    points = {c: Point(shown(c, c.row.step_s), shown(c, predicted[c])) for c in cases}
    series = [
        Series(key, [points[case] for case in own], "dots")
        for key, own in grouped(sorted(cases, key=lambda c: c.row.layout.tensor), name).items()
    ]
    ends = (0, max(point.x for point in points.values()))
    series.append(Series("exact", [Point(end, end) for end in ends], "guide"))
    what, unit = ("MFU", "%") if as_share else ("step", "s")
    chart = Lines(
        table, "", Axis(f"measured {what}", unit), Axis(f"predicted {what}", unit), series
    )
    (ROOT / "docs" / "planning" / f"{table}.svg").write_text(svg(chart) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--write", action="store_true", help="store the constants and the pictures")
    choice.add_argument("--quick", action="store_true", help="take one in 30 of the longest table")
    arguments = parser.parse_args()
    cases = [
        Case(source)
        for number, source in enumerate(planning_tables.rows())
        if not (arguments.quick and source.table == "vtrain_single_node" and number % 30)
    ]
    values, predicted = cross_validate(cases)
    errors = {case: predicted[case] / case.row.step_s - 1 for case in cases}
    tables = grouped(cases, lambda case: case.row.table)
    heading("stack", "accelerator", "constants")
    for stack, family in FITTED:
        row(stack, family, ", ".join(f"{n} {v:g}" for n, v in values[stack][family].items()))
    report(tables, predicted, errors)
    report_ranking(tables, predicted)
    if arguments.write:
        kinds = grouped(cases, lambda case: (case.row.table, case.group)).values()
        document = msgspec.json.encode(Fitted(values, [check(own, errors) for own in kinds]))
        constants.FILE.write_bytes(msgspec.json.format(document) + b"\n")
        for table, own in tables.items():
            draw(table, own, predicted)


if __name__ == "__main__":
    main()
