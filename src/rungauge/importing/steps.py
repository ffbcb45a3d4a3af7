"""The steps of an imported process, and the phases that its trace does not mark."""

import re
from collections import defaultdict

import numpy as np

from rungauge.analysis.intervals import Cover
from rungauge.importing import pytorch
from rungauge.importing.trace import Label
from rungauge.run import tables
from rungauge.run.records import Kind, Phase, StepSource
from rungauge.run.tables import NULL, Column, Columns

_STEP = re.compile(
    rf"(?:{pytorch.PROFILER_STEP}|(?:train(?:ing)?[ _-]?)?(?:step|iter(?:ation)?|batch)[ _#:=-]*)"
    r"(\d{0,15})",
    re.I,
)
_SHORTEST_WAIT_NS = 50_000


def may_mark_steps(label: Label) -> bool:
    marks = _STEP.fullmatch(label.name) or label.name.startswith(pytorch.OPTIMIZER_STEP)
    return label.kind == Kind.ANNOTATION and bool(marks)


def _outermost(marks: Columns, wanted: list[bool]) -> Columns:
    marks = tables.take(marks, np.array(wanted, bool))
    reach = np.maximum.accumulate(marks["start_ns"] + marks["duration_ns"])
    middles = marks["start_ns"] + marks["duration_ns"] // 2
    return tables.take(marks, middles >= np.append(0, reach)[:-1])


def find(marks: Columns, labels: list[Label], first_ns: int) -> Columns:
    """From one process's finished ranges that may mark steps, in order of their starts."""
    names = [labels[label].name for label in marks["label"]]
    source, ranges = (
        StepSource.RANGE,
        _outermost(marks, [pytorch.PROFILER_STEP in n for n in names]),
    )
    if not tables.row_count(ranges):
        ranges = _outermost(marks, [bool(_STEP.fullmatch(name)) for name in names])
        starts, durations = ranges["start_ns"], ranges["duration_ns"]
        # A range called `step` that takes little of the time is the optimizer's.
        if not len(starts) or durations.sum() < (starts[-1] + durations[-1] - starts[0]) / 2:
            last = next((n for n in reversed(names) if n.startswith(pytorch.OPTIMIZER_STEP)), None)
            ranges = _outermost(marks, [name == last for name in names]) if last else ranges
            source = StepSource.OPTIMIZER
    starts, ends = ranges["start_ns"], ranges["start_ns"] + ranges["duration_ns"]
    stated = (_STEP.fullmatch(labels[label].name) for label in ranges["label"])
    numbers = np.array([int(found[1] or 0) if found else 0 for found in stated], np.int64)
    if source == StepSource.OPTIMIZER:
        starts = np.append(first_ns, ends)[:-1]
    starts = np.maximum(starts, np.append(0, ends)[:-1])
    return {
        "tid": ranges["tid"],
        "step": numbers if (np.diff(numbers) > 0).all() else np.arange(len(starts)),
        "source": np.full(len(starts), source),
        "start_ns": starts,
        "duration_ns": ends - starts,
    }


def number(steps: Columns | None, moments: Column) -> Column:
    """The step of each moment."""
    if not steps or not tables.row_count(steps):
        return np.full(len(moments), NULL)
    at = np.searchsorted(steps["start_ns"], moments, "right") - 1
    inside = (at >= 0) & (moments < steps["start_ns"][at] + steps["duration_ns"][at])
    return np.where(inside, steps["step"][at], NULL)


class Activity:
    """When each thread of one process ran operators, backward ones, modules and collectives."""

    def __init__(self) -> None:
        self._covers: dict[str, dict[int, list[Cover]]] = defaultdict(lambda: defaultdict(list))
        self._collective_ends: list[Column] = []
        self._marks: list[Column] = []

    def note(self, tid: int, events: Columns, backward: np.ndarray, on_host: np.ndarray) -> None:
        starts, ends = events["start_ns"], events["start_ns"] + events["duration_ns"].clip(0)
        operators = events["kind"] == Kind.OP
        modules = (events["kind"] == Kind.FUNCTION) & (events["phase"] == Phase.FORWARD)
        for name, rows in {"busy": operators, "backward": backward, "modules": modules}.items():
            if rows.any():
                self._covers[name][tid].append(Cover(starts[rows], ends[rows]))
        self._collective_ends.append(ends[on_host])
        self._marks.append(starts[np.isin(events["phase"], (Phase.DATA, Phase.OPTIMIZER))])

    def _union(self, name: str, tids: set[int]) -> Cover:
        covers = [cover for tid in tids for cover in self._covers[name].get(tid, ())]
        edges = (
            [np.zeros(0, np.int64), *(getattr(c, e) for c in covers)] for e in ("starts", "ends")
        )
        return Cover(*map(np.concatenate, edges))

    def phases(self, steps: Columns) -> Columns:
        """Of the thread that steps. Empty if no operator ran."""
        busiest = {tid: sum(map(len, covers)) for tid, covers in self._covers["busy"].items()}
        if not busiest:
            return {}
        stepping = (tid for tid in steps["tid"][:1].tolist() if tid in busiest)
        main = next(stepping, max(busiest, key=busiest.__getitem__))
        engines = set(self._covers["backward"]) - {main}
        own = self._union("busy", {main})
        backward = self._union("backward", {main}) | self._union("busy", engines)
        found = {Phase.FORWARD: self._union("modules", {main})}
        if len(backward):
            others = own.starts[backward.within(own.starts, own.ends) == 0]
            found[Phase.BACKWARD] = _bridge(backward, [others, steps["start_ns"], *self._marks])
        else:
            found[Phase.INFERENCE] = _bridge(own, [steps["start_ns"], *self._marks])
        # A thread that resumes only after a collective has ended was waiting for it.
        busy = own | backward
        after = np.unique(np.searchsorted(busy.ends, ends := np.concatenate(self._collective_ends)))
        if len(after := after[(after > 0) & (after < len(busy))]):
            ends = np.sort(ends)
            idle_from, idle_to = busy.ends[after - 1], busy.starts[after]
            last = ends[(np.searchsorted(ends, idle_to, "right") - 1).clip(0)]
            waited = (last <= idle_to) & (last - idle_from > _SHORTEST_WAIT_NS)
            found[Phase.COMMUNICATION] = Cover(idle_from[waited], last[waited])
        return tables.concatenate(
            {
                "tid": np.full(len(cover), main),
                "phase": np.full(len(cover), phase),
                "start_ns": cover.starts,
                "duration_ns": cover.ends - cover.starts,
            }
            for phase, cover in found.items()
        )


def _bridge(cover: Cover, breaks: list[Column]) -> Cover:
    """Joins neighbours, unless one of the `breaks` lies between them."""
    moments = np.sort(np.concatenate(breaks))
    broken = np.searchsorted(moments, cover.starts[1:], "right") > np.searchsorted(
        moments, cover.ends[:-1]
    )
    ends = cover.ends.copy()
    ends[:-1][~broken] = cover.starts[1:][~broken]
    return Cover(cover.starts, ends)
