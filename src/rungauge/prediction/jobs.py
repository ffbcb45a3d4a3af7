"""Predicts one job of each sort on one cluster."""

import math
from collections.abc import Sequence

import numpy as np

from rungauge.analysis.collectives import bus_factor
from rungauge.errors import RungaugeError
from rungauge.prediction import engine, placement, results
from rungauge.prediction.cluster import Cluster
from rungauge.prediction.networks.optical import reconfiguration_s
from rungauge.prediction.simulation import Outcome, Setting, simulate
from rungauge.prediction.training import Job, Training, Venue
from rungauge.prediction.work import Work
from rungauge.prediction.workloads import chakra
from rungauge.run.predictions import Prediction, Span

Predicted = tuple[Prediction, list[Span]]

_SETTLING_STEPS = 8  # For jobs that drift against each other, or against their servers.
_MOST_STEPS = 20_000


def _train(
    jobs: Sequence[Job], steps: Sequence[int], cluster: Cluster, setting: Setting
) -> tuple[Outcome, list[Training]]:
    work, first, trainings = Work(sum(job.ranks for job in jobs)), 0, []
    devices = placement.place(work.ranks, cluster, setting.placement)
    racks = devices // (cluster.rack_nodes * cluster.node.accelerators)
    dark = cluster.network.reconfigure == "step" and racks.min() != racks.max()
    dark_s = (reconfiguration_s(cluster) or 0) * dark
    for job, count in zip(jobs, steps, strict=True):
        if count > _MOST_STEPS:
            raise RungaugeError(
                f"This needs {count:,} steps of a job to be simulated, and the limit is "
                f"{_MOST_STEPS:,}. Give the jobs steps of more similar lengths."
            )
        venue = Venue(first, cluster.node.accelerators, dark_s, setting.algorithm is None)
        trainings.append(Training(work, job, venue))
        for _ in range(count):
            trainings[-1].add_step()
        first += job.ranks
    try:
        return simulate(work, cluster, setting), trainings
    except engine.Cycle:
        raise RungaugeError(
            "The run's ranks would wait for each other for ever, since their calls do not pair up "
            "within a step. Describe the step in a file with a [step] table instead."
        ) from None


def training(job: Job, others: Sequence[Job], cluster: Cluster, setting: Setting) -> Predicted:
    """The mean step once the job has settled, while the others keep running beside it."""
    kept, staleness = len(job.program.steps), job.exchange.staleness
    settling = _SETTLING_STEPS * (staleness + 1) * bool(staleness or others)
    timed = range(settling, settling + kept * math.ceil(max(settling, 1) / kept))
    outcome, (own, *_) = _train([job], [timed.stop], cluster, setting)
    alone_s = [training(other, (), cluster, setting)[0].step_s for other in others]
    span_s = outcome.end_s
    while others:
        span_s *= 2
        counts = [timed.stop, *(math.ceil(span_s / step_s) for step_s in alone_s)]
        outcome, (own, *rest) = _train([job, *others], counts, cluster, setting)
        ends = [outcome.finish_s[training.ends[-1]].max() for training in (own, *rest)]
        if ends[0] <= min(ends):
            break
    reached = outcome.finish_s[np.array(own.ends)].max(axis=1)
    step_s = float(reached[-1] - reached[settling]) / len(timed)
    recorded = {cohort.recorded for cohort in own.cohorts}
    lone_s = (
        np.mean([steps[n].compute_s for steps in job.program.steps for n in recorded]) / job.speed
    )
    prediction = results.describe(
        *(outcome, cluster, job.exchange.architecture, step_s, float(lone_s)),
        steps=outcome.end_s / step_s if others else timed.stop,
        ranks=job.ranks,
        compute_s=own.compute_s(timed),
    )
    typical = settling + int(np.abs(np.diff(reached)[settling:] - step_s).argmin())
    return prediction, results.timeline(outcome, own.tasks[typical])


def collective(kind: str, size: float, ranks: int, cluster: Cluster, setting: Setting) -> Predicted:
    work = Work(ranks)
    work.collective(kind, np.arange(ranks), size)
    outcome = simulate(work, cluster, setting)
    algorithm = outcome.algorithms[0].split()[0] if outcome.algorithms else "none"
    prediction = results.describe(outcome, cluster, algorithm)
    prediction.compute_s = prediction.exposed_communication_s = None
    if prediction.step_s:
        prediction.bus_bytes_per_s = size / prediction.step_s * bus_factor(kind, ranks)
    return prediction, results.timeline(outcome)


def traced(
    traces: list[chakra.Trace],
    ranks: int,
    speed: float,
    straggler: float,
    cluster: Cluster,
    setting: Setting,
) -> Predicted:
    def run(slowest: float, communicating: bool) -> Outcome:
        work, places = chakra.lower(traces, ranks, speed, slowest, communicating)
        try:
            return simulate(work, cluster, setting if communicating else None)
        except engine.Cycle as cycle:
            raise chakra.cyclic(places, cycle.tasks) from None

    outcome, compute_s = run(straggler, True), run(straggler, False).end_s
    alone_s = compute_s if straggler == 1 else run(1, False).end_s
    prediction = results.describe(outcome, cluster, "trace", None, alone_s, compute_s=compute_s)
    return prediction, results.timeline(outcome)
