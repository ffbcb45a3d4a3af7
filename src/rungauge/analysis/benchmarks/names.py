"""Short names for cases, which say only what tells one from another."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from rungauge import units
from rungauge.run.benchmark import Case

_AXES = [axis for axis in Case.__struct_fields__ if axis not in ("workload", "mode")]
_COUNTED = {"threads": "thread", "devices": "device", "nodes": "node", "tenants": "tenant"}

Varied = dict[str, set[str]]


def setting(case: Case, axis: str) -> str:
    value = getattr(case, axis)
    if axis == "compiled":
        return "compiled" if value else "eager"
    if value is None:
        return ""
    if axis in _COUNTED:
        return units.counted(value, _COUNTED[axis])
    if axis == "size_bytes":
        return units.format_size(value)
    return f"batch {value}" if axis == "batch" else str(value)


def varied(cases: Sequence[Case]) -> Varied:
    """The axes on which each workload's cases differ."""
    values: dict[tuple[str, str], set[object]] = defaultdict(set)
    for case in cases:
        for axis in _AXES:
            values[case.workload, axis].add(getattr(case, axis))
    found: Varied = defaultdict(set)
    for (workload, axis), seen in values.items():
        if len(seen) > 1 or (axis == "precision" and workload == "matmul"):
            found[workload].add(axis)
    return found


def name(case: Case, among: Varied, without: Collection[str] = ()) -> str:
    head = case.workload + f" {case.mode}" * (case.mode in ("train", "infer"))
    shown = (axis for axis in _AXES if axis in among[case.workload] and axis not in without)
    return ", ".join(filter(None, [head, *(setting(case, axis) for axis in shown)]))
