"""Protocol Buffers' wire format: one message at a time, or a column of them at once."""

from typing import NamedTuple

import numpy as np

_VARINT, _FIXED, _SIZED = 0, 1, 2


def varint(value: int) -> bytes:
    found = bytearray()
    while value > 127:
        found.append(value & 127 | 128)
        value >>= 7
    return bytes([*found, value])


def field(number: int, *values: int | str | bytes) -> bytes:
    """A number, a text, or a message made of several fields."""
    if values and isinstance(values[0], int):
        return varint(number << 3 | _VARINT) + varint(values[0])
    body = b"".join(v.encode() if isinstance(v, str) else bytes(v) for v in values)
    return varint(number << 3 | _SIZED) + varint(len(body)) + body


class Rows(NamedTuple):
    """A message is those bytes of its row that are `kept`."""

    letters: np.ndarray
    kept: np.ndarray

    def where(self, present: np.ndarray) -> "Rows":
        return Rows(self.letters, self.kept & present[:, None])

    def __bytes__(self) -> bytes:
        return bytes(self.letters[self.kept])


def _whole(letters: np.ndarray) -> Rows:
    return Rows(letters, np.ones(letters.shape, bool))


def _varints(values: np.ndarray) -> Rows:
    values = values.clip(0)
    shifted = values[:, None] >> np.arange(0, max(int(values.max(initial=0)).bit_length(), 1), 7)
    kept = shifted > 0
    kept[:, 0] = True
    return Rows((shifted & 127 | (shifted > 127) << 7).astype(np.uint8), kept)


def _tagged(number: int, wire_type: int, *parts: Rows) -> Rows:
    tag = np.frombuffer(varint(number << 3 | wire_type), np.uint8)
    joined = _whole(np.tile(tag, (len(parts[0].kept), 1))), *parts
    return Rows(*map(np.hstack, zip(*joined, strict=True)))


def numbers(number: int, values: np.ndarray) -> Rows:
    """Left out where the value is negative."""
    return _tagged(number, _VARINT, _varints(values)).where(values >= 0)


def fixed(number: int, values: np.ndarray) -> Rows:
    """For values of eight bytes."""
    letters = values.astype(values.dtype.newbyteorder("<")).view(np.uint8).reshape(-1, 8)
    return _tagged(number, _FIXED, _whole(letters))


def messages(number: int, *fields: Rows) -> Rows:
    sizes = np.sum([part.kept.sum(axis=1) for part in fields], axis=0)
    return _tagged(number, _SIZED, _varints(sizes), *fields)
