"""One step of a layout: its passes in the pipeline's order, then the reduction and the update."""

from typing import NamedTuple

import numpy as np

from rungauge.prediction.planning.costs import Costs, Seconds
from rungauge.prediction.planning.layouts import micro_batches
from rungauge.prediction.planning.schedule import Indices, finishes, schedule
from rungauge.run.planned import LIMITS, Breakdown, Layout
from rungauge.run.predictions import Span
from rungauge.run.records import Phase

_SHOWN_SPANS = 50_000
_NEGLIGIBLE = 0.05


class Step(NamedTuple):
    """The arrays have a row for each stage, with its tasks in order."""

    seconds: float
    breakdown: Breakdown
    column: Indices
    lasts_s: Seconds
    finish_s: Seconds

    def timeline(self, layout: Layout) -> list[Span]:
        """Of the first rank of each stage, for as many stages as can be shown."""
        names = [("forward", Phase.FORWARD)] * layout.interleave
        names += [("backward", Phase.BACKWARD)] * layout.interleave
        names += [("reduce gradients", Phase.COMMUNICATION), ("update", Phase.OPTIMIZER)]
        spans = []
        for stage in range(0, layout.pipeline, -(-self.column.size // _SHOWN_SPANS)):
            rank = stage * layout.data * layout.tensor
            tasks = (
                own[stage, :_SHOWN_SPANS] for own in (self.column, self.lasts_s, self.finish_s)
            )
            spans += [
                Span(rank, names[kind][0], max(0.0, end - lasts), end, int(names[kind][1]))
                for kind, lasts, end in zip(*(own.tolist() for own in tasks), strict=True)
                if lasts
            ]
        return spans


def simulate(costs: Costs) -> Step:
    layout, table = costs.layout, costs.table()
    count, seconds = micro_batches(costs.job, layout), table.sum(axis=2)
    order = schedule(layout.pipeline, layout.interleave, count)
    closing = np.broadcast_to(2 * layout.interleave + np.arange(2), (layout.pipeline, 2))
    column = np.hstack([order.column, closing])
    lasts = np.take_along_axis(seconds, column, axis=1)
    passed = finishes(order, lasts[:, :-2])
    reduced = passed[:, -1] + lasts[:, -2]
    # Clipping needs the norm of all gradients, so no stage updates before all have reduced.
    updated = reduced.max() + lasts[:, -1]
    step_s = float(updated.max())
    spent = count * table[:, :-2].sum(axis=1) + table[:, -2:].sum(axis=1)
    busiest = spent[spent.sum(axis=1).argmax()].tolist()
    idle_s = max(0.0, step_s - sum(busiest)) if layout.pipeline > 1 else 0.0
    finish = np.column_stack([passed, reduced, updated])
    return Step(step_s, Breakdown(*[*busiest, idle_s]), column, lasts, finish)


def limit(breakdown: Breakdown) -> tuple[str, float]:
    """The largest loss that another layout could lessen, unless all are small."""
    seconds = {cause: getattr(breakdown, field) for field, cause in LIMITS.items()}
    losses = seconds.keys() - {LIMITS["compute_s"], LIMITS["straggler_s"]}
    worst = max(sorted(losses), key=seconds.__getitem__)
    if seconds[worst] < _NEGLIGIBLE * sum(seconds.values()):
        worst = LIMITS["compute_s"]
    return worst, seconds[worst]
