"""Times outermost `torch.nn.Module` calls.

It takes each class's call slot. A replaced `__call__` or a forward hook would be traced by
torch.compile, pickled with the model and paid for by every layer; the slot is none of these.
"""

from __future__ import annotations

import ctypes
from ctypes import c_void_p

from . import abi, wire
from .library import Library
from .steps import Steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TP_CALL = 50  # Py_tp_call in typeslots.h

# The object header ends with the type. A type goes on with ob_size, tp_name and, later, tp_call.
WORD = ctypes.sizeof(c_void_p)
TYPE_AT = object.__basicsize__ - WORD
TYPE_NAME_AT = object.__basicsize__ + WORD
CALL_AT = TYPE_NAME_AT + 13 * WORD


class Modules:
    def __init__(self, library: Library, steps: Steps, base: Any) -> None:
        self._library = library
        self._base = base
        self._base_slot = c_void_p.from_address(id(base) + CALL_AT)
        self._original: int | None = None
        self._finished = lambda key, began: steps.mark(wire.BY_MODULE, key, began)

    def hook(self) -> None:
        base, shared = self._base, self._library.modules
        get_slot = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_int)
        original = get_slot(("PyType_GetSlot", ctypes.pythonapi))(base, TP_CALL)
        own_type = c_void_p.from_address(id(base) + TYPE_AT).value
        if self._base_slot.value != original or own_type != id(type(base)):
            raise LookupError("this Python lays out its types differently")
        shared.original = self._original = original
        shared.grad_enabled = abi.address(abi.GRAD_ENABLED)
        shared.type_at, shared.type_name_at = TYPE_AT, TYPE_NAME_AT

        def __init_subclass__(kind: Any, /, **options: Any) -> None:
            super(base, kind).__init_subclass__(**options)
            self._claim(kind)

        base.__init_subclass__ = classmethod(__init_subclass__)
        self.mark_steps()
        self.reclaim()

    def mark_steps(self) -> None:
        self._library.modules.finished = id(self._finished)

    def reclaim(self) -> None:
        """Tracers replace `Module.__call__` for a while, which resets the slot of every class."""
        if self._base_slot.value == self._original:
            pending = [self._base]
            while pending:
                self._claim(kind := pending.pop())
                pending += type.__subclasses__(kind)

    def _claim(self, kind: type) -> None:
        slot = c_void_p.from_address(id(kind) + CALL_AT)
        if slot.value == self._original:
            slot.value = self._library.call_module
