"""Max-min fair rates, kept up to date as flows come and go.

Flows on one route have one rate, so routes are what share links. Each link has a water level, and
a route's rate is the lowest level along it. The rates are max-min fair exactly when no link is
overloaded and every link with a finite level is full. A link that may break this is dirty; dirty
links are levelled again, lowest first, and only rates that change make others dirty.
"""

from typing import NamedTuple

import numpy as np

from rungauge.prediction.engine.heaps import Records, lowest, pop, put

ROUNDING = 1e-12

LINK = np.dtype(
    [
        *((name, "f8") for name in ("capacity", "load", "level")),
        *((name, "i4") for name in ("first", "count")),  # Its members, which are the busy routes.
    ]
)
ROUTE = np.dtype(
    [
        ("rate", "f8"),  # Of each of its flows.
        ("alone", "f8"),  # The rate of a flow that has the network to itself.
        ("served", "f8"),  # What one flow would have sent between the route waking and `since`.
        ("since", "f8"),
        *((name, "i4") for name in ("first", "stop")),  # Its hops.
        ("flows", "i4"),
        ("counted", "i4"),  # The flows that its links' loads include.
        ("bottleneck", "i4"),  # The link whose level is its rate, or -1.
        ("queue", "i4"),  # The flow that ends first.
        ("touched", "i4"),
        ("next", "i4"),  # In the list of touched routes, which starts at the spare last route.
    ]
)
HOP = np.dtype([("weight", "f8"), ("link", "i4"), ("member", "i4")])
MEMBER = np.dtype([("weight", "f8"), ("limit", "f8"), ("route", "i4"), ("hop", "i4")])


class Sharing(NamedTuple):
    links: Records
    routes: Records
    hops: Records
    members: Records
    dirty: Records


def prepare(state: Sharing) -> None:
    """Makes room at each link for all the routes that cross it."""
    links, routes, hops = state.links, state.routes, state.hops
    for index in range(len(routes)):
        route = routes[index]
        slowest = 0.0
        for hop in range(route["first"], route["stop"]):
            link = links[hops[hop]["link"]]
            link["count"] += 1
            slowest = max(slowest, hops[hop]["weight"] / link["capacity"])
        route["alone"] = 1 / slowest if slowest else np.inf
        route["queue"] = route["next"] = -1
    first = 0
    for index in range(len(links)):
        link = links[index]
        link["first"], link["level"] = first, np.inf
        first += link["count"]
        link["count"] = 0


def touch(routes: Records, index: int, now: float) -> None:
    """Brings a route's progress up to now, before its flows or its rate change."""
    route = routes[index]
    if not route["touched"]:
        route["served"] += route["rate"] * (now - route["since"])
        route["since"], route["touched"] = now, 1
        route["next"] = routes[-1]["next"]
        routes[-1]["next"] = index


def settle(state: Sharing, now: float) -> None:
    """Makes the rates fair again. A flow that only replaces another on its route costs nothing."""
    index = state.routes[-1]["next"]
    while index >= 0:
        route = state.routes[index]
        if route["flows"] != route["counted"]:
            _recount(state, index)
        index = route["next"]
    while state.dirty[0]["item"]:
        _relevel(state, pop(state.dirty), now)


def _recount(state: Sharing, index: int) -> None:
    links, hops, members = state.links, state.hops, state.members
    route = state.routes[index]
    for at in range(route["first"], route["stop"]):
        hop = hops[at]
        link = links[hop["link"]]
        if route["counted"] == 0:
            hop["member"] = link["first"] + link["count"]
            link["count"] += 1
        member = members[hop["member"]]
        if route["flows"]:
            member["route"], member["hop"] = index, at
            member["weight"] = hop["weight"] * route["flows"]
        else:
            link["count"] -= 1
            last = members[link["first"] + link["count"]]
            member["route"], member["hop"] = last["route"], last["hop"]
            member["weight"] = last["weight"]
            hops[last["hop"]]["member"] = hop["member"]
    rate = 0.0
    if route["flows"]:
        rate, route["bottleneck"] = _lowest_level(state, index, -1)
    _set_rate(state, index, rate, -1)


def _lowest_level(state: Sharing, index: int, ignored: int) -> tuple[float, int]:
    route = state.routes[index]
    level, where = route["alone"] / route["flows"], -1
    for hop in range(route["first"], route["stop"]):
        link = state.hops[hop]["link"]
        if state.links[link]["level"] < level and link != ignored:
            level, where = state.links[link]["level"], link
    return level, where


def _set_rate(state: Sharing, index: int, rate: float, levelled: int) -> None:
    route = state.routes[index]
    change = rate * route["flows"] - route["rate"] * route["counted"]
    route["rate"], route["counted"] = rate, route["flows"]
    for hop in range(route["first"], route["stop"]):
        at = state.hops[hop]["link"]
        link = state.links[at]
        link["load"] += change * state.hops[hop]["weight"]
        if link["count"] == 0:
            link["load"], link["level"] = 0.0, np.inf
        elif at != levelled and not state.dirty[at]["place"]:
            if link["level"] < np.inf:
                put(state.dirty, at, link["level"])
            elif link["load"] > link["capacity"] * (1 + ROUNDING):
                put(state.dirty, at, 0.0)  # Its turn is known once its level is.


def _relevel(state: Sharing, at: int, now: float) -> None:
    link, members = state.links[at], state.members
    first, stop = link["first"], link["first"] + link["count"]
    load = wanted = 0.0
    for place in range(first, stop):
        member = members[place]
        route = state.routes[member["route"]]
        member["limit"] = route["rate"]
        if route["bottleneck"] == at:
            member["limit"] = _lowest_level(state, member["route"], at)[0]
        load += member["weight"] * route["rate"]
        wanted += member["weight"] * member["limit"]
    level = np.inf
    if wanted > link["capacity"] * (1 + ROUNDING):
        level = _water_level(members, first, stop, link["capacity"])
    if lowest(state.dirty) < level < link["level"]:
        put(state.dirty, at, level)  # Lower links may yet slow its members, and so relieve it.
        return
    link["load"], link["level"] = load, level
    for place in range(first, stop):
        index, rate = members[place]["route"], members[place]["limit"]
        route = state.routes[index]
        if level < rate:
            rate, route["bottleneck"] = level, at
        elif route["bottleneck"] == at:
            route["bottleneck"] = _lowest_level(state, index, at)[1]
        if abs(rate - route["rate"]) > rate * ROUNDING / 8:
            touch(state.routes, index, now)
            _set_rate(state, index, rate, at)


def _water_level(members: Records, first: int, stop: int, capacity: float) -> float:
    """The level at which members, each held to its own limit, fill the capacity."""
    level = 0.0
    while True:
        spare, weight = capacity, 0.0
        for place in range(first, stop):
            member = members[place]
            held = member["limit"] < level
            spare -= member["weight"] * member["limit"] if held else 0.0
            weight += 0.0 if held else member["weight"]
        if weight == 0 or spare / weight <= level:
            return level
        level = spare / weight
