"""Which file is mapped where in a process."""

import os
import re
from bisect import bisect_right
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from rungauge.machine import procfs
from rungauge.profiling.native.binary import Binary
from rungauge.profiling.native.cfi import Rule
from rungauge.profiling.native.symbols import Symbols

GENERATED = "(generated code)"
_MAPPING = re.compile(rb"^(\w+)-(\w+) ..x. (\w+) \S+ (\d+) *(.*)$", re.MULTILINE)

Place = tuple[Symbols, int]  # A file, and an address of its own.


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    inode: int
    path: str


def current_mappings(pid: int | str) -> list[Mapping]:
    """Those that hold code."""
    return [
        Mapping(int(start, 16), int(end, 16), int(offset, 16), int(inode), os.fsdecode(path))
        for start, end, offset, inode, path in _MAPPING.findall(procfs.read(f"{pid}/maps"))
    ]


def _open_vdso() -> BinaryIO:
    """Ours is the same as the job's."""
    [own] = [mapping for mapping in current_mappings("self") if mapping.path == "[vdso]"]
    copy = open(os.memfd_create("vdso"), "w+b", buffering=0)  # noqa: SIM115
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        copy.write(os.pread(memory.fileno(), own.end - own.start, own.start))
    return copy


class Files:
    """Each is opened as soon as it is mapped, while its container still exists, and read later."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], Symbols] = {}
        self._rules: dict[Place, Rule | None] = {}

    def get(self, pid: int, path: str, inode: int) -> Symbols:
        path = path.removesuffix(" (deleted)")
        if not path.startswith(("/", "[vdso]")) or path.startswith("//"):
            path = GENERATED
        if (path, inode) not in self._known:
            self._known[path, inode] = Symbols(Binary(path, self._open(pid, path, inode)))
        return self._known[path, inode]

    def named(self, pid: int, path: str) -> Symbols:
        """By its path alone. If its container has ended, it may have been opened before."""
        with suppress(OSError):
            return self.get(pid, path, os.stat(f"/proc/{pid}/root{path}").st_ino)
        opened = [s for (p, _), s in list(self._known.items()) if p == path and s.binary.file]
        return opened[-1] if opened else self.get(pid, path, 0)

    @staticmethod
    def _open(pid: int, path: str, inode: int) -> BinaryIO | None:
        with suppress(OSError, ValueError):
            if path == "[vdso]":
                return _open_vdso()
        for candidate in (f"/proc/{pid}/root{path}", path) if path.startswith("/") else ():
            with suppress(OSError):
                # Once the process is gone, the same path here may be another file.
                ours = candidate != path or inode in (0, os.stat(path).st_ino)
                if ours and os.path.isfile(candidate):
                    return open(candidate, "rb")
        return None

    def rule_at(self, place: Place) -> Rule | None:
        if place not in self._rules:
            self._rules[place] = place[0].frames.rule_at(place[1])
        return self._rules[place]

    def close(self) -> None:
        for symbols in self._known.values():
            symbols.close()


class Space:
    def __init__(self, files: Files, parent: "Space | None" = None) -> None:
        self._files = files
        self._starts: list[int] = parent._starts[:] if parent else []
        self._mapped: list[tuple[Mapping, Symbols]] = parent._mapped[:] if parent else []
        self.steps: dict[int, tuple[Place, Rule | None]] = {}

    def add(self, pid: int, mapping: Mapping) -> None:
        """Unmapping is not reported, so a new mapping replaces those that start inside it."""
        first = bisect_right(self._starts, mapping.start - 1)
        last = bisect_right(self._starts, mapping.end - 1)
        if first < last:
            self.steps.clear()
        self._starts[first:last] = [mapping.start]
        self._mapped[first:last] = [
            (mapping, self._files.get(pid, mapping.path, mapping.inode or 1))
        ]

    def place(self, address: int) -> Place | None:
        if index := bisect_right(self._starts, address):
            mapping, symbols = self._mapped[index - 1]
            if address < mapping.end:
                offset = address - mapping.start + mapping.offset
                return symbols, symbols.binary.address_of(offset) if symbols.binary.file else 0
        return None

    def step(self, address: int) -> tuple[Place, Rule | None] | None:
        """Where the address is, and how to leave its frame. It is then in `steps`."""
        if place := self.place(address):
            self.steps[address] = place, self._files.rule_at(place)
        return self.steps.get(address)
