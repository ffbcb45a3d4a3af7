"""Finds where steps end, from the strongest sign that the program gives."""

from __future__ import annotations

from time import monotonic_ns

from . import wire
from .budget import Budget, Reading
from .library import Library


class Steps:
    """A step is one cycle of the things that mark it: optimizers, or failing those, backward
    passes, outermost modules or data loaders.

    The cycle is learnt. When one of them comes round again, the step ended with the one before,
    and from then on that one closes steps at once.
    """

    def __init__(self, library: Library, budget: Budget) -> None:
        self._library = library
        self._budget = budget
        self.reset()

    def reset(self) -> None:
        self.source = 0
        self._index = self._recorded = 0
        self._start = self._first_start = self._marked_start = 0
        self._cycle: set[int] = set()
        self._closer: int | None = None
        self._last: tuple[int, int, Reading] = (0, 0, (0, 0, 0))

    def ignore(self) -> None:
        """For a process whose work has no steps of its own."""
        self.source = wire.BY_OPTIMIZER + 1
        self._cycle.clear()

    def mark(self, source: int, key: int, began: int) -> None:
        """The optimizer, pass, module or loader `key` has just finished what it `began`."""
        if source != self.source:
            if source < self.source:
                return
            self._adopt(source, began)
        if key in self._cycle:
            self._closer = self._last[0]
            self.close()  # Late: the next step is under way, so it cannot be planned.
        self._cycle.add(key)
        self._last = (key, monotonic_ns(), self._budget.read())
        self._marked_start = self._start
        if key == self._closer and self.close():
            self._budget.plan(self._index)

    def _adopt(self, source: int, began: int) -> None:
        # Backward passes before the first optimizer step were accumulating its gradients.
        accumulated = self.source == wire.BY_BACKWARD
        start = self._first_start if accumulated else self._marked_start or began
        was_limited = self._limited()
        self.reset()
        self.source = source
        self._start = self._first_start = start
        if source > wire.BY_MODULE:
            self._library.modules.finished = None
        if was_limited:
            self._library.pause(False)
            self._library.note(limited=None)
        self._budget.without_steps()

    def _limited(self) -> bool:
        return bool(0 < self._library.control.steps <= self._recorded)

    def close(self) -> bool:
        """Ends the open step at its last mark. Tells whether the next one is to be recorded."""
        if not self._cycle:
            return False
        self._cycle.clear()
        _, end, reading = self._last
        start, self._start = self._start, end
        self._index += 1
        control = self._library.control
        recording = control.state == wire.RECORDING and not self._limited()
        if not recording or start < control.since:
            self._budget.skip(reading)
            return recording
        flags, overhead_ns = self._budget.settle(start, end, reading)
        self._library.step(
            start, end, self._index - 1, self.source, flags, min(overhead_ns // 1000, 1 << 31)
        )
        self._recorded += 1
        if self._limited():
            self._budget.stop()
            self._library.note(limited=end)
            self._library.pause(True)
            return False
        return True
