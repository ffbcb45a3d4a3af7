"""A PyTorch job's accelerator: which steps are traced, and its memory at their ends."""

from __future__ import annotations

import os
from time import monotonic_ns, time_ns

from . import wire
from .library import Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KINETO_STEPS = 3
_MEMORY_EVERY_NS = 50_000_000  # A reading takes about 50 µs.


class Devices:
    def __init__(self, library: Library, torch: Any) -> None:
        self._library, self._torch = library, torch
        self._tracing = True
        self._overhead_ns = self._read_ns = 0
        self.switch_ns = 0  # What it takes to switch tracing on and off again.
        self._window = KinetoWindow(library, torch)

    def _backend(self) -> Any:
        """Never starts a device that the job has not."""
        modules = (getattr(self._torch, name, None) for name in ("cuda", "xpu"))
        return next((module for module in modules if module and module.is_initialized()), None)

    def trace(self, on: bool) -> None:
        if not on:
            self._window.close()
        if on != self._tracing:
            self._tracing, began = on, monotonic_ns()
            if self._library.trace_cuda(on):
                self._overhead_ns += (spent := monotonic_ns() - began)
                self.switch_ns = min(2 * spent, self.switch_ns or 2 * spent)

    def plan(self, detailed: bool) -> None:
        """Called as a step starts."""
        backend = self._backend()
        if backend is self._torch.cuda and not self._torch.version.hip:
            # CUPTI may call the driver as it switches, which would spoil a graph being captured.
            if not backend.is_current_stream_capturing():
                self.trace(detailed)
        elif backend is not None:
            began = monotonic_ns()
            if self._window.step(backend):
                self._overhead_ns += max(monotonic_ns() - began, 10**9)  # Never a step to time.

    def take_overhead_ns(self) -> int:
        spent, self._overhead_ns = self._overhead_ns, 0
        return spent

    def step_ended(self, end: int) -> None:
        """The peak is the job's to reset, so this is the highest since the job last did."""
        if end - self._read_ns > _MEMORY_EVERY_NS and (backend := self._backend()):
            self._read_ns, device = end, backend.current_device()
            allocated = backend.memory_stats_as_nested_dict(device).get("allocated_bytes")
            if allocated:
                self._library.counter(
                    end - 1, b"device_peak_bytes", allocated["all"]["peak"], device
                )


class KinetoWindow:
    """Where there is no CUPTI, PyTorch's own profiler sees the device for a few steps."""

    def __init__(self, library: Library, torch: Any) -> None:
        self._library, self._torch = library, torch
        self._profiler: Any = None
        self._steps = 0

    def step(self, backend: Any) -> bool:
        """Tells whether the step that starts now is disturbed."""
        self._steps += 1
        skipped = self._library.control.skipped >> wire.PROBES.index("cuda") & 1
        if self._steps == 1 and not skipped and not self._torch.autograd._profiler_enabled():
            self._open(backend)
        disturbed = self._profiler is not None
        if self._steps > KINETO_STEPS:
            self.close()
        return disturbed

    def _open(self, backend: Any) -> None:
        import atexit

        torch = self._torch
        kind = getattr(torch.profiler.ProfilerActivity, backend.__name__.split(".")[-1].upper())
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # It would write to the job's stderr.
        try:
            profiler = torch.profiler.profile(activities=[kind], acc_events=True)
            profiler.start()
        except (AssertionError, RuntimeError, TypeError) as error:
            self._library.note(runtime="kineto", gap=f"PyTorch's profiler failed: {error}")
            return
        self._profiler, self._owner = profiler.profiler, os.getpid()
        atexit.register(self.close)
        # The job's own profiler wins.
        self._library.replace(torch.autograd.profiler, "_prepare_profiler", before=self.close)

    def close(self, _: object = None) -> None:
        profiler, self._profiler = self._profiler, None
        if profiler is None or self._owner != os.getpid():
            return
        library = self._library
        try:
            profiler.__exit__(None, None, None)
        except RuntimeError as error:
            library.note(runtime="kineto", gap=f"PyTorch's profiler failed: {error}")
            return
        offset = monotonic_ns() - time_ns()
        for event in profiler.kineto_results.events():
            text, start = event.name(), event.start_ns() + offset
            span = start, start + event.duration_ns(), library.intern(text.encode(errors="replace"))
            correlation = event.correlation_id() & 0xFFFFFFFF
            if event.is_user_annotation() or not correlation:
                continue
            if event.device_type() == self._torch.autograd.DeviceType.CPU:
                library.span(*span, wire.RUNTIME, correlation)
            else:
                kind = {"Memcpy": wire.MEMCPY, "Memset": wire.MEMSET}.get(text[:6], wire.KERNEL)
                place = event.device_index(), event.device_resource_id()
                library.device(*span, kind, correlation, -1, *place)
        library.note(runtime="kineto", gap="")
