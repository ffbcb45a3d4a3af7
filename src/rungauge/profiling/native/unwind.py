"""Walks a copy of the top of a thread's stack. The copy is never stored."""

import platform
from collections.abc import Sequence
from typing import NamedTuple

from rungauge.profiling.native.cfi import FRAME_ADDRESS, Rule
from rungauge.profiling.native.spaces import Place, Space

_DEEPEST = 512
_ADDRESS = (1 << 52) - 1  # Arm signs return addresses in the bits above.


class Machine(NamedTuple):
    """Registers by their DWARF numbers."""

    sampled: tuple[int, ...]  # In the order that the kernel copies them.
    counter: int
    stack: int
    frame: int
    returns: int


MACHINE = (
    Machine(tuple(range(33)), 32, 31, 29, 30)
    if platform.machine() == "aarch64"
    else Machine((0, 3, 2, 1, 4, 5, 6, 7, 16, *range(8, 16)), 16, 7, 6, 16)
)
# For code that has no frame information, such as a compiler's at run time.
_BY_FRAME_POINTER = Rule(
    MACHINE.frame,
    16,
    False,
    ((MACHINE.frame, FRAME_ADDRESS, -16), (MACHINE.returns, FRAME_ADDRESS, -8)),
)


def unwind(
    space: Space, sampled: Sequence[int], stack: Sequence[int], stop: range
) -> tuple[list[Place], bool]:
    """The frames, innermost first, and whether they reach the thread's start or code in `stop`."""
    registers = [0] * 33
    for number, value in zip(MACHINE.sampled, sampled, strict=True):
        registers[number] = value
    _, counter, pointer, _, returns = MACHINE
    top, address, words, known = registers[pointer], registers[counter], len(stack), space.steps
    frames: list[Place] = []
    while len(frames) < _DEEPEST:
        if address in stop:
            return frames, True
        if (step := known.get(address) or space.step(address)) is None:
            break
        frames.append(step[0])
        register, offset, indirect, saved, outermost, interrupted, _ = step[1] or _BY_FRAME_POINTER
        if outermost:
            return frames, True
        frame = registers[register % 33] + offset
        if indirect:
            frame = stack[index] if 0 <= (index := frame - top >> 3) < words else 0
        if frame < registers[pointer] or frame - top > 8 * words:
            break
        callee = registers[:]
        for number, base, at in saved:
            # What lies below the stack pointer has already been restored.
            if 0 <= (index := (frame if base < 0 else callee[base]) + at - top >> 3) < words:
                registers[number] = stack[index]
        registers[pointer] = frame
        if not registers[returns]:
            return frames, True
        address = (registers[returns] & _ADDRESS) - (not interrupted)
    return frames, False
