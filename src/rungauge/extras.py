"""Libraries that only some commands need."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_int, c_uint64, c_void_p
from typing import Any

from rungauge.errors import RungaugeError


def load(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise RungaugeError(f"{purpose} needs one more package: pip install {module}") from None


@contextmanager
def quiet_otf2() -> Iterator[None]:
    """The C library prints each level of an error that it then also returns."""
    register = load("_otf2.Config", "OTF2").conf.lib.OTF2_Error_RegisterCallback
    register.argtypes, register.restype = (c_void_p, c_void_p), c_void_p
    # Its arguments are user data, a file, a line, a function and the code to return.
    silent = CFUNCTYPE(c_int, c_void_p, c_void_p, c_uint64, c_void_p, c_int)(
        lambda *given: given[4]
    )
    previous = register(silent, None)
    try:
        yield
    finally:
        register(previous, None)
