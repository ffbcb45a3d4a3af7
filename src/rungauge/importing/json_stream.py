"""Reads the `traceEvents` of a JSON file a piece at a time, even if the file is cut off."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")

PIECE = 2 << 20
LARGEST = 64 << 20  # Of one event, and of what precedes or follows the events.

_OPENING = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_JOINT = re.compile(rb"\}\s*,\s*\{")
_NOT_A_NUMBER = re.compile(r'(?<="): *-?(inf|nan)(?=\s*[,}])')
_DEPTH = np.zeros(256, np.int8)
_DEPTH[list(b"{[")], _DEPTH[list(b"}]")] = 1, -1


def decode(text: bytes, kind: type[T]) -> T:
    """Kineto writes `inf`, and names with control characters or bytes that are not UTF-8."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(text, type=kind, strict=False)
    repaired = _NOT_A_NUMBER.sub(": null", text.decode(errors="replace"))
    loose = json.loads(repaired, strict=False, parse_constant=lambda _: None)
    clean = json.dumps(loose, ensure_ascii=False).encode(errors="replace")
    return msgspec.json.decode(clean, type=kind, strict=False)


def _scan(data: bytes) -> tuple[int, int | None]:
    """Within an array: where its last whole element ends, and where the array does."""
    letters = np.frombuffer(data.replace(b"\\\\", b"  ").replace(b'\\"', b"  "), np.uint8)
    brackets = np.flatnonzero(_DEPTH[letters])
    brackets = brackets[np.searchsorted(np.flatnonzero(letters == ord('"')), brackets) % 2 == 0]
    depth = np.cumsum(_DEPTH[letters[brackets]])
    closing = np.flatnonzero(depth < 0)[:1]
    whole = brackets[np.flatnonzero(depth[: closing[0] if len(closing) else None] == 0)]
    return int(whole[-1]) + 1 if len(whole) else 0, int(brackets[closing[0]]) if len(
        closing
    ) else None


class Events(Generic[T]):
    """Raises ValueError with the cause. `metadata` and `cut` are set once all has been read."""

    def __init__(self, file: BufferedIOBase, kind: type[T]) -> None:
        self._file = file
        self._list: Any = list[kind]  # type: ignore[valid-type]
        self._fast: Callable[[bytes], list[T]] = msgspec.json.Decoder(
            self._list, strict=False
        ).decode
        self._read_bytes = 0
        self.metadata: dict[str, Any] = {}
        self.cut = False

    def _more(self, data: bytes) -> bytes:
        if len(data) > LARGEST:
            raise ValueError(f"it has over {LARGEST >> 20} MiB with no whole event")
        pieces, wanted = [], max(PIECE, len(data))
        with suppress(EOFError):  # The gzip stream is cut off.
            while wanted > 0 and (piece := self._file.read1(wanted)):
                pieces.append(piece)
                wanted -= len(piece)
        self._read_bytes += sum(map(len, pieces))
        return b"".join([data, *pieces]) if pieces else data

    def _header(self) -> tuple[bytes, bytes]:
        data = self._more(b"").removeprefix(codecs.BOM_UTF8)
        while not (opening := _OPENING.search(data)):
            if (longer := self._more(data)) is data:
                raise ValueError('it is JSON with no "traceEvents", or is cut off before them')
            data = longer
        return data[: opening.end()], data[opening.end() :]

    def __iter__(self) -> Iterator[tuple[list[T], bytes]]:
        """Events, and the JSON array that they came from."""
        header, data = self._header()
        while True:
            longer = self._more(data) if len(data) < PIECE // 2 else data
            data = longer.lstrip(b", \t\r\n")
            # What looks like a joint may lie in a text. If so, what precedes it will not parse.
            joints = [found.start() + 1 for found in _JOINT.finditer(data, len(data) - 16384)]
            with suppress(msgspec.DecodeError, UnicodeDecodeError, IndexError, RecursionError):
                text = b"[%b]" % data[: joints[-1]]
                events, data = self._fast(text), data[joints[-1] :]
                yield events, text
                continue
            end, closing = _scan(data)
            if end:
                yield self._slowly(text := b"[%b]" % data[:end], len(data)), text
            if closing is not None:
                return self._finish(header, data[closing:])
            if (longer := self._more(data := data[end:])) is data:
                return self._finish_early(header, data)
            data = longer

    def _slowly(self, text: bytes, unread: int) -> list[T]:
        try:
            return decode(text, self._list)  # type: ignore[no-any-return]
        except json.JSONDecodeError as error:
            at = self._read_bytes - unread + error.pos
            raise ValueError(f"its JSON is damaged near byte {at:,} ({error.msg})") from None
        except msgspec.DecodeError as error:
            raise ValueError(f"an event is not in Chrome's trace format ({error})") from None

    def _finish(self, header: bytes, trailer: bytes) -> None:
        while (longer := self._more(trailer)) is not trailer:
            trailer = longer
        if b'"ph"' in trailer[:4096] and b"systemTraceEvents" not in trailer[:4096]:
            raise ValueError(f"its JSON is damaged near byte {self._read_bytes - len(trailer):,}")
        if header.strip() != b"[":
            try:
                self.metadata = decode(header + trailer, dict[str, Any])
            except ValueError:
                self._finish_early(header, b"")

    def _finish_early(self, header: bytes, rest: bytes) -> None:
        if rest.count(b'"ph"') > 1:
            raise ValueError(f"its JSON is damaged near byte {self._read_bytes - len(rest):,}")
        # The format lets a bare array go unclosed.
        self.cut = header.strip() != b"[" or bool(rest.strip(b", \t\r\n"))
        with suppress(ValueError):
            self.metadata = decode(header + b"]}", dict[str, Any])
