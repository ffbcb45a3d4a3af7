"""--trace: chooses the Python functions whose every call is recorded."""

from __future__ import annotations

import atexit
import ctypes
import dis
import fnmatch
import os
import re
import sys
import threading
from types import CodeType
from typing import Any

from .library import Library

_EVENTS = {"PY_START": 0, "PY_RESUME": 1, "PY_THROW": 2, "PY_RETURN": 3, "PY_YIELD": 3}
_EVENTS["PY_UNWIND"] = 4
_OWN_FOLDER = os.path.dirname(__file__)


class _Choice(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in ("name", "file", "first_instruction"))


def _qualified_name(code: CodeType) -> str:
    if sys.version_info >= (3, 11):
        return code.co_qualname
    import gc  # type: ignore[unreachable, unused-ignore]

    owners = (owner for owner in gc.get_referrers(code) if hasattr(owner, "__qualname__"))
    return next((owner.__qualname__ for owner in owners), code.co_name)


class Tracer:
    """A pattern is a glob for `name`, `Class.name`, `module.Class.name` or `file.py:name`."""

    def __init__(self, library: Library, patterns: list[str]) -> None:
        self._library = library
        self._matches = re.compile("|".join(map(fnmatch.translate, patterns))).match
        last_words = (re.split("[.:]", pattern)[-1] for pattern in patterns)
        self._may_match = re.compile("|".join(map(fnmatch.translate, last_words))).match

    def _choose(self, code: CodeType, address: int) -> None:
        if not self._may_match(code.co_name) or code.co_filename.startswith(_OWN_FOLDER):
            return
        name = _qualified_name(code)
        folders = code.co_filename.removesuffix(".py").removesuffix("/__init__").split("/")
        modules = [folders[first:] for first in range(len(folders))]
        spellings = [code.co_name, name, *(".".join([*module, name]) for module in modules)]
        spellings += [f"{'/'.join(m)}.py:{n}" for m in modules for n in (code.co_name, name)]
        if any(map(self._matches, spellings)):
            choice, intern = _Choice.from_address(address), self._library.intern
            choice.name = intern(name.encode(errors="replace"))
            choice.file = intern(code.co_filename.encode(errors="replace"))
            resumes = (i.offset for i in dis.get_instructions(code) if i.opname == "RESUME")
            choice.first_instruction = next(resumes, -1)

    def start(self) -> None:
        monitoring: Any = getattr(sys, "monitoring", None)
        self._library.trace(self._choose, monitoring and monitoring.DISABLE)
        if monitoring is None:
            self._profile()
            return
        # Debuggers, coverage tools and profilers have the lower numbers.
        tool = next((n for n in (4, 3) if monitoring.get_tool(n) is None), None)
        if tool is None:
            self._library.note(runtime="trace", gap="other tools hold sys.monitoring")
            return
        monitoring.use_tool_id(tool, "rungauge")
        events = {getattr(monitoring.events, name): code for name, code in _EVENTS.items()}
        for event, code in events.items():
            monitoring.register_callback(tool, event, self._library.trace_monitor(code))
        monitoring.set_events(tool, sum(events))
        atexit.register(monitoring.set_events, tool, 0)
        self._library.note(runtime="trace", gap="")

    def _profile(self) -> None:
        """Before Python 3.12 there is one profiler a thread, and it sees every call."""

        def in_new_thread(*_: object) -> None:
            self._library.trace_thread(in_new_thread)

        def stop() -> None:
            if sys.getprofile() is in_new_thread:
                sys.setprofile(None)
            else:
                self._library.note(runtime="trace", gap="the job set a profiler of its own")

        threading.setprofile(in_new_thread)
        atexit.register(stop)
        self._library.note(runtime="trace", gap="")
        in_new_thread()
