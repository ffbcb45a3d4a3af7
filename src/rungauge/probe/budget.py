"""Decides when operators are recorded."""

from __future__ import annotations

from . import wire
from .devices import Devices
from .library import OFF, OPERATORS, SHAPES, Library

# What one operator costs the machine: the probe's share and the recorder's.
OPERATOR_NS = 500
SHAPED_OPERATOR_NS = 2000

# Below this share of a step, recording cannot be told from noise, so every step may have it.
NEGLIGIBLE = 0.002
# Above it, some steps must stay clean, since only those are timed.
LARGEST_SHARE = 0.2

FIRST_WINDOW = 50_000
WINDOW = 10_000
LOADER_THRIFT = 20
FOREVER = 1 << 60

GOLDEN_RATIO = (5**0.5 - 1) / 2

Reading = tuple[int, int, int]  # Operators so far, which observer is on, and since when.


class Budget:
    """Records whole steps, as many as fit; where there are no steps, windows of operators."""

    def __init__(self, library: Library, observing: bool, devices: Devices) -> None:
        self._library, self._devices = library, devices
        self._meter = library.meter
        self._mode = library.control.ops if observing else wire.OPS_NONE
        self._budget = library.control.budget_ppm / 1e6
        self._meter.governs = observing
        self._counted = 0
        self._per_step = 0
        self._step_ns = 0.0
        self._has_shapes = False
        self._meter.rest = int(WINDOW * OPERATOR_NS / self._budget)

    def start(self, first_window: int = FIRST_WINDOW) -> None:
        self._counted = self._meter.count
        self.without_steps()
        if self._library.control.state == wire.RECORDING:
            self._switch(OPERATORS, first_window)

    def as_loader(self) -> None:
        """A rank has many workers, and they share its CPUs."""
        self._meter.rest = int(LOADER_THRIFT * WINDOW * OPERATOR_NS / self._budget)

    def without_steps(self) -> None:
        self._per_step, self._step_ns, self._has_shapes = 0, 0.0, False
        self._devices.trace(True)
        if self._mode != wire.OPS_NONE:
            self._library.record_windows(FOREVER if self._mode == wire.OPS_ALL else WINDOW)
        if self._meter.active == SHAPES:
            self._switch(OPERATORS, WINDOW)

    def stop(self) -> None:
        self._library.record_windows(0)
        self._switch(OFF, 0)
        self._devices.trace(False)

    def _switch(self, observer: int, count: int) -> None:
        if self._mode != wire.OPS_NONE:
            self._library.record_operators(
                observer, FOREVER if self._mode == wire.OPS_ALL else count
            )

    def read(self) -> Reading:
        meter = self._meter
        return meter.count, meter.active, meter.since

    def skip(self, reading: Reading) -> None:
        self._counted = reading[0]

    def settle(self, start: int, end: int, reading: Reading) -> tuple[int, int]:
        """The flags of a finished step, and the time that recording its operators cost."""
        count, observer, since = reading
        operators, self._counted = count - self._counted, count
        # Observers are switched just after the mark that ends a step.
        whole = observer != OFF and since <= start + max(200_000, (end - start) // 100)
        flags = wire.WHOLE_OPERATORS if whole else 0
        if whole and observer == SHAPES:
            flags |= wire.WITH_SHAPES
        if operators:
            self._per_step = operators if whole else max(self._per_step, operators)
        elapsed = end - start
        self._devices.step_ended(end)
        # Quick to fall and slow to rise, so that warm-up and pauses do not inflate the allowance.
        slower = 0 < self._step_ns < elapsed
        self._step_ns = min(elapsed, self._step_ns * 1.1) if slower else elapsed
        each_ns = SHAPED_OPERATOR_NS if observer == SHAPES else OPERATOR_NS
        return flags, operators * each_ns + self._devices.take_overhead_ns()

    def plan(self, index: int) -> None:
        """Switches operators on or off for the step that starts now."""
        if self._meter.window:
            self._library.record_windows(0)
        allowance = 4 * self._per_step + 4 * FIRST_WINDOW
        if not self._has_shapes:
            self._has_shapes = True
            self._switch(SHAPES, allowance)
        elif self._mode == wire.OPS_ALL or self._affordable(index):
            self._switch(OPERATORS, allowance)
        elif self._meter.active:
            self._switch(OFF, 0)
        self._devices.plan(bool(self._meter.active))

    def _affordable(self, index: int) -> bool:
        cost = (self._per_step * OPERATOR_NS + self._devices.switch_ns) / max(self._step_ns, 1)
        if cost <= min(NEGLIGIBLE, self._budget):
            return True
        # Ranks wait for each other, so they must pick the same steps without talking. This
        # sequence is even, matches no period of the job, and a smaller share is a subset.
        return index * GOLDEN_RATIO % 1 < min(self._budget / cost, LARGEST_SHARE)
