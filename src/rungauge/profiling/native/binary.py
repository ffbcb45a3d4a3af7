"""An ELF file that a process has mapped: its segments, sections and symbols."""

import os
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO, NamedTuple

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

_SYMBOL = np.dtype(
    [
        ("name", "<u4"),
        ("info", "u1"),
        ("other", "u1"),
        ("section", "<u2"),
        ("at", "<u8"),
        ("size", "<u8"),
    ]
)
_FUNCTION, _INDIRECT_FUNCTION = 2, 10


class Section(NamedTuple):
    address: int
    offset: int
    size: int


class Binary:
    """Read with pread, never mapped: a file that is rebuilt meanwhile must not crash us.

    Addresses are the file's own. One that cannot be read has no sections and no symbols.
    """

    def __init__(self, path: str, file: BinaryIO | None) -> None:
        self.path, self.file = path, file

    @cached_property
    def _layout(self) -> tuple[list[Section], dict[str, Section]]:
        segments: list[Section] = []
        sections: dict[str, Section] = {}
        with suppress(ELFError, OSError, ValueError, AssertionError):
            if self.file and (elf := ELFFile(self.file)).elfclass == 64:
                for index in range(elf.num_segments()):
                    header = elf._get_segment_header(index)
                    found = Section(header["p_vaddr"], header["p_offset"], header["p_filesz"])
                    if header["p_type"] == "PT_LOAD":
                        segments.append(found)
                    elif header["p_type"] == "PT_GNU_EH_FRAME":
                        sections[".eh_frame_hdr"] = found
                for header in map(elf._get_section_header, range(elf.num_sections())):
                    if header["sh_type"] != "SHT_NOBITS":
                        found = Section(header["sh_addr"], header["sh_offset"], header["sh_size"])
                        sections[elf._get_section_name(header)] = found
        return segments, sections

    @property
    def sections(self) -> dict[str, Section]:
        return self._layout[1]

    def address_of(self, offset: int) -> int:
        for segment in self._layout[0]:
            if 0 <= offset - segment.offset < segment.size:
                return offset - segment.offset + segment.address
        return offset

    def read(self, offset: int, size: int) -> bytes:
        with suppress(OSError, OverflowError, MemoryError):
            if self.file and size < 1 << 30:
                return os.pread(self.file.fileno(), size, offset)
        return b""

    def read_at(self, address: int, size: int) -> bytes:
        for segment in self._layout[0]:
            if 0 <= address - segment.address < segment.size:
                return self.read(address - segment.address + segment.offset, size)
        return b""

    def content(self, section: str) -> bytes:
        return self.read(*self.sections[section][1:]) if section in self.sections else b""

    @cached_property
    def _symbols(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Functions by address: starts, sizes, and where their names are."""
        table, names = (
            (".symtab", ".strtab") if ".symtab" in self.sections else (".dynsym", ".dynstr")
        )
        content = self.content(table) if names in self.sections else b""
        symbols = np.frombuffer(content, _SYMBOL, len(content) // _SYMBOL.itemsize)
        kinds = symbols["info"] & 15
        wanted = ((kinds == _FUNCTION) | (kinds == _INDIRECT_FUNCTION)) & (symbols["section"] != 0)
        rows = np.flatnonzero(wanted)
        rows = rows[np.argsort(symbols["at"][rows])]
        starts, sizes, places = (
            symbols[name][rows].astype(np.int64) for name in ("at", "size", "name")
        )
        return starts, sizes, places, self.sections[names].offset if content else 0

    def symbol_at(self, address: int) -> str | None:
        starts, sizes, places, strings = self._symbols
        last = int(starts.searchsorted(address, "right")) - 1
        if last < 0:
            return None
        first = int(starts.searchsorted(starts[last]))
        # Hand-written code may state no size.
        if address - starts[last] >= (sizes[first : last + 1].max() or 64):
            return None
        names = (self.read(strings + int(place), 4096) for place in places[first : last + 1][:8])
        aliases = (name.partition(b"\0")[0].partition(b"@")[0] for name in names)
        best = min(aliases, key=lambda name: (len(name) - len(name.lstrip(b"_")), len(name), name))
        return best.decode(errors="replace")

    def close(self) -> None:
        if self.file:
            self.file.close()
