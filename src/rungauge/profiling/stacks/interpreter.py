"""Walks the threads and frames of a running CPython through /proc/PID/mem.

The process keeps running, so any read may be torn. A walk that makes no sense raises `Torn`.
"""

import os
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from pathlib import Path

from rungauge.profiling.stacks import layouts, source
from rungauge.profiling.stacks.catalogue import Catalogue
from rungauge.profiling.stacks.locate import Runtime

_DEEPEST = 2048
_MOST_THREADS = 10_000
_LONGEST_TRUST_NS = 2 * 10**9
_MOST_CODES = 20_000
_FIRST_FOREIGN_OWNER = 3  # Entry frames of the interpreter and frames on the C stack.


class Torn(Exception):
    pass


class Replaced(Exception):
    """The process has ended or has become another program."""


def _fields(*fields: tuple[int, str]) -> tuple[int, Callable[[bytes, int], tuple[int, ...]]]:
    """The bytes to read, and a function that picks the (offset, type) fields from them in order."""
    ordered, layout, end = sorted(fields), "<", 0
    for offset, code in ordered:
        layout += f"{offset - end}x{code}"
        end = offset + struct.calcsize(code)
    unpack = struct.Struct(layout).unpack_from
    if ordered == list(fields):
        return end, unpack
    pick = itemgetter(*map(ordered.index, fields))
    return end, lambda data, offset: pick(unpack(data, offset))


@lru_cache(maxsize=64)
def _source_lines(path: str) -> list[str]:
    try:
        return Path(path).read_text(errors="replace").split("\n") if os.path.isfile(path) else []
    except (OSError, ValueError):
        return []


@dataclass(slots=True)
class _Code:
    header: tuple[int, ...]
    name: str
    file: str
    table: bytes
    first_seen: int
    trusted_until: int = 0
    frames: dict[int, int] = field(default_factory=dict)


