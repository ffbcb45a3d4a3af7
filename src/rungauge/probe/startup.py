"""Runs first in each Python process of the job, and waits for it to import torch."""

from __future__ import annotations

import atexit
import gc
import os
import sys

from . import wire
from .library import Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def start() -> None:
    library = Library()
    if library.control.state == wire.STOPPED:
        return
    introduce(library, forked=False)
    atexit.register(library.note, exiting=True)
    os.register_at_fork(after_in_child=lambda: introduce(library, forked=True))
    gc.callbacks.append(library.collection_hook())
    if "torch" in sys.modules:
        from . import pytorch

        pytorch.Attachment(library, sys.modules["torch"].__file__ or "").complete()
    else:
        sys.meta_path.insert(0, TorchFinder(library))
    if patterns := os.environ.get(wire.TRACE_VARIABLE):
        from . import tracing

        tracing.Tracer(library, patterns.split("\n")).start()


def introduce(library: Library, forked: bool) -> None:
    ranks = {name: os.environ[name] for name in wire.RANK_VARIABLES if name in os.environ}
    library.note(hello=ranks, forked=forked)


class TorchFinder:
    """Lets the usual finders find torch, and hooks the moments before and after it loads."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._attached = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self._attached:
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in finders if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and spec.origin and hasattr(spec.loader, "get_filename"):
            self._hook(spec.loader, spec.origin)
        return spec

    def _hook(self, loader: Any, origin: str) -> None:
        from . import pytorch

        attachment = pytorch.Attachment(self._library, origin)

        def before(_: object) -> None:
            del loader.exec_module
            attachment.prepare()

        def after(*_: object) -> None:
            self._attached = True
            attachment.complete()

        self._library.replace(loader, "exec_module", before=before, after=after)
