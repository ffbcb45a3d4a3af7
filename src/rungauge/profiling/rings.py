"""Reads the ring files that probes write in a spool."""

import mmap
import os
import struct
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rungauge.probe import wire

RECORD = np.dtype([(name, f"<{code}") for name, code in wire.RECORD])
Records = NDArray[Any]

_HEAD, _CLOSED, _CAPACITY, _TAIL = map(wire.HEADER.index, ("head", "closed", "capacity", "tail"))
# Of one thread. It bounds the memory of a recorder that has fallen behind.
_RECORDS_AT_ONCE = wire.LARGEST_CAPACITY


def join(pieces: list[Records]) -> Records:
    """As plain words, since NumPy copies structured arrays field by field."""
    if len(pieces) == 1:
        return pieces[0]
    return np.concatenate([piece.view(np.int64) for piece in pieces]).view(RECORD)


class Origin(NamedTuple):
    tid: int
    pid: int
    parent: int
    namespace: int
    started: int


class Ring:
    def __init__(self, path: Path, position: int, writable: bool) -> None:
        self.path, self.position = path, position
        with path.open("r+b" if writable else "rb") as file:
            header = struct.unpack(f"{len(wire.HEADER)}q", file.read(8 * len(wire.HEADER)))
            if not header[_CAPACITY]:
                raise ValueError("not ready")
            access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
            mapping = mmap.mmap(file.fileno(), 0, access=access)
        self.bytes = len(mapping)
        self.origin = Origin(*(header[wire.HEADER.index(name)] for name in Origin._fields))
        self._header = memoryview(mapping).cast("q")
        self._words = np.frombuffer(mapping, np.int64, offset=wire.HEADER_BYTES).reshape(-1, 4)

    @property
    def unread(self) -> int:
        return self._header[_HEAD] - self.position

    @property
    def closed(self) -> bool:
        return bool(self._header[_CLOSED])

    def read(self) -> Records:
        capacity, count = len(self._words), self.unread
        first = self.position % capacity
        self.position += count
        pieces = self._words[first : first + count], self._words[: max(0, first + count - capacity)]
        return np.concatenate(pieces).view(RECORD)[:, 0]

    def release(self) -> None:
        """Lets the probe overwrite what has been read."""
        self._header[_TAIL] = self.position


class Rings:
    def __init__(self, spool: Path, positions: dict[str, int], writable: bool) -> None:
        self._spool, self._writable = spool, writable
        self._positions = positions
        self.open: dict[str, Ring] = {}

    def scan(self) -> list[Ring]:
        """Opens new rings. Their names sort by age."""
        new = []
        with suppress(FileNotFoundError):
            for name in sorted(os.listdir(self._spool)):
                if name.endswith(".ring") and name not in self.open:
                    with suppress(OSError, ValueError, struct.error):  # Still being made.
                        position = self._positions.get(name, 0)
                        self.open[name] = Ring(self._spool / name, position, self._writable)
                        new.append(self.open[name])
        return new

    @property
    def filling(self) -> bool:
        """Whether some thread writes too fast to be left for a whole second."""
        return any(ring.unread > wire.LARGEST_CAPACITY // 8 for ring in self.open.values())

    def read(self) -> list[tuple[Origin, Records]]:
        """New records, each thread's in the order written."""
        taken: Counter[Origin] = Counter()
        found = []
        for _, ring in sorted(self.open.items()):
            if ring.unread and taken[ring.origin] < _RECORDS_AT_ONCE:
                found.append((ring.origin, records := ring.read()))
                taken[ring.origin] += len(records)
        return found

    def positions(self) -> dict[str, int]:
        return {name: ring.position for name, ring in self.open.items()}

    def remove(self, ring: Ring) -> None:
        del self.open[ring.path.name]
        ring.path.unlink(missing_ok=True)
