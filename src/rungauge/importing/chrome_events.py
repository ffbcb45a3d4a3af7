"""The fields of Chrome's trace events that are read, Kineto's arguments among them."""

import re
from array import array
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from msgspec import Raw, Struct, field

from rungauge.importing import json_stream, pytorch
from rungauge.importing.trace import Label
from rungauge.run.records import Kind
from rungauge.run.tables import NULL, Column

_NOTHING = Raw(b"null")
_EXACT_BELOW = 2**43  # Microseconds. Above this a float cannot hold nanoseconds.
_LATEST = 2**62 // 1000

_KINDS: dict[str, Kind | None] = {
    **{kind.name.lower(): kind for kind in Kind},
    **dict.fromkeys(("cpu_op", "operator", "hpu_op"), Kind.OP),
    **dict.fromkeys(("mtia_ccp_events", "collective_comm"), Kind.KERNEL),
    "gpu_memcpy": Kind.MEMCPY,
    "gpu_memset": Kind.MEMSET,
    # These repeat what other events say, or are the profiler's own.
    **dict.fromkeys(("gpu_user_annotation", "cuda_sync", "cuda_event", "overhead"), None),
    "cuda_profiler_range": None,
}
_PROFILERS_OWN = ("PyTorch Profiler (", "Iteration Start: ", "Record Window End", "[memory]")
_COUNT = re.compile(r"([0-9]{1,18})(\.0)?")
_VIZTRACER = re.compile(r"(.*) \((.*):(\d+)\)")
PYTORCH_CATEGORIES = frozenset(("cpu_op", "Operator", "user_annotation", "kernel", "Kernel"))


class Arguments(Struct, frozen=True, gc=False):
    """Other programs use these keys too, for values of any type."""

    correlation: Any = NULL
    device: Any = NULL
    stream: Any = NULL
    bytes: Any = NULL
    peer: Any = NULL
    name: Any = None
    dimensions: Raw = field(name="Input Dims", default=_NOTHING)
    types: Raw = field(name="Input type", default=_NOTHING)
    stack: Any = field(name="Call stack", default=None)
    elements: Any = field(name="In msg nelems", default=None)
    dtype: Any = None
    group: Any = field(name="Process Group Name", default=None)
    allocated: Any = field(name="Total Allocated", default=None)
    allocated_on: Any = field(name="Device Id", default=NULL)


NO_ARGUMENTS = Arguments()


class Event(Struct, gc=False):
    ph: str = ""
    cat: str | None = ""
    name: str | int | None = ""
    pid: int | str | None = 0
    tid: int | str | None = 0
    ts: int | float | None = 0
    dur: float | None = None
    id: Any = None
    id2: Any = None
    args: Arguments | None = None


class _Reading(Struct, gc=False):
    """The same event, for when all its arguments count."""

    args: dict[str, Any] | None = None


class _Time(Struct, gc=False):
    ts: Decimal | None = None


def label(category: str, name: str) -> Label:
    category = category.lower()
    if category == "python_function":
        return pytorch.function_label(name)
    if category == "fee" and (found := _VIZTRACER.fullmatch(name)):
        return pytorch.function_label(f"{found[2]}({found[3]}): {found[1]}")
    kind = _KINDS.get(category, Kind.ANNOTATION)
    if kind is None or name.startswith(_PROFILERS_OWN):
        return Label(name, None)
    if kind == Kind.STEP and (found := re.fullmatch(r"step (\d+)", name)):  # From our own export.
        name = pytorch.PROFILER_STEP + found[1]
    if category.endswith(("_runtime", "_driver")):
        return Label(name, Kind.RUNTIME)
    if kind in (Kind.OP, Kind.ANNOTATION, Kind.MPI, Kind.STEP):
        return pytorch.host_label(name, kind)
    return Label(name, kind)


def integers(values: Sequence[Any]) -> Column:
    """NULL for whatever is not a count."""
    try:
        return np.frombuffer(array("q", values), np.int64).clip(NULL)
    except (TypeError, OverflowError):
        found = (_COUNT.fullmatch(str(value)) for value in values)
        return integers([int(count[1]) if count else NULL for count in found])


def _nanoseconds(microseconds: np.ndarray) -> Column:
    if not (abs(microseconds) < _LATEST).all():
        raise ValueError(f"a time is out of range ({abs(microseconds).max():g} µs)")
    whole = np.floor(microseconds)
    found: Column = whole.astype(np.int64) * 1000 + ((microseconds - whole) * 1000).round().astype(
        np.int64
    )
    return found


def starts(events: list[Event], piece: list[Event], text: bytes) -> Column:
    """Of some events of a `piece`, whose JSON is `text`."""
    given = [event.ts or 0 for event in events]
    found = _nanoseconds(np.array(given, float))
    if found.max(initial=0) > _EXACT_BELOW * 1000 and float in set(map(type, given)):
        exact = dict(zip(map(id, piece), json_stream.decode(text, list[_Time]), strict=True))
        found = np.array([int((exact[id(event)].ts or 0) * 1000) for event in events], np.int64)
    return found


def durations(events: list[Event]) -> Column:
    given = np.array([event.dur for event in events], float)
    return np.where(given >= 0, _nanoseconds(np.where(given >= 0, given, 0)), NULL)


def readings(events: list[Event], piece: list[Event], text: bytes) -> list[dict[str, float]]:
    """The numbers among their arguments."""
    given = dict(zip(map(id, piece), json_stream.decode(text, list[_Reading]), strict=True))
    found = (given[id(event)].args or {} for event in events)
    return [{k: v for k, v in own.items() if type(v) in (int, float)} for own in found]
