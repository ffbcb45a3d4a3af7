"""Time that a rank's main thread lost to things that are no part of a step."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rungauge.analysis.intervals import Cover
from rungauge.analysis.steps import Series
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.tables import Columns


class Cause(NamedTuple):
    """Patterns for what shows it: a range's name, and a Python frame's `file:name`."""

    ranges: str
    frames: str


CAUSES = {
    "garbage-collection": Cause(r"^(garbage collection|Python GC)", r"^$"),
    "checkpoint": Cause(
        r"(?i)(save|write|saving)\W?_?(checkpoint|ckpt)|(checkpoint|ckpt)\W?_?(save|write)",
        r"torch/serialization\.py:save$|safetensors/\w+\.py:save_(file|model)$"
        r"|distributed/checkpoint/state_dict_saver\.py:|[:._](save_checkpoint|save_pretrained)$",
    ),
    "recompilation": Cause(
        r"\(dynamo_timed\)$",
        r"torch/_dynamo/convert_frame\.py:_compile$|torch/_inductor/compile_fx\.py:",
    ),
}


class Stalls:
    def __init__(self, run: Run) -> None:
        self._timed: dict[str, dict[int, Columns]] = {}
        self._sampled: dict[str, dict[int, Columns]] = {}
        for name, cause in CAUSES.items():
            timed = (
                run.columns(
                    """SELECT process, start_ns, start_ns + duration_ns AS end_ns FROM (
                       FROM _spans WHERE regexp_matches(name, $1)
                       UNION ALL FROM _calls WHERE regexp_matches(inputs || ':' || name, $2)
                       UNION ALL FROM _operators WHERE $3 AND regexp_matches(name, $1)
                   ) WHERE duration_ns IS NOT NULL ORDER BY process""",
                    [*cause, run.imported],
                )
                if self._is_named(run, cause)
                else None
            )
            self._timed[name] = tables.split(timed, "process") if timed else {}
            sampled = (
                run.columns(
                    """SELECT process, time_ns, wall_ns FROM _samples WHERE tid = pid AND stack IN (
                       SELECT stack FROM frames WHERE regexp_matches(file || ':' || name, ?)
                   ) ORDER BY process""",
                    [cause.frames],
                )
                if run.holds("samples")
                else None
            )
            self._sampled[name] = tables.split(sampled, "process") if sampled else {}

    @staticmethod
    def _is_named(run: Run, cause: Cause) -> bool:
        """Spares a pass over every event."""
        sql = "SELECT 1 FROM _name WHERE regexp_matches(text, ?) LIMIT 1"
        return run.holds("calls") or bool(run.query(sql, [cause.ranges]))

    def cover(self, cause: str, process: int) -> Cover | None:
        found = self._timed[cause].get(process)
        return Cover(found["start_ns"], found["end_ns"]) if found else None

    def processes(self, cause: str) -> set[int]:
        return self._timed[cause].keys() | self._sampled[cause].keys()

    def within(
        self, cause: str, process: int, starts: np.ndarray, ends: np.ndarray
    ) -> NDArray[np.float64]:
        """Seconds in each window."""
        cover = self.cover(cause, process)
        timed = np.zeros(len(starts)) if cover is None else cover.within(starts, ends) / 1e9
        if (samples := self._sampled[cause].get(process)) is None:
            return timed
        window = np.searchsorted(starts, samples["time_ns"], "right") - 1
        inside = (window >= 0) & (samples["time_ns"] < ends[window])
        sampled = np.bincount(window[inside], samples["wall_ns"][inside], len(starts)) / 1e9
        # Samples are rough, but also see the libraries that have no range.
        return sampled if sampled.sum() > 2 * timed.sum() else timed

    def of(self, cause: str, own: Series) -> NDArray[np.float64]:
        return self.within(cause, own.process, own.host_starts, own.host_ends)
