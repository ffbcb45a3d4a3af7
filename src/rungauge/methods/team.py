"""Runs kernels on PyTorch's own threads.

Those spin for a while after each operator, so a second pool would have to fight them for the CPUs.
"""

import ctypes
import itertools
from collections.abc import Callable

import torch

_Member = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# void GOMP_parallel(void (*)(void *), void *, unsigned threads, unsigned flags), which LLVM's and
# Intel's runtimes export too. A PyTorch without OpenMP leaves all the work to the caller's thread.
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def run(work: Callable[[], None], threads: int) -> None:
    """Calls `work` on at most that many threads at once, and at least on this one."""
    if threads <= 1 or _parallel is None:
        work()
        return
    failures: list[BaseException] = []

    def member(_: object) -> None:
        try:
            work()
        except BaseException as failure:  # noqa: BLE001 - it cannot cross the C frames
            failures.append(failure)

    _parallel(_Member(member), None, threads, 0)
    if failures:
        raise failures[0]


def split(work: Callable[[int, int], None], count: int, grain: int = 1) -> None:
    """Calls `work(start, stop)` on equal parts of `range(count)`, none smaller than `grain`."""
    parts = max(min(torch.get_num_threads(), count // grain), 1)
    turns = itertools.count()

    def take_turns() -> None:
        while (turn := next(turns)) < parts:
            work(count * turn // parts, count * (turn + 1) // parts)

    run(take_turns, parts)
