"""One step of a layout: its tasks' costs, put in order by the engine."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rungauge.prediction import engine
from rungauge.prediction.planning.costs import Costs, Seconds
from rungauge.prediction.planning.layouts import micro_batches
from rungauge.prediction.planning.schedule import Schedule, schedule
from rungauge.run.planned import LIMITS, Breakdown
from rungauge.run.predictions import Span
from rungauge.run.records import Phase

_NO_ROUTES = engine.Routes(np.zeros(0), np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0))
_SHOWN_SPANS = 50_000
_NEGLIGIBLE = 0.05


class Step(NamedTuple):
    seconds: float
    breakdown: Breakdown
    order: Schedule
    times: engine.Times

    def timeline(self, ranks_per_stage: int, interleave: int) -> list[Span]:
        """Of the first rank of each stage, for as many stages as can be shown."""
        names = [("forward", Phase.FORWARD)] * interleave
        names += [("backward", Phase.BACKWARD)] * interleave
        names += [("reduce gradients", Phase.COMMUNICATION), ("update", Phase.OPTIMIZER)]
        stage, column, (start, finish) = self.order.stage, self.order.column, self.times
        stride = -(-len(stage) // _SHOWN_SPANS)
        shown = np.flatnonzero((finish > start) & (stage % stride == 0))[:_SHOWN_SPANS]
        rows = zip(
            *(values[shown].tolist() for values in (stage, column, start, finish)), strict=True
        )
        return [
            Span(at * ranks_per_stage, names[kind][0], begin, end, int(names[kind][1]))
            for at, kind, begin, end in rows
        ]


@lru_cache(maxsize=128)
def _graph(pipeline: int, interleave: int, count: int) -> tuple[Schedule, engine.Graph]:
    order = schedule(pipeline, interleave, count)
    nothing = np.zeros(len(order.stage))
    routes = nothing.astype(np.int64)
    return order, engine.connect(nothing, nothing, nothing, routes, order.after, order.before)


def totals(table: Seconds, count: int) -> Seconds:
    """By stage and cause. Each pass is made `count` times, and the last two columns once."""
    total: Seconds = count * table[:, :-2].sum(axis=1) + table[:, -2:].sum(axis=1)
    return total


def simulate(costs: Costs) -> Step:
    layout, table = costs.layout, costs.table()
    count = micro_batches(costs.job, layout)
    order, graph = _graph(layout.pipeline, layout.interleave, count)
    delays = table.sum(axis=2)[order.stage, order.column]
    times = engine.run(graph._replace(delay=delays), _NO_ROUTES)
    seconds, spent = float(times.finish.max()), totals(table, count)
    busiest = spent[spent.sum(axis=1).argmax()].tolist()
    idle_s = max(0, seconds - sum(busiest)) if layout.pipeline > 1 else 0.0
    return Step(seconds, Breakdown(*[*busiest, idle_s]), order, times)


def limit(breakdown: Breakdown) -> tuple[str, float]:
    """The largest loss that another layout could lessen, unless all are small."""
    seconds = {cause: getattr(breakdown, field) for field, cause in LIMITS.items()}
    losses = seconds.keys() - {LIMITS["compute_s"], LIMITS["straggler_s"]}
    worst = max(sorted(losses), key=seconds.__getitem__)
    if seconds[worst] < _NEGLIGIBLE * sum(seconds.values()):
        worst = LIMITS["compute_s"]
    return worst, seconds[worst]
