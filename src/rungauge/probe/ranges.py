"""Ranges: through PyTorch's C++ observers, or from Python where those are not to be trusted."""

from __future__ import annotations

from . import abi, wire
from .library import Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Ranges:
    """Autograd copies every observer twice a node, which slows a deep model of tiny layers by 2%.

    So the observer rests during backward passes, until a range or a process group shows that it
    is needed there. A range opened from Python wakes it in time to be recorded.
    """

    def __init__(self, library: Library, torch: Any) -> None:
        self._library, self._torch = library, torch
        self._needed = True
        self._resting = False
        self._seen: int | None = None

    def allow_rest(self) -> None:
        opening = self._torch.ops.profiler._record_function_enter_new
        self._library.replace(opening, "_op", before=self._opening)
        self._needed = False

    def _opening(self, _: object) -> None:
        if self._resting:
            self.keep_awake()

    def keep_awake(self) -> None:
        self._needed = True
        self.backward_ended()

    def backward_starts(self) -> None:
        first, self._seen = self._seen is None, self._library.meter.ranges
        if not (self._needed or first or self._library.meter.active):
            self._resting = True
            self._library.observe_ranges(False)

    def backward_ended(self) -> None:
        self._needed |= self._seen != self._library.meter.ranges
        if self._resting:
            self._resting = False
            self._library.observe_ranges(True)

    def hook_python(self) -> None:
        library = self._library

        def enter(args: Any) -> None:
            name = str(args[0].name)
            phase = next((phase for prefix, _, phase in abi.RANGES if name.startswith(prefix)), 0)
            library.begin(id(args[0]), name.encode(errors="replace"), wire.ANNOTATION, phase)

        ranges = self._torch.autograd.profiler.record_function
        library.replace(ranges, "__enter__", before=enter)
        library.replace(ranges, "__exit__", before=lambda args: library.end(id(args[0])))
