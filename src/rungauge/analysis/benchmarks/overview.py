"""A benchmark run's part of the summary."""

from typing import Any

from msgspec import Struct

from rungauge.analysis.benchmarks import findings, pairs, results
from rungauge.analysis.benchmarks.results import Measured
from rungauge.run.benchmark import BENCH, Benchmark, Command, Environment
from rungauge.run.reader import Run


class Setting(Struct):
    """One node's circumstances."""

    node: str
    finished: bool
    environments: list[Environment]
    commands: list[Command]
    largest_batches: dict[str, int]


def cases_of(run: Run) -> list[Measured]:
    documents = run.documents(Benchmark)
    return [own for recorder, held in documents for own in results.measured(recorder.node, held)]


def overview(run: Run) -> dict[str, Any]:
    """The fields of a `Summary` that it fills."""
    documents = run.documents(Benchmark)
    cases, found, compared = [], [], []
    for recorder, held in documents:
        cases += (own := results.measured(recorder.node, held))
        found += results.results(own, held.hourly_price)
        for comparison in pairs.comparisons(own, held.sequential):
            comparison.name += f", {recorder.node}" * (len(documents) > 1)
            compared.append(comparison)
    return {
        "results": found,
        "comparisons": compared,
        "settings": [
            Setting(
                r.node, not r.status.interrupted, held.environments, held.commands, held.largest
            )
            for r, held in documents
        ],
        "findings": [
            # Imported systems are different machines, and are meant to differ.
            *(findings.outliers(cases) if run.manifest.source == BENCH else ()),
            *findings.of_environments([e for _, held in documents for e in held.environments]),
            *findings.of_results(found),
            *findings.overheads(compared),
        ],
        "warnings": list(dict.fromkeys(note for _, held in documents for note in held.notes)),
    }
