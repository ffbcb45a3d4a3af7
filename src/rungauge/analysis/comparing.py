"""Chooses how two runs are compared, by what they are."""

from collections.abc import Sequence

from rungauge.analysis import compare as recordings
from rungauge.analysis import predictions, stored
from rungauge.analysis.benchmarks import between
from rungauge.analysis.compare import Compared
from rungauge.analysis.study import Study
from rungauge.errors import RungaugeError
from rungauge.progress import Progress
from rungauge.run import benchmark
from rungauge.run.predictions import SOURCE as PREDICTED
from rungauge.run.reader import Run


def _sort_of(run: Run) -> str:
    if run.manifest.source == PREDICTED:
        return "prediction"
    return "benchmark" if run.manifest.source in benchmark.SOURCES else "recording"


def one_sort(runs: Sequence[Run]) -> str:
    if len(sorts := {_sort_of(run): run.path for run in runs}) > 1:
        told = " and ".join(f"{path} is a {sort}" for sort, path in sorts.items())
        raise RungaugeError(f"{told}. Name runs of one sort.")
    return next(iter(sorts))


def compare(first: Sequence[Run], second: Sequence[Run], progress: Progress) -> Compared:
    runs = [*first, *second]
    if "prediction" in (sorts := set(map(_sort_of, runs))) and "benchmark" not in sorts:
        if len(runs) > 2:
            raise RungaugeError("Predictions do not vary from run to run. Name one on each side.")
        return predictions.compare(*map(stored.summary, runs))
    if one_sort(runs) == "benchmark":
        return between.compare(first, second)
    studies: list[Study] = []
    for run in runs:
        progress(f"Analysing {run.path}", len(studies) / len(runs))
        studies.append(Study(run))
    return recordings.compare(studies[: len(first)], studies[len(first) :])