class Interpreter:
    def __init__(self, pid: int, runtime: Runtime, catalogue: Catalogue) -> None:
        self._pid, self._runtime, self._catalogue = pid, runtime, catalogue
        self._file = open(f"/proc/{pid}/mem", "rb", buffering=0)  # noqa: SIM115
        self._memory = self._file.fileno()
        self._codes: dict[int, _Code] = {}
        self._tid_at: int | None = None
        self.evaluator = runtime.evaluator
        try:
            version = self._word(runtime.version_address) if runtime.version_address else 0x030A0000
            minor = version >> 16 & 255
            start = self._read(runtime.address, layouts.PUBLISHED_BYTES if minor > 12 else 8)
            at = self._layout = layouts.layout_for(minor, start)
        except Exception:
            self.close()
            raise
        self.version = f"3.{minor}{'t' * at.free_threaded}"
        self._thread = _fields((at.thread_next, "Q"), (at.thread_frame, "Q"), (at.thread_id, "Q"))
        self._frame = _fields(
            (at.frame_code, "Q"),
            (at.frame_previous, "Q"),
            (at.frame_instruction, "i" if minor == 10 else "Q"),
            (at.frame_owner or 0, "B"),  # Ignored where frames have no owner.
        )
        self._header = _fields(
            *((o, "Q") for o in (at.object_type, at.code_file, at.code_name, at.code_lines)),
            (at.code_first_line, "i"),
        )

    def close(self) -> None:
        self._file.close()

    def _read(self, address: int, size: int, at_least: int | None = None) -> bytes:
        try:
            data = os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            raise Torn from None
        if len(data) < (at_least or size):
            raise Torn if data else Replaced
        return data

    def _word(self, address: int) -> int:
        return int.from_bytes(self._read(address, 8), "little")

    def threads(self, main_tid: int) -> dict[int, tuple[int, int]]:
        """By thread id, as the process sees it: the addresses of its state and its interpreter."""
        at, (size, unpack) = self._layout, self._thread
        found: list[tuple[int, int, int, int]] = []
        interpreter = self._word(self._runtime.address + at.interpreters)
        for _ in range(_MOST_THREADS):
            if not interpreter:
                break
            state = self._word(interpreter + at.threads)
            while state and len(found) < _MOST_THREADS:
                following, frame, tid = unpack(self._read(state, size), 0)
                found.append((tid, state, interpreter, frame))
                state = following
            interpreter = self._word(interpreter + at.interpreter_next)
        if at.minor == 10:
            ids = self._kernel_ids([thread[0] for thread in found], main_tid)
            found = [(tid, *thread[1:]) for tid, thread in zip(ids, found, strict=True)]
        # A thread may have several states. The newest that is running code wins.
        found.sort(key=lambda thread: not thread[3])
        return {tid: (state, interpreter) for tid, state, interpreter, _ in reversed(found)}

    def _kernel_ids(self, pthreads: list[int], main_tid: int) -> list[int]:
        """The C library keeps the id in its thread structure; the main thread's shows where."""
        for pthread in reversed(pthreads if self._tid_at is None else []):
            ids = memoryview(self._read(pthread, 1024)).cast("I").tolist()
            # Look at glibc's place on x86-64 first, as a small pid may occur by chance.
            if places := [i for i in (180, *range(256)) if ids[i] == main_tid]:
                self._tid_at = 4 * places[0]
                break
        if self._tid_at is None:
            return [0] * len(pthreads)
        return [self._word(pthread + self._tid_at) & 0xFFFFFFFF for pthread in pthreads]

    def holds_gil(self, state: int, interpreter: int) -> bool | None:
        at = self._layout
        if at.free_threaded:
            return None
        owner = self._runtime.address if at.minor < 12 else interpreter
        holder, locked = struct.unpack("Qi", self._read(owner + at.gil_holder, 12))
        return bool(locked > 0 and holder == state)

    def stack(self, state: int, now: int) -> int | None:
        """The id of the thread's stack, or None while it runs no Python code."""
        frames = self.frames(state, now)
        return self._catalogue.stack(frames) if frames else None

    def frames(self, state: int, now: int) -> tuple[int, ...]:
        at, (size, unpack) = self._layout, self._frame
        address = self._word(state + at.thread_frame)
        if at.cframe_frame is not None:
            address = self._word(address + at.cframe_frame)
        pages: dict[int, bytes] = {}
        frames: list[int] = []
        codes = self._codes
        for _ in range(_DEEPEST):
            if not address:
                break
            # Frames lie side by side, so one read serves many, and as of one moment.
            offset = address & 4095
            page = pages.get(address >> 12)
            if page is None:
                page = pages[address >> 12] = self._read(address - offset, 4096 + size, 4096)
            if offset + size > len(page):
                raise Torn
            executable, address, instruction, owner = unpack(page, offset)
            if owner >= _FIRST_FOREIGN_OWNER and at.frame_owner is not None:
                continue
            executable &= ~3
            code = codes.get(executable)
            if code is None or now > code.trusted_until or not frames:
                code = self._code(executable, now)
            frame = code.frames.get(instruction)
            if frame is None:
                frame = code.frames[instruction] = self._locate(code, executable, instruction)
            if frame:
                frames.append(frame)
        return tuple(frames)

    def _code(self, address: int, now: int) -> _Code:
        """Code is freed and its address reused, so an entry is trusted for as long as it is old."""
        size, unpack = self._header
        header = unpack(self._read(address, size), 0)
        kind, file_at, name_at, table_at, first_line = header
        if kind != self._runtime.code_type:
            raise Torn
        code = self._codes.get(address)
        if code is None or code.header != header:
            name, file = self._text(name_at), self._text(file_at)
            if self._layout.minor == 10:
                lines = _source_lines(f"/proc/{self._pid}/root{file}") if file[:1] == "/" else []
                name = source.qualified_name(name, first_line, lines)
            if len(self._codes) > _MOST_CODES:
                self._codes.clear()
            code = self._codes[address] = _Code(header, name, file, self._bytes(table_at), now)
        if code.name != "<module>":
            code.trusted_until = now + min(now - code.first_seen, _LONGEST_TRUST_NS)
        return code

    def _locate(self, code: _Code, address: int, instruction: int) -> int:
        at, first_line = self._layout, code.header[-1]
        if not first_line:
            return 0  # A shim of the interpreter's own.
        if at.minor == 10:
            line = source.line_at_310(code.table, first_line, 2 * instruction)
        else:
            starts = [address + at.code_bytecode]
            if at.free_threaded and at.code_copies:
                copies = self._word(address + at.code_copies)
                count = min(self._word(copies), _MOST_THREADS)
                starts += struct.unpack(f"{count}Q", self._read(copies + 8, 8 * count))
            start = max((s for s in starts if s <= instruction + 2), default=instruction)
            line = source.line_at(code.table, first_line, instruction - start)
        return self._catalogue.frame(code.name, code.file, line)

    def _bytes(self, address: int) -> bytes:
        size = self._word(address + self._layout.bytes_size)
        if size > 1 << 24:
            raise Torn
        return self._read(address + self._layout.bytes_data, size) if size else b""

    def _text(self, address: int) -> str:
        at = self._layout
        length = min(self._word(address + at.text_length), 4096)
        # The bits after `interned`, which is a whole byte in free-threaded builds since 3.14.
        state = self._word(address + at.text_state) >> (
            8 if at.free_threaded and at.minor > 13 else 2
        )
        width, compact, is_ascii = state & 7, state & 8, state & 16
        if width not in (1, 2, 4):
            raise Torn
        data = address + at.ascii_data
        if not is_ascii or not compact:
            data += 24 if at.minor < 12 else 16
        if not compact:
            data = self._word(data)  # A subclass of str.
        encoding = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}[width]
        return self._read(data, length * width).decode(encoding, "replace") if length else ""
