"""The C half of the probe, as Python sees it."""

from __future__ import annotations

import ctypes
import os
from ctypes import (
    c_char,
    c_char_p,
    c_int,
    c_int64,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)

from . import wire

TYPE_CHECKING = False  # Importing typing would slow down every Python that the job starts.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "librungauge.so")

OFF, OPERATORS, SHAPES = range(3)


class Torch(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("add", "remove", "name", "debug_info")),
        *((name, c_void_p) for name in ("inspect", "comms_kind", "comms_vtable")),
        *((name, c_int64) for name in ("inputs_at", "extent_at", "list_tag", "group_name_at")),
        ("dtype_names", c_char * 24 * 64),
        ("dtype_bytes", c_uint8 * 64),
    )


class Meter(ctypes.Structure):
    _fields_ = tuple(
        (name, c_int64)
        for name in (
            "count",
            "stop_at",
            "since",
            "window",
            "rest",
            "resume_at",
            "active",
            "ranges",
            "governs",
        )
    )


class Modules(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("original", "finished", "grad_enabled")),
        *((name, c_int64) for name in ("type_at", "type_name_at")),
    )


class Library:
    """Writes this process's records into `spool`, or the spool that it found when it was loaded."""

    def __init__(self, spool: str | None = None) -> None:
        native = self._native = ctypes.PyDLL(PATH)
        if spool and (error := native.rg_open(os.fsencode(spool))):
            raise OSError(error, os.strerror(error))
        self.spool = os.fsdecode((c_char * 512).in_dll(native, "rg_spool").value)
        if not self.spool:
            raise OSError("there is no spool")
        finder = ctypes.PYFUNCTYPE(c_void_p, c_char_p)
        find = finder(lambda name: ctypes.cast(ctypes.pythonapi[name.decode()], c_void_p).value)
        self._declare("bind_python", None, finder, py_object)(find, None)
        self.control = ctypes.POINTER(wire.Control).in_dll(native, "rg_control").contents
        self.torch = Torch.in_dll(native, "rg_torch")
        self.meter = Meter.in_dll(native, "rg_meter")
        self.modules = Modules.in_dll(native, "rg_modules")
        self.call_module = ctypes.cast(native.rg_call_module, c_void_p).value
        self.begin = self._declare("begin", None, c_uint64, c_char_p, c_int, c_int)
        self.end = self._declare("end", None, c_uint64)
        self.step = self._declare("step", None, c_int64, c_int64, c_uint64, c_int, c_int, c_uint32)
        self.pause = self._declare("pause", None, c_int)
        self.intern = self._declare("intern", c_uint64, c_char_p)
        self.hint = self._declare("hint", None, c_char_p, c_int)
        self.classify = self._declare("classify", None, c_char_p, c_int, c_int)
        self.observe = self._declare("observe", None)
        self.record_operators = self._declare("record_operators", None, c_int, c_int64)
        self.record_windows = self._declare("record_windows", None, c_int64)
        self.observe_ranges = self._declare("observe_ranges", None, c_int)
        self.counter = self._declare("counter", None, c_int64, c_char_p, c_uint64, c_uint32)
        self.span = self._declare("span", None, c_int64, c_int64, c_uint64, c_int, c_uint32)
        self.device = self._declare(
            "device", None, c_int64, c_int64, c_uint64, c_int, c_uint32, c_int64, c_uint64, c_uint64
        )
        # Without the GIL: CUPTI may wait for a thread that needs it.
        self.trace_cuda = ctypes.CFUNCTYPE(c_int, c_int)(("rg_trace_cuda", native))
        self.trace = self._declare("trace", None, py_object, py_object)
        self.trace_thread = self._declare("trace_thread", None, py_object)
        self.trace_monitor = self._declare("trace_monitor", py_object, c_uint64)
        self.collection_hook = self._declare("collection_hook", py_object)
        self._note = self._declare("note", None, c_char_p)
        self._wrap = self._declare(
            "wrap", py_object, py_object, c_char_p, c_char_p, c_int, py_object, py_object
        )

    def _declare(self, name: str, returns: Any, *takes: Any) -> Callable[..., Any]:
        return ctypes.PYFUNCTYPE(returns, *takes)((f"rg_{name}", self._native))

    def note(self, **facts: object) -> None:
        """Tells the recorder something about this process."""
        self._note(ascii(facts).encode())

    def replace(
        self,
        owner: Any,
        name: str,
        span: str | None = None,
        phase: int = wire.NO_PHASE,
        *,
        before: Callable[[Any], object] | None = None,
        after: Callable[[Any, Any, int], object] | None = None,
    ) -> None:
        """Puts a frameless wrapper in place of `owner.name`, a method if `owner` is a class."""
        function = getattr(owner, name)
        label = getattr(function, "__name__", name).encode()
        wrapper = self._wrap(function, label, span and span.encode(), phase, before, after)
        if isinstance(owner, type):
            bind = ctypes.PYFUNCTYPE(py_object, py_object)
            wrapper = bind(("PyInstanceMethod_New", ctypes.pythonapi))(wrapper)
        setattr(owner, name, wrapper)
