"""The text of `python -c`. Its arguments are the worker's packed sources, and a request."""

import sys

if not sys.path[0]:
    del sys.path[0]  # The current folder's files must not stand in for libraries.

import base64
import importlib
import json
import zlib
from importlib.machinery import ModuleSpec
from types import ModuleType

SOURCES: dict[str, str] = json.loads(zlib.decompress(base64.b64decode(sys.argv[1])))


class Carried:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        holds = any(other.startswith(f"{name}.") for other in SOURCES)
        return ModuleSpec(name, self, is_package=holds) if name in SOURCES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(SOURCES[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


sys.meta_path.append(Carried())
importlib.import_module("_rungauge.benchmarking.worker.main").main(json.loads(sys.argv[2]))
