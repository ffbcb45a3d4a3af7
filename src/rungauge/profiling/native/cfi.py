"""Call frame information: how to get from a frame to its caller's, by `.eh_frame`.

The format is DWARF's (section 6.4), with the pointer encodings of the Linux Standard Base.
"""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from rungauge.profiling.native.binary import Binary

FRAME_ADDRESS = -1  # As a base register: the canonical frame address.


class Rule(NamedTuple):
    """The frame address is `register + offset`, or the word there if `indirect`."""

    register: int
    offset: int
    indirect: bool
    saved: tuple[tuple[int, int, int], ...]  # A register is in the word at a base plus an offset.
    outermost: bool = False
    interrupted: bool = False  # By a signal, so the caller's address is not a return address.
    function: int = 0


class _Common(NamedTuple):
    code_factor: int
    data_factor: int
    return_register: int
    encoding: int
    augmented: bool
    signal: bool
    program: bytes


_FIXED = {0: "<Q", 2: "<H", 3: "<I", 4: "<Q", 10: "<h", 11: "<i", 12: "<q"}
_RELATIVE = 0x10
_USUAL_HEADER = b"\x01\x1b\x03\x3b"
_BASE_REGISTER, _DEREFERENCE = 0x70, 0x06
_UNDEFINED = (FRAME_ADDRESS, None)

Place = tuple[int, int | None]


