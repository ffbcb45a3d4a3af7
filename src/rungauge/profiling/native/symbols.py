"""From an address in a file to a function's name, source file and line."""

import os
import re
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import pycxxfilt

from rungauge.profiling.native.binary import Binary
from rungauge.profiling.native.cfi import Frames

# Beyond this, converting debug information would take many seconds.
_LARGEST_DEBUG_INFO = 100 << 20
_CLONE = re.compile(r"(\.(cold|isra|part|constprop|lto_priv|llvm|localalias|__uniq)(\.\d+)?)+$")
_OUTLINED = re.compile(r"(\._omp_fn\.\d+|\.omp_outlined\S*)$")
_TOKEN = re.compile(
    r"\(anonymous namespace\)|operator(?: ?\(\)|\[\]| \w+|[^\w\s(]+)|->|[ ()<>{}\[\]]"
)
_X86_CALL = 0xE8


class Location(NamedTuple):
    name: str
    file: str  # The source, or else the binary.
    line: int | None


@lru_cache(maxsize=1 << 16)
def demangle(symbol: str) -> str:
    """The qualified name, without parameters or the marks of a compiler's copies."""
    symbol = _CLONE.sub("", symbol)
    if not symbol.startswith(("_Z", "_R")):
        return re.sub(r"^__(\w+?)_MOD_", r"\1::", symbol)  # A Fortran module's.
    bare = _OUTLINED.sub("", symbol)
    with suppress(ValueError):
        return _qualified_name(pycxxfilt.demangle(bare) or bare) + symbol[len(bare) :]
    return symbol


def _qualified_name(signature: str) -> str:
    """What lies between a return type and the last list of parameters."""
    depth, start, end = 0, 0, len(signature)
    for token in _TOKEN.finditer(signature):
        text = token[0]
        if not depth and text == " " and end == len(signature):
            start = token.end()
        elif not depth and text == "(":
            end = token.start()
        depth += (text in "(<{[") - (text in ")>}]")
    return signature[start:end]


class Symbols:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.frames = Frames(binary)

    @cached_property
    def _debug(self) -> Binary:
        """The file itself, or its separate debug file."""
        if ".debug_info" in self.binary.sections:
            return self.binary
        build = self.binary.content(".note.gnu.build-id")[16:].hex()
        link = os.fsdecode(self.binary.content(".gnu_debuglink").partition(b"\0")[0])
        folder = os.path.dirname(self.binary.path)
        beside = [f"{folder}/{link}", f"{folder}/.debug/{link}"] if link and build else []
        for path in filter(
            os.path.isfile, [f"/usr/lib/debug/.build-id/{build[:2]}/{build[2:]}.debug", *beside]
        ):
            with suppress(OSError):
                found = Binary(path, open(path, "rb"))  # noqa: SIM115
                if found.content(".note.gnu.build-id")[16:].hex() == build:
                    return found
                found.close()
        return self.binary

    @cached_property
    def _lines(self) -> tuple[Any, int] | None:
        """A table, and the address from which it counts."""
        debug = self._debug
        section = debug.sections.get(".debug_info")
        if not debug.file or not section or section.size > _LARGEST_DEBUG_INFO:
            return None
        from symbolic.debuginfo import Archive
        from symbolic.exceptions import SymbolicError

        with suppress(SymbolicError, StopIteration):
            content = debug.read(0, os.fstat(debug.file.fileno()).st_size)
            archive = Archive.from_bytes(content)
            return next(archive.iter_objects()).make_symcache(), self.binary.address_of(0)
        return None

    def _inlined(self, address: int) -> list[Any]:
        """The functions at the address, the innermost first."""
        return self._lines[0].lookup(address - self._lines[1]) if self._lines else []

    def _symbol(self, address: int) -> str | None:
        return self._debug.symbol_at(address) or self.binary.symbol_at(address)

    def locate(self, address: int) -> Location:
        """Inlined code counts for the function that it is in, at the line of its call."""
        path = self.binary.path
        if symbol := self._symbol(address):
            name = demangle(symbol)
        elif rule := self.frames.rule_at(address):
            name = f"{os.path.basename(path)}+{rule.function:#x}"
        else:
            name = os.path.basename(path)
        if (inlined := self._inlined(address)) and inlined[-1].line and inlined[-1].full_path:
            return Location(name, inlined[-1].full_path, inlined[-1].line)
        return Location(name, path, None)

    def region_function(self, address: int) -> str:
        """The source function of an OpenMP region, by its body or the call that starts it."""
        name = self.locate(address).name
        if _OUTLINED.search(name):
            return _OUTLINED.sub("", name)
        call = self.binary.read_at(address - 4, 5)
        if len(call) == 5 and call[0] == _X86_CALL:
            # If that is no call of the runtime, it calls a function that ends by jumping there.
            target = address + 1 + int.from_bytes(call[1:], "little", signed=True)
            if (symbol := self._symbol(target)) and not symbol.startswith("__kmpc"):
                return demangle(symbol)
        return demangle(inlined[0].symbol) if (inlined := self._inlined(address)) else name

    def close(self) -> None:
        self.binary.close()
        if debug := vars(self).get("_debug"):
            debug.close()
