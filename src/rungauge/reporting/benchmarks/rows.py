"""The results of several runs, under names that tell them apart."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rungauge.analysis.benchmarks import names
from rungauge.analysis.benchmarks.results import Result
from rungauge.analysis.summary import Summary
from rungauge.run.benchmark import BENCH


class Row(NamedTuple):
    origin: str  # The run or the node, where there are several.
    result: Result
    among: names.Varied

    def case(self, without: Collection[str] = ()) -> str:
        return names.name(self.result, self.among, without)

    def name(self, without: Collection[str] = ()) -> str:
        return f"{self.origin}: " * bool(self.origin) + self.case(without)


def origin(summaries: Sequence[Summary], summary: Summary, node: str) -> str:
    if summary.source != BENCH:
        shared = sum(own.node == node for other in summaries for own in other.settings) > 1
        if node and not shared:
            return node
    folders = [os.path.basename(other.run) for other in summaries]
    run = os.path.basename(summary.run) if len(set(folders)) == len(folders) else summary.run
    return " ".join(filter(None, [run * (len(summaries) > 1), node * (len(summary.settings) > 1)]))


def rows(summaries: Sequence[Summary]) -> list[Row]:
    """A case is named by what its own run sweeps, and by the work where runs differ in that."""
    found = []
    across = names.varied([r for s in summaries if s.source == BENCH for r in s.results])
    for summary in summaries:
        among = names.varied(summary.results if summary.source == BENCH else [])
        for workload, axes in across.items():
            among[workload] |= axes & {"preset", "device", "batch", "precision", "compiled"}
        found += [Row(origin(summaries, summary, r.node), r, among) for r in summary.results]
    return found
