"""The event loop. A task waits for those before it, then for its delay, then sends its bytes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rungauge.prediction.arrays import Floats, Ints
from rungauge.prediction.engine.heaps import Records, lowest, meld, pop, put
from rungauge.prediction.engine.sharing import ROUNDING, Sharing, prepare, settle, touch

# While a task sends, `finish` is what its route will have served when it ends, and `left` and
# `right` are its children in the route's queue. Before that, `left` counts the ended tasks that it
# waits for; after it, `right` links the ended tasks whose followers have not yet been told.
TASK = np.dtype([("start", "f8"), ("finish", "f8"), ("left", "i4"), ("right", "i4")])


class Graph(NamedTuple):
    earliest: Floats
    delay: Floats
    size: Floats
    route: NDArray[np.int32]  # Of the tasks that have a size.
    waits_for: NDArray[np.int32]  # How many tasks.
    first_follower: NDArray[np.int32]
    followers: NDArray[np.int32]


def run(
    graph: Graph,
    state: Sharing,
    tasks: Records,
    roots: Ints,
    timers: Records,
    ends: Records,
    until: float,
) -> int:
    """Returns how many tasks ended. `roots` wait for nothing, and are in order of their starts.

    Events that differ only by rounding are one batch, after which rates are settled once.
    """
    prepare(state)
    routes, now, begun, ended = state.routes, 0.0, 0, 0
    while True:
        release = graph.earliest[roots[begun]] if begun < len(roots) else np.inf
        now = min(release, lowest(timers), lowest(ends))
        if now == np.inf or now > until:
            return ended
        horizon, done = now * (1 + ROUNDING), -1
        while lowest(ends) <= horizon:
            done = _drain(routes, tasks, pop(ends), now, done)
        while lowest(timers) <= horizon:
            done = _send(graph, routes, tasks, pop(timers), now, done)
        while begun < len(roots) and graph.earliest[roots[begun]] <= horizon:
            done = _start(graph, routes, tasks, timers, roots[begun], now, done)
            begun += 1
        while done >= 0:
            task, done = done, tasks[done]["right"]
            tasks[task]["finish"], tasks[task]["left"] = now, _ENDED
            ended += 1
            for at in range(graph.first_follower[task], graph.first_follower[task + 1]):
                follower = graph.followers[at]
                tasks[follower]["left"] += 1
                if tasks[follower]["left"] == graph.waits_for[follower]:
                    done = _start(graph, routes, tasks, timers, follower, now, done)
        settle(state, now)
        _schedule(routes, tasks, ends, now)


_ENDED = -2


def has_ended(tasks: Records) -> NDArray[np.bool_]:
    return np.asarray(tasks["left"] == _ENDED)


def _start(
    graph: Graph, routes: Records, tasks: Records, timers: Records, task: int, now: float, done: int
) -> int:
    tasks[task]["start"] = start = max(now, graph.earliest[task])
    if start + graph.delay[task] > now:
        put(timers, task, start + graph.delay[task])
        return done
    return _send(graph, routes, tasks, task, now, done)


def _send(graph: Graph, routes: Records, tasks: Records, task: int, now: float, done: int) -> int:
    """Returns the list of ended tasks, which a task with nothing to send joins at once."""
    index, own = graph.route[task], tasks[task]
    if graph.size[task] == 0 or routes[index]["alone"] == np.inf:
        own["right"] = done
        return task
    route = routes[index]
    touch(routes, index, now)
    if route["flows"] == 0:
        route["served"] = 0.0
    own["finish"] = route["served"] + graph.size[task]
    own["left"] = own["right"] = -1
    route["flows"] += 1
    route["queue"] = meld(tasks, route["queue"], task)
    return done


def _drain(routes: Records, tasks: Records, index: int, now: float, done: int) -> int:
    """Ends a route's first flow, and those that end with it."""
    route = routes[index]
    touch(routes, index, now)
    reached = tasks[route["queue"]]["finish"] * (1 + ROUNDING)
    while route["queue"] >= 0 and tasks[route["queue"]]["finish"] <= reached:
        task = route["queue"]
        route["queue"] = meld(tasks, tasks[task]["left"], tasks[task]["right"])
        route["flows"] -= 1
        tasks[task]["right"], done = done, task
    return done


def _schedule(routes: Records, tasks: Records, ends: Records, now: float) -> None:
    index = routes[-1]["next"]
    routes[-1]["next"] = -1
    while index >= 0:
        route = routes[index]
        route["touched"] = 0
        if route["flows"]:
            left = max(tasks[route["queue"]]["finish"] - route["served"], 0.0)
            put(ends, index, now + left / route["rate"])
        index = route["next"]
