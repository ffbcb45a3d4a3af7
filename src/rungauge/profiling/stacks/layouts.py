"""Where each CPython keeps what a stack is made of, on 64-bit Linux.

3.13 and newer publish their offsets at the start of `_PyRuntime`; only the order of that table
changes by version. The tests compare all of this with each version's headers.
"""

import struct
from dataclasses import dataclass, replace


class Unsupported(Exception):
    """A Python whose stacks cannot be read."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    minor: int
    free_threaded: bool = False
    interpreters: int
    interpreter_next: int = 0
    threads: int
    thread_next: int = 8
    thread_frame: int
    cframe_frame: int | None = None  # 3.11 and 3.12 reach the frame through a _PyCFrame.
    thread_id: int  # A pthread_t in 3.10, the kernel's id since.
    gil_holder: int  # From the runtime before 3.12, then from the interpreter.
    frame_previous: int
    frame_code: int
    frame_instruction: int
    frame_owner: int | None = None  # Where there are frames that belong to no Python code.
    object_type: int = 8
    code_file: int
    code_name: int
    code_lines: int
    code_first_line: int
    code_bytecode: int = 0
    code_copies: int = 0  # Free-threaded builds give each thread its own bytecode.
    bytes_size: int = 16
    bytes_data: int = 32
    text_length: int = 16
    text_state: int = 32
    ascii_data: int


_PYTHON_310 = Layout(
    minor=10,
    interpreters=32,
    threads=8,
    thread_frame=24,
    thread_id=176,
    gil_holder=360,
    frame_previous=24,
    frame_code=32,
    frame_instruction=96,
    code_file=104,
    code_name=112,
    code_lines=120,
    code_first_line=40,
    ascii_data=48,
)
_PYTHON_311 = Layout(
    minor=11,
    interpreters=40,
    threads=16,
    thread_frame=56,
    cframe_frame=8,
    thread_id=160,
    gil_holder=368,
    frame_previous=48,
    frame_code=32,
    frame_instruction=56,
    code_file=112,
    code_name=128,
    code_lines=136,
    code_first_line=72,
    code_bytecode=184,
    ascii_data=48,
)
_PYTHON_312 = replace(
    _PYTHON_311,
    minor=12,
    threads=72,
    cframe_frame=0,
    thread_id=144,
    gil_holder=1048,
    frame_previous=8,
    frame_code=0,
    frame_owner=70,
    code_first_line=68,
    code_bytecode=192,
    ascii_data=40,
)
FIXED = {layout.minor: layout for layout in (_PYTHON_310, _PYTHON_311, _PYTHON_312)}

# Which word of _Py_DebugOffsets holds each offset, in 3.13, 3.14 and 3.15.
_PUBLISHED = {
    "interpreters": (5, 5, 5),
    "interpreter_next": (8, 8, 8),
    "threads": (9, 9, 9),
    "gil_holder": (18, 19, 19),
    "thread_next": (21, 24, 24),
    "thread_frame": (23, 26, 26),
    "thread_id": (25, 28, 31),
    "frame_previous": (29, 32, 40),
    "frame_code": (30, 33, 41),
    "frame_instruction": (31, 34, 42),
    "frame_owner": (33, 36, 44),
    "code_file": (35, 40, 48),
    "code_name": (37, 42, 50),
    "code_lines": (38, 43, 51),
    "code_first_line": (39, 44, 52),
    "code_bytecode": (43, 48, 56),
    "code_copies": (0, 49, 57),
    "object_type": (45, 51, 59),
    "bytes_size": (65, 75, 87),
    "bytes_data": (66, 76, 88),
    "text_state": (68, 78, 90),
    "text_length": (69, 79, 91),
    "ascii_data": (70, 80, 92),
}
FIRST_PUBLISHED, NEWEST = 13, 15
PUBLISHED_BYTES = 1024


def layout_for(minor: int, runtime: bytes) -> Layout:
    """`runtime` is the start of `_PyRuntime`."""
    if minor in FIXED:
        return FIXED[minor]
    if not FIRST_PUBLISHED <= minor <= NEWEST:
        raise Unsupported(f"Python 3.{minor} is outside 3.10 to 3.{NEWEST}")
    if not runtime.startswith(b"xdebugpy"):
        raise Unsupported(f"this Python 3.{minor} does not publish its offsets")
    words = struct.unpack_from(f"{PUBLISHED_BYTES // 8}Q", runtime)
    places = {name: by_version[minor - FIRST_PUBLISHED] for name, by_version in _PUBLISHED.items()}
    offsets = {name: words[place] for name, place in places.items() if place}
    return Layout(minor=minor, free_threaded=bool(words[2]), **offsets)
