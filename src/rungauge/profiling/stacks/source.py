"""From a code object's tables to lines and names."""

import re
from collections.abc import Iterator, Sequence


def _varint(table: Iterator[int]) -> int:
    value = shift = 0
    for byte in table:
        value |= (byte & 63) << shift
        shift += 6
        if not byte & 64:
            break
    return value


def line_at(table: bytes, first_line: int, offset: int) -> int:
    """The line of the instruction at byte `offset`, by the location table of 3.11 and newer.

    An instruction that has no line gets that of the one before it.
    """
    line, end, entries = first_line, 0, iter(table)
    for byte in entries:
        if byte < 128:
            continue  # Columns.
        form = byte >> 3 & 15
        if form in (13, 14):
            step = _varint(entries)
            line += -(step >> 1) if step & 1 else step >> 1
        elif 10 <= form <= 12:
            line += form - 10
        end += 2 * ((byte & 7) + 1)
        if offset < end:
            break
    return max(line, first_line)


def line_at_310(table: bytes, first_line: int, offset: int) -> int:
    line, end = first_line, 0
    for length, step in zip(table[::2], memoryview(table).cast("b")[1::2], strict=False):
        line += 0 if step == -128 else step
        end += length
        if offset < end:
            break
    return line


_SCOPE = re.compile(r"(?:(class)|(?:async\s+)?def)\s+(\w+)")
_STATEMENT = re.compile(
    r"(?:(?:async\s+)?(?:def|for|with)|class|if|elif|else|while|try|except|finally|match|case)\b"
)


def qualified_name(name: str, first_line: int, source: Sequence[str]) -> str:
    """What later Pythons call `co_qualname`, from the indentation above the definition."""
    if name == "<module>" or not 0 < first_line <= len(source):
        return name
    indent = len(source[first_line - 1]) - len(source[first_line - 1].lstrip())
    for line in reversed(source[: first_line - 1]):
        if not indent:
            break
        text = line.lstrip()
        if len(line) - len(text) < indent and _STATEMENT.match(text):
            indent = len(line) - len(text)
            if scope := _SCOPE.match(text):
                name = f"{scope[2]}.{name}" if scope[1] else f"{scope[2]}.<locals>.{name}"
    return name
