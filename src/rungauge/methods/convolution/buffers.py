"""Memory for spectra, reused from call to call: fresh pages cost as much as the transforms."""

import threading
import weakref
from collections import deque

import numpy as np

from rungauge.methods.compiler import Array

_ALIGNMENT = 64
_lock = threading.Lock()
_idle: list[Array] = []
_returned: deque[Array] = deque()  # A collection can return memory while the lock is held.


def lease(floats: int) -> Array:
    """Uninitialised, and reused once this array and every view of it are gone."""
    needed = 4 * floats + _ALIGNMENT
    with _lock:
        while _returned:
            _idle.append(_returned.pop())
        _idle.sort(key=len)
        fitting = next((i for i, own in enumerate(_idle) if len(own) >= needed), None)
        if fitting is not None and len(_idle[fitting]) <= 4 * needed:
            memory = _idle.pop(fitting)
        else:
            # Giving up an outgrown buffer for each new one bounds what changing shapes leave idle.
            if _idle and fitting != 0:
                del _idle[(fitting or 0) - 1]
            memory = np.empty(needed, np.uint8)
    # Through a memoryview, so that views of the result refer to it and not to `memory`.
    leased = np.frombuffer(memory.data, np.float32, floats, -memory.ctypes.data % _ALIGNMENT)
    weakref.finalize(leased, _returned.append, memory)
    return leased


def release_memory() -> None:
    """Frees the buffers that tiled convolutions keep between calls."""
    with _lock:
        _idle.clear()
        _returned.clear()
