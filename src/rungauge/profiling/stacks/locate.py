"""Finds the Python runtime in another process, through its executable or its libpython."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from rungauge.machine import procfs
from rungauge.profiling.stacks.layouts import Unsupported

_EVALUATOR = "_PyEval_EvalFrameDefault"
_SYMBOLS = ("_PyRuntime", "PyCode_Type", "Py_Version", "Py_NewRef", "Py_Initialize", _EVALUATOR)
_FIRST_MAPPING = rb"^([0-9a-f]+)-\S+ \S+ 0+ \S+ (\d+) +(%s)(?: \(deleted\))?$"

_symbols_by_file: dict[tuple[int, int, int], dict[str, int]] = {}


class Runtime(NamedTuple):
    address: int
    code_type: int
    version_address: int | None  # 3.10 has none.
    evaluator: range  # The machine code that runs Python frames.


def _symbols(path: str) -> dict[str, int]:
    """Addresses from the start of the file's first mapping."""
    stat = os.stat(path)
    identity = (stat.st_dev, stat.st_ino, stat.st_mtime_ns)
    if identity not in _symbols_by_file:
        with open(path, "rb") as file:
            try:
                _symbols_by_file[identity] = _look_up(ELFFile(file))
            except ELFError:
                _symbols_by_file[identity] = {}
    return _symbols_by_file[identity]


def _look_up(elf: ELFFile) -> dict[str, int]:
    tables = [*elf.iter_sections("SHT_GNU_HASH"), *elf.iter_sections("SHT_HASH")]
    if not tables or elf.elfclass != 64:
        return {}
    base = min(segment["p_vaddr"] for segment in elf.iter_segments("PT_LOAD")) & -4096
    symbols = {name: tables[0].get_symbol(name) for name in _SYMBOLS}  # type: ignore[attr-defined]
    defined = {n: s for n, s in symbols.items() if s is not None and s["st_shndx"] != "SHN_UNDEF"}
    starts = {name: symbol["st_value"] - base for name, symbol in defined.items()}
    return starts | {f"{name} end": starts[name] + s["st_size"] for name, s in defined.items()}


def _candidates(pid: int) -> Iterator[tuple[int, str]]:
    """Load addresses, and paths that also work when the process is in a container."""
    maps = procfs.read(f"{pid}/maps")
    executable = os.readlink(os.fsencode(f"/proc/{pid}/exe")).removesuffix(b" (deleted)")
    if found := re.search(_FIRST_MAPPING % re.escape(executable), maps, re.MULTILINE):
        yield int(found[1], 16), f"/proc/{pid}/exe"
    lines = (line for line in maps.splitlines() if b"/libpython" in line)
    for found in filter(None, (re.match(_FIRST_MAPPING % b"/.*?", line) for line in lines)):
        yield int(found[1], 16), f"/proc/{pid}/root{os.fsdecode(found[3])}"


def find_runtime(pid: int) -> Runtime | None:
    """None if the process is not running Python, or not yet."""
    found: dict[str, int] = {}
    # The executable comes first: it may hold the live copy of a library's variables.
    for base, path in _candidates(pid):
        found = {name: base + offset for name, offset in _symbols(path).items()} | found
    if "Py_Initialize" not in found:
        return None
    if not found.keys() >= {"_PyRuntime", "PyCode_Type", "Py_NewRef"}:
        raise Unsupported("Python before 3.10 is not supported")
    evaluator = range(found.get(_EVALUATOR, 0), found.get(f"{_EVALUATOR} end", 0))
    return Runtime(found["_PyRuntime"], found["PyCode_Type"], found.get("Py_Version"), evaluator)
