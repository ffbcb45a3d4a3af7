"""Two ways to run a pass's stages on all threads: as parallel loops, or as ZNN's task graph."""

import heapq
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from rungauge.methods import team

_TASKS_A_THREAD = 3  # Of each stage.


class Stage(NamedTuple):
    """`work(start, stop)` over `range(size)`, whose parts are independent."""

    work: Callable[[int, int], None]
    size: int
    reads: tuple[str, ...]
    writes: str
    #: Nothing in the pass waits for a weight gradient, so those tasks only fill gaps.
    urgent: bool = True


def as_loops(stages: Sequence[Stage]) -> None:
    for stage in stages:
        team.split(stage.work, stage.size)


def _prerequisites(stages: Sequence[Stage]) -> list[set[int]]:
    """A stage follows the last writer of all it touches, and the readers of what it overwrites."""
    writer: dict[str, int] = {}
    readers: dict[str, list[int]] = {}
    found = []
    for index, stage in enumerate(stages):
        earlier = {writer[name] for name in (*stage.reads, stage.writes) if name in writer}
        found.append(earlier | set(readers.pop(stage.writes, ())))
        writer[stage.writes] = index
        for name in stage.reads:
            readers.setdefault(name, []).append(index)
    return found


class _Graph:
    def __init__(self, stages: Sequence[Stage], parts: int) -> None:
        self._stages, self._awaited = stages, _prerequisites(stages)
        self._unfinished = [max(min(parts, stage.size), 1) for stage in stages]
        self._left = sum(self._unfinished)
        self._followers: list[list[int]] = [[] for _ in stages]
        self._ready: list[tuple[bool, int, int, int]] = []
        self._changed = threading.Condition()
        for index, awaited in enumerate(self._awaited):
            for earlier in awaited:
                self._followers[earlier].append(index)
            if not awaited:
                self._release(index)

    def _release(self, index: int) -> None:
        stage, parts = self._stages[index], self._unfinished[index]
        for part in range(parts):
            span = stage.size * part // parts, stage.size * (part + 1) // parts
            heapq.heappush(self._ready, (not stage.urgent, index, *span))

    def _finish(self, index: int) -> None:
        self._left -= 1
        self._unfinished[index] -= 1
        if not self._unfinished[index]:
            for follower in self._followers[index]:
                self._awaited[follower].remove(index)
                if not self._awaited[follower]:
                    self._release(follower)
            self._changed.notify_all()

    def serve(self) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._ready or self._left <= 0)
                    if self._left <= 0:
                        return
                    _, index, start, stop = heapq.heappop(self._ready)
                self._stages[index].work(start, stop)
                with self._changed:
                    self._finish(index)
        finally:  # After a failure too, nobody must be left waiting.
            with self._changed:
                self._left = 0
                self._changed.notify_all()


def as_graph(stages: Sequence[Stage]) -> None:
    """No barriers: a free thread takes the most urgent task whose inputs are ready.

    Each task owns what it writes, so sums need no locks, and come out the same in any order.
    """
    threads = torch.get_num_threads()
    team.run(_Graph(stages, _TASKS_A_THREAD * threads).serve, threads)
