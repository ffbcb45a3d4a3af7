"""Steps that wait for their data."""

from collections.abc import Iterator

import numpy as np

from rungauge.analysis import sources
from rungauge.analysis.findings import ranks
from rungauge.analysis.findings.finding import WORTH_FIXING, Finding, placed
from rungauge.analysis.study import Study
from rungauge.run.records import Phase
from rungauge.units import counted, format_seconds

_FETCHING = r"torch/utils/data/_utils/fetch\.py:"
_IN_PROCESS = "SELECT 1 FROM _name WHERE text LIKE '%_SingleProcessDataLoaderIter%'"


_RESTARTING = """
SELECT sum(duration_ns) FILTER (restarts) / sum(duration_ns) FROM (
    SELECT duration_ns, bool_or(name = 'DataLoader start') OVER (PARTITION BY step) AS restarts
    FROM _spans WHERE phase = 'data' AND rank = ? AND step > 0
      AND process IN (SELECT process FROM steps)
)"""


def _advice(study: Study, rank: int, busy_s: float) -> str:
    workers = next(own.workers for own in study.ranks if own.rank == rank)
    cheaper = "make each sample cheaper: decode, resize or tokenize once, ahead of training"
    if not workers and (not study.run.imported or study.run.query(_IN_PROCESS)):
        [row] = study.run.query(
            "SELECT median(duration_ns) / 1e9 AS s FROM _spans WHERE phase = 'data'"
        )
        needed = min(int(np.ceil(1.5 * (row["s"] or 0) / max(busy_s, 1e-6))) + 1, 32)
        return (
            f"Load in the background, with DataLoader(num_workers={needed}, pin_memory=True, "
            f"persistent_workers=True), or {cheaper}."
        )
    [(restarting,)] = study.run.rows(_RESTARTING, [rank])[1]
    if (restarting or 0) > 0.5:
        return (
            "Most of it is spent as workers start anew in each epoch. Set persistent_workers=True."
        )
    have = f"Its {counted(workers, 'worker')} cannot" if workers else "The workers cannot"
    return f"{have} keep up. Raise num_workers if CPUs are idle, or {cheaper}."


def data_loading(study: Study) -> Iterator[Finding]:
    if (grid := study.grid) is None:
        return
    # One rank's excess over the others is a straggler's.
    own, data = ranks.levelled(study, grid)
    saving_s = float((own.max(axis=0) - (own - data).max(axis=0)).mean())
    if saving_s < WORTH_FIXING * study.span_s:
        return
    part = grid.parts[ranks.pace_setters(study, grid)[int(data.mean(axis=1).argmax())]]
    line = sources.hottest(
        sources.under(study.run, _FETCHING)
        or sources.during(study.run, part.process, part.host.covers[Phase.DATA - 1])
    )
    waiter = "The device sits idle" if part.traced.any() else "Each step waits"
    yield Finding(
        id="data-loading",
        message=f"{waiter} {format_seconds(saving_s)}{' a step' * bool(part.traced.any())} for its "
        f"batch.{placed(line, ' Loading spends most of its time ')}{'.' * bool(line.place)}",
        advice=_advice(study, part.rank, study.span_s - saving_s),
        saving_s=saving_s,
        share=saving_s / study.span_s,
        source=line.place,
    )
