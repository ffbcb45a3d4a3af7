"""Packs the page's data. `unpack` in core.js reads it."""

import base64
import gzip
import struct

import msgspec
import numpy as np
from markupsafe import Markup


class Rising:
    """An array that is stored as its differences, which are smaller."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values


def encode(data: object) -> Markup:
    """JSON, then its arrays of integers, all gzipped.

    An array's first bytes come first, then its second bytes: like ones compress far better.
    """
    planes: list[bytes] = []

    def store(value: object) -> object:
        rising = isinstance(value, Rising)
        numbers = np.asarray(value.values if isinstance(value, Rising) else value).astype(np.int64)
        numbers = np.diff(numbers, prepend=0) if rising else numbers
        folded = (numbers << 1 ^ numbers >> 63).astype("<u8")  # The sign goes to the lowest bit.
        width = (int(folded.max(initial=0)).bit_length() + 7) // 8
        at = sum(map(len, planes))
        planes.append(folded.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes())
        return {"$array": [at, len(numbers), width, rising]}

    header = msgspec.json.encode(data, enc_hook=store)
    packed = gzip.compress(b"".join([struct.pack("<I", len(header)), header, *planes]), 4, mtime=0)
    return Markup(base64.b64encode(packed).decode())