class _Reader:
    def __init__(self, data: bytes, address: int = 0, at: int = 0) -> None:
        self.data, self.address, self.at = data, address, at

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def take(self, count: int) -> bytes:
        self.at += count
        return self.data[self.at - count : self.at]

    def number(self, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.byte()
            value |= (byte & 127) << shift
            shift += 7
            if byte < 128:
                return value - (1 << shift) if signed and byte & 64 else value

    def pointer(self, encoding: int) -> int:
        base = self.address + self.at if encoding & 0x70 == _RELATIVE else 0
        if (layout := _FIXED.get(encoding & 15)) is None:
            return base + self.number(signed=encoding & 8 != 0)
        return base + int(struct.unpack(layout, self.take(struct.calcsize(layout)))[0])


def _expression(code: bytes) -> tuple[int, int, bytes]:
    """Compilers write only a register plus an offset, and then what the third value holds."""
    reader = _Reader(code)
    register = reader.byte() - _BASE_REGISTER
    if not 0 <= register < 32:
        raise ValueError("an expression of another form")
    return register, reader.number(signed=True), code[reader.at :]


def _run(common: _Common, program: bytes, start: int, address: int) -> Rule:
    register, offset, indirect, location = 0, 0, False, start
    saved: dict[int, Place] = {}
    initial: dict[int, Place] = {}
    remembered = []
    for code in (common.program, program):
        reader = _Reader(code)
        number = reader.number
        while reader.at < len(code) and location <= address:
            operation = reader.byte()
            kind, operand = operation >> 6, operation & 63
            if kind == 1:
                location += operand * common.code_factor
            elif kind == 2 or operation in (0x05, 0x11):
                target = operand if kind else number()
                saved[target] = FRAME_ADDRESS, number(operation == 0x11) * common.data_factor
            elif kind == 3 or operation == 0x06:
                target = operand if kind else number()
                saved.pop(target, None)
                saved |= {target: initial[target]} if target in initial else {}
            elif operation in (0x0E, 0x13):
                offset = number(True) * common.data_factor if operation == 0x13 else number()
            elif operation in (0x02, 0x03, 0x04):
                advance = int.from_bytes(reader.take(1 << operation - 2), "little")
                location += advance * common.code_factor
            elif operation == 0x0A:
                remembered.append((register, offset, indirect, dict(saved)))
            elif operation == 0x0B:
                register, offset, indirect, saved = remembered.pop()
            elif operation in (0x0C, 0x12):
                register, indirect = number(), False
                offset = number(True) * common.data_factor if operation == 0x12 else number()
            elif operation == 0x0D:
                register, indirect = number(), False
            elif operation == 0x07:
                saved[number()] = _UNDEFINED
            elif operation in (0x08, 0x09, 0x14, 0x15, 0x16):  # Not on the stack.
                saved.pop(number(), None)
                if operation != 0x08:
                    length = number()
                    reader.take(length if operation == 0x16 else 0)
            elif operation == 0x0F:
                register, offset, rest = _expression(reader.take(number()))
                indirect = rest[:1] == bytes([_DEREFERENCE])
                if indirect and rest[1:]:
                    raise ValueError("an expression of another form")
                if rest and not indirect and address & 15 >= 11:
                    offset += 8  # An x86-64 PLT entry, after its push.
            elif operation == 0x10:
                target, expression = number(), reader.take(number())
                saved.pop(target, None)
                with suppress(ValueError):
                    saved[target] = _expression(expression)[:2]
            elif operation == 0x2E:
                number()
            elif operation not in (0x00, 0x2D):
                raise ValueError(f"operation {operation}")
        initial = dict(saved)
    outermost = saved.get(common.return_register) == _UNDEFINED
    places = tuple((r, base, at) for r, (base, at) in saved.items() if at is not None and r < 33)
    return Rule(register, offset, indirect, places, outermost, common.signal, start)


class Frames:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._common: dict[int, _Common] = {}

    def _entry(self, address: int) -> _Reader:
        """Placed after the entry's length."""
        data = self._binary.read_at(address, 256)
        size = 4 + int.from_bytes(data[:4], "little")
        data = self._binary.read_at(address, size) if size > len(data) else data[:size]
        return _Reader(data, address, 4)

    def _common_at(self, address: int) -> _Common:
        if address not in self._common:
            reader = self._entry(address)
            version = reader.take(5)[4]
            augmentation = reader.take(reader.data.index(0, reader.at) + 1 - reader.at)[:-1]
            factors = reader.number(), reader.number(signed=True)
            returns = reader.byte() if version == 1 else reader.number()
            augmented, encoding = augmentation[:1] == b"z", 0
            extra = _Reader(reader.take(reader.number() if augmented else 0))
            for letter in augmentation.decode():
                if letter == "R":
                    encoding = extra.byte()
                elif letter == "P":
                    extra.pointer(extra.byte())
                elif letter == "L":
                    extra.byte()
            signal, program = b"S" in augmentation, reader.data[reader.at :]
            self._common[address] = _Common(*factors, returns, encoding, augmented, signal, program)
        return self._common[address]

    def _function(self, reader: _Reader) -> tuple[_Common, int, int]:
        """What an entry shares with others, and the start and size of its function."""
        common = self._common_at(reader.address + 4 - reader.pointer(3))
        return common, reader.pointer(common.encoding), reader.pointer(common.encoding & 15)

    @cached_property
    def _index(self) -> tuple[int, Sequence[int], Sequence[int]]:
        """A base, and from it the sorted starts of functions and the places of their entries."""
        sections, header = self._binary.sections, self._binary.content(".eh_frame_hdr")
        if header.startswith(_USUAL_HEADER):
            count = int.from_bytes(header[8:12], "little")
            table = memoryview(header)[12 : 12 + 8 * count].cast("i")
            return sections[".eh_frame_hdr"].address, table[::2], table[1::2]
        # A static executable may have no table.
        found, data, at = [], self._binary.content(".eh_frame"), 0
        while size := int.from_bytes(data[at : at + 4], "little"):
            reader = _Reader(data[at : at + 4 + size], sections[".eh_frame"].address + at, 4)
            if any(reader.data[4:8]):
                found.append((self._function(reader)[1], reader.address))
            at += 4 + size
        found.sort()
        return 0, [start for start, _ in found], [entry for _, entry in found]

    def rule_at(self, address: int) -> Rule | None:
        with suppress(IndexError, ValueError, TypeError, struct.error):  # Damaged, or too strange.
            base, starts, entries = self._index
            if index := bisect_right(starts, address - base):
                reader = self._entry(base + entries[index - 1])
                common, start, size = self._function(reader)
                if start <= address < start + size:
                    reader.take(reader.number() if common.augmented else 0)
                    return _run(common, reader.data[reader.at :], start, address)
        return None
