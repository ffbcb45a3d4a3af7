"""Garbage collection, recompilation and checkpoints that stop the steps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rungauge.analysis import sources
from rungauge.analysis.findings.finding import WORTH_REMOVING, Finding, placed
from rungauge.analysis.stalls import CAUSES
from rungauge.analysis.study import Study
from rungauge.units import counted, format_seconds

_IMPORTING_S = 1.0  # Large libraries make this much garbage collection as they load.
_USUAL_COMPILATIONS = 2  # After the first step: once for dynamic shapes, and once to spare.


class _Lost(NamedTuple):
    saving_s: float
    share: float
    steps: int  # That it struck.
    total_s: float
    rank: int | None  # If it is nearly all on one of several.
    line: sources.Line

    def finding(self, cause: str, message: str, advice: str) -> Finding:
        return Finding(
            id=cause,
            rank=self.rank,
            message=message
            + f" Nearly all of it is on rank {self.rank}." * (self.rank is not None),
            advice=advice,
            saving_s=self.saving_s,
            share=self.share,
            source=self.line.place,
        )


def _by_step(study: Study, cause: str, warm_up: bool) -> tuple[dict[int, np.ndarray], float]:
    """For each process, its seconds lost in each of the first rank's steps; and their mean."""
    found, first = {}, study.steppers[0].series
    assert first
    wanted = np.arange(len(first.numbers)) > 0 if warm_up else first.steady
    for part in study.steppers:
        own = part.series
        assert own
        lost = study.stalls.of(cause, own)
        if part.work and (clean := own.steady & (lost == 0)).any():
            # A device hides as much of a pause as it has work queued for.
            lost = np.minimum(
                lost, ((own.durations - np.median(own.durations[clean])) / 1e9).clip(0)
            )
        found[part.process] = np.zeros(int(wanted.sum()))
        _, here, there = np.intersect1d(own.numbers, first.numbers[wanted], return_indices=True)
        found[part.process][there] = lost[here]
    return found, float(first.durations[wanted].mean()) / 1e9 if wanted.any() else 0


def _lost(study: Study, cause: str, warm_up: bool = False) -> _Lost | None:
    run, ranks = study.run, study.run.database.ranks
    if not (struck := sorted(p for p in study.stalls.processes(cause) if ranks[p] is not None)):
        return None
    if study.steppers:
        by_process, whole_s = _by_step(study, cause, warm_up)
    else:
        whole = np.array([0]), np.array([run.end_ns])
        by_process, whole_s = (
            {p: study.stalls.within(cause, p, *whole) for p in struck},
            study.span_s,
        )
    # Ranks that wait for each other all stop when one does.
    lost = np.max(list(by_process.values()), axis=0)
    floor_s = 0 if study.series else _IMPORTING_S
    if not len(lost) or lost.mean() < max(WORTH_REMOVING * whole_s, floor_s):
        return None
    worst = max(by_process, key=lambda process: by_process[process].sum())
    alone = len(study.ranks) > 1 and by_process[worst].sum() > 0.9 * np.sum(
        list(by_process.values())
    )
    lines = sources.under(run, CAUSES[cause].frames) or sources.during(
        run, worst, study.stalls.cover(cause, worst)
    )
    saving_s, rank = float(lost.mean()), ranks[worst] if alone else None
    steps = int((lost > lost.max() / 20).sum())
    return _Lost(
        saving_s, min(saving_s / whole_s, 1), steps, float(lost.sum()), rank, sources.hottest(lines)
    )


def garbage_collection(study: Study) -> Iterator[Finding]:
    if lost := _lost(study, "garbage-collection"):
        steps = f" over {counted(lost.steps, 'step')}" * bool(study.series)
        yield lost.finding(
            "garbage-collection",
            f"Python's garbage collector stops the job for {format_seconds(lost.total_s)}{steps}"
            f"{placed(lost.line, ', mostly ')}.",
            "Call gc.freeze() once the model and the data are set up, so that they are not scanned "
            "again. With many ranks, call gc.disable(), and gc.collect() on the same step in each.",
        )


def recompilation(study: Study) -> Iterator[Finding]:
    lost = _lost(study, "recompilation", warm_up=True) if study.series else None
    if lost and lost.steps > _USUAL_COMPILATIONS:
        yield lost.finding(
            "recompilation",
            f"torch.compile compiles again in {counted(lost.steps, 'step')} after the first, for "
            f"{format_seconds(lost.total_s)} in all{placed(lost.line, ', ')}.",
            "TORCH_LOGS=recompiles names the guard that fails. Pad inputs to a few shapes or pass "
            "dynamic=True, and pass changing numbers as tensors.",
        )


def checkpoint(study: Study) -> Iterator[Finding]:
    if study.series and (lost := _lost(study, "checkpoint")):
        yield lost.finding(
            "checkpoint",
            f"Training stops {counted(lost.steps, 'time')} to save, for "
            f"{format_seconds(lost.total_s)} in all{placed(lost.line, ', ')}.",
            "Save less often, or in the background with torch.distributed.checkpoint.async_save.",
        )
