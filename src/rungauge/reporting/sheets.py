"""Which runs are shown as a sheet, and by what."""

from collections.abc import Sequence

from rungauge.analysis.summary import Summary
from rungauge.reporting.benchmarks import sheet as benchmarks
from rungauge.reporting.predictions import sheet as predictions
from rungauge.reporting.sheet import Sheet
from rungauge.run import benchmark


def of_runs(summaries: Sequence[Summary]) -> Sheet | None:
    """Of runs of one sort. None for recordings and traces."""
    if summaries[-1].source in benchmark.SOURCES:
        return benchmarks.sheet(summaries)
    return predictions.sheet(summaries[-1]) if summaries[-1].predictions else None
