"""A journal holds what is too fresh to be Parquet: entries that are cheap to append each second."""

import struct
import zlib
from collections.abc import Iterator

import msgspec

from rungauge.run.records import Entry

_FRAME = struct.Struct("<II")  # The length and the CRC-32 of the MessagePack that follows.


def frame(entry: Entry) -> bytes:
    body = msgspec.msgpack.encode(entry)
    return _FRAME.pack(len(body), zlib.crc32(body)) + body


def entries(journal: bytes) -> Iterator[Entry]:
    """The whole entries. The last may be torn, by a kill or because it is being written."""
    view, position = memoryview(journal), 0
    while position + _FRAME.size <= len(view):
        length, checksum = _FRAME.unpack_from(view, position)
        start = position + _FRAME.size
        position = start + length
        body = view[start:position]
        # A crashed or remote file system may show zeros where the end was to be.
        if not length or len(body) < length or zlib.crc32(body) != checksum:
            if length and journal[position:].strip(b"\0"):
                raise ValueError(f"its entry at byte {start - _FRAME.size} is corrupt")
            return
        yield msgspec.msgpack.decode(body, type=Entry)
