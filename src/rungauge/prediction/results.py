"""What is kept of a simulation."""

import numpy as np

from rungauge.prediction.cluster import Cluster
from rungauge.prediction.networks.optical import reconfiguration_s
from rungauge.prediction.simulation import Outcome
from rungauge.run.predictions import Prediction, Span

_SHOWN_RANKS = 64
_SHOWN_SPANS = 50_000


def describe(
    outcome: Outcome,
    cluster: Cluster,
    architecture: str,
    step_s: float | None = None,
    alone_s: float | None = None,
    steps: float = 1,
    ranks: int | None = None,
    compute_s: float | None = None,
) -> Prediction:
    """`alone_s` is one rank's step with no communication, and the work is `steps` steps long.

    `ranks` and `compute_s` are by default those of the whole work.
    """
    step_s = outcome.end_s / steps if step_s is None else step_s
    compute_s, ranks = (
        outcome.compute_s / steps if compute_s is None else compute_s,
        ranks or outcome.work.ranks,
    )
    links = outcome.links(step_s, steps)
    efficiency = alone_s / step_s if alone_s and step_s else None
    return Prediction(
        ranks=ranks,
        architecture=architecture,
        step_s=step_s,
        cluster=cluster.name,
        network=cluster.network.topology,
        network_detail=outcome.network.fabric.description if cluster.nodes > 1 else "one node",
        compute_s=compute_s,
        exposed_communication_s=step_s - compute_s if step_s > compute_s * (1 + 1e-9) else 0.0,
        speedup=efficiency and ranks * efficiency,
        efficiency=efficiency,
        setup_s=reconfiguration_s(cluster) if cluster.network.reconfigure == "job" else None,
        limiting_link=links[0].busiest if links else None,
        algorithms=outcome.algorithms,
        links=links,
        circuits=outcome.circuits,
    )


def timeline(outcome: Outcome, tasks: range | None = None) -> list[Span]:
    """Of the first ranks that compute, each with the transfers that it takes part in."""
    work = outcome.work
    tasks = tasks or range(work.count)
    computing = [part.ranks for part in work.computing] or [np.zeros(1, np.int64)]
    shown = np.unique(np.concatenate(computing))[:_SHOWN_RANKS]
    is_shown = np.zeros(work.ranks, bool)
    is_shown[shown] = True
    visible = outcome.finish_s > outcome.start_s
    visible[: tasks.start] = visible[tasks.stop :] = False
    spans: list[Span] = []

    def add(task: int, rank: int, name: str, phase: int | None, size: float | None) -> None:
        times = float(outcome.start_s[task]), float(outcome.finish_s[task])
        spans.append(Span(int(rank), name, *times, phase, size))

    for part in work.computing:
        for row in np.flatnonzero(visible[part.tasks] & is_shown[part.ranks]):
            add(part.tasks[row], part.ranks[row], part.name, part.phase, None)
    for pattern in work.patterns.values():
        ranks = np.unique(pattern.groups[is_shown[pattern.groups]])
        for use in pattern.uses:
            for row in np.flatnonzero(visible[use.tasks]):
                for rank in ranks:
                    add(use.tasks[row], rank, use.name, None, float(use.sizes[row] * use.calls))
    began = min((span.start_s for span in spans), default=0)
    for span in spans:
        span.start_s, span.end_s = span.start_s - began, span.end_s - began
    spans.sort(key=lambda span: (span.rank, span.start_s))
    return spans[:_SHOWN_SPANS]
