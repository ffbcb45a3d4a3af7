"""Simulates a graph of delays and flows over links that are shared max-min fairly.

A route is any set of links, each with a weight: the bytes that the link carries for each byte of
the flow. So one flow can be a message on a path, or all the messages of a collective in lock step.
"""

import functools
import inspect
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rungauge.prediction.arrays import Floats, Ints, offsets
from rungauge.prediction.engine import events, heaps, sharing
from rungauge.prediction.engine.events import Graph

__all__ = ["Cycle", "Graph", "Routes", "Times", "connect", "run"]

MOST_TASKS = 20_000_000


class Routes(NamedTuple):
    """Route r has the hops from `first[r]` to `first[r + 1]`, and crosses no link twice."""

    capacity: Floats
    first: Ints
    link: Ints
    weight: Floats


class Times(NamedTuple):
    """NaN for what has not ended."""

    start: Floats
    finish: Floats


class Cycle(Exception):
    """These tasks each wait for the next, and the last for the first."""

    def __init__(self, tasks: list[int]) -> None:
        self.tasks = tasks


def connect(
    earliest: Floats, delay: Floats, size: Floats, route: Ints, later: Ints, earlier: Ints
) -> Graph:
    """The graph in which each of `later` waits for the matching one of `earlier`."""
    count = len(delay)
    return Graph(
        earliest=np.ascontiguousarray(earliest, np.float64),
        delay=np.ascontiguousarray(delay, np.float64),
        size=np.ascontiguousarray(size, np.float64),
        route=route.astype(np.int32),
        waits_for=np.bincount(later, minlength=count).astype(np.int32),
        first_follower=offsets(np.bincount(earlier, minlength=count)).astype(np.int32),
        followers=later[np.argsort(earlier, kind="stable")].astype(np.int32),
    )


@functools.cache
def compiled() -> Callable[..., int]:
    import numba
    from numba.extending import register_jitable

    # The kernel allocates nothing, so it need not count references.
    options = {"_nrt": False, "error_model": "numpy"}
    modules = (heaps, sharing, events)
    for module in modules:
        for function in vars(module).values():
            if inspect.isfunction(function) and function.__module__ == module.__name__:
                register_jitable(forceinline=True, **options)(function)
    version = zlib.crc32("".join(map(inspect.getsource, modules)).encode())

    def kernel(*arguments: Any) -> int:
        # Numba's cache watches only this file and this closure, so the closure holds the version.
        return events.run(*arguments) if version >= 0 else 0

    return numba.njit(cache=True, **options)(kernel)  # type: ignore[no-any-return]


class _Kernel:
    """Runs the kernel as plain Python until that has cost about as much as loading Numba."""

    def __init__(self) -> None:
        self._allowance = 12_000

    def choose(self, graph: Graph, routes: Routes) -> Callable[..., int]:
        self._allowance -= len(graph.delay)
        if self._allowance > 0:
            sending = graph.route[graph.size > 0]
            rivals = np.bincount(routes.link).max(initial=0)
            self._allowance -= int(np.diff(routes.first)[sending].sum() * (1 + rivals / 16) / 2)
        return events.run if self._allowance > 0 else compiled()


_KERNEL = _Kernel()


def run(
    graph: Graph, routes: Routes, until: float = np.inf, kernel: Callable[..., int] | None = None
) -> Times:
    state = sharing.Sharing(
        links=np.zeros(len(routes.capacity), sharing.LINK),
        routes=np.zeros(len(routes.first), sharing.ROUTE),
        hops=np.empty(len(routes.link), sharing.HOP),
        members=np.empty(len(routes.link), sharing.MEMBER),
        dirty=np.zeros(len(routes.capacity) + 1, heaps.SLOT),
    )
    state.links["capacity"] = routes.capacity
    state.routes["first"][:-1], state.routes["stop"][:-1] = routes.first[:-1], routes.first[1:]
    state.hops["link"], state.hops["weight"] = routes.link, routes.weight
    tasks = np.zeros(len(graph.delay), events.TASK)
    roots = np.flatnonzero(graph.waits_for == 0)
    roots = roots[np.argsort(graph.earliest[roots], kind="stable")]
    timers, ends = (np.zeros(len(items) + 1, heaps.SLOT) for items in (tasks, state.routes))
    kernel = kernel or _KERNEL.choose(graph, routes)
    if kernel(graph, state, tasks, roots, timers, ends, float(until)) < len(tasks):
        stuck = ~events.has_ended(tasks)
        if until == np.inf:
            raise Cycle(_cycle(graph, np.flatnonzero(stuck)))
        tasks["start"][stuck] = tasks["finish"][stuck] = np.nan
    return Times(tasks["start"], tasks["finish"])


def _cycle(graph: Graph, stuck: Ints) -> list[int]:
    """Every stuck task waits for another, so going back from any of them leads round a cycle."""
    earlier = np.repeat(np.arange(len(graph.delay)), np.diff(graph.first_follower))
    blocking = np.isin(earlier, stuck)
    blocker = np.zeros(len(graph.delay), np.int64)
    blocker[graph.followers[blocking]] = earlier[blocking]
    seen: dict[int, int] = {}
    task = int(stuck[0])
    while task not in seen:
        seen[task] = len(seen)
        task = int(blocker[task])
    return list(seen)[seen[task] :]
