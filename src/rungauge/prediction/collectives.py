"""Collective algorithms, as stages of messages that move in lock step.

All the rounds of a ring use the same connections, so they are one stage, which carries the bytes
of them all and pays the latency of each. A pipelined tree is one stage too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rungauge.errors import RungaugeError
from rungauge.prediction.arrays import Floats, Ints, expand

MOST_MESSAGES = 4096 * 4096


class Stage(NamedTuple):
    """`shares` are of the collective's size. Devices send; `rounds` count latencies.

    A message waits for the slowest of its round, so the rounds take the longest latency inside
    nodes and between them. Round a ring, data meets every link in turn, and they take the mean.
    """

    sources: Ints
    targets: Ints
    shares: Floats
    rounds: float
    in_turn: bool = False
    local_rounds: float = 0  # Further rounds, inside nodes.


class Groups:
    """Equal groups of devices in one flat array, with each group's members ordered by island.

    An island is a node, or a rack of one-device nodes. `striped` says that each member has a way
    out of its island, so that traffic between islands is best shared among all of them.
    """

    def __init__(self, devices: Ints, island_devices: int, striped: bool) -> None:
        self.size, self.striped = devices.shape[1], striped
        # Members keep their order, but for those of one island being brought together.
        group = np.arange(devices.size) // self.size
        key = group * (devices.max() + 1) + devices.ravel() // island_devices
        _, first, which = np.unique(key, return_index=True, return_inverse=True)
        order = np.argsort(first[which], kind="stable")
        self.devices: Ints = devices.ravel()[order]
        self.members = np.arange(devices.size)
        self.place = self.members % self.size
        opens = np.diff(key[order], prepend=-1) != 0
        self.heads = np.flatnonzero(opens)
        self.island = np.cumsum(opens) - 1
        self.crowd = np.diff(self.heads, append=devices.size)  # The members of each island.
        counts = np.bincount(group[self.heads])
        self.islands = counts[group[self.heads]]  # In each island's group.
        self.turn = expand(counts)[1]  # Each island's place in its group.
        self.seat = self.members - self.heads[self.island]  # Each member's place in its island.

    def at(self, places: Ints) -> Ints:
        """For each member, the one at this place in its group."""
        return np.asarray(self.members - self.place + places % self.size)

    def head_at(self, turns: Ints) -> Ints:
        return np.asarray(self.heads[np.arange(len(turns)) - self.turn + turns % self.islands])

    def stage(self, sources: Ints, targets: Ints, shares: ArrayLike, rounds: float) -> Stage:
        shares = np.broadcast_to(np.asarray(shares, np.float64), sources.shape)
        kept = (shares > 0) & (sources != targets)
        return Stage(self.devices[sources[kept]], self.devices[targets[kept]], shares[kept], rounds)

    def channels(self, sources: Ints, targets: Ints, shares: ArrayLike, rounds: float) -> Stage:
        """As `stage`, with messages between islands shared among their members."""
        if not self.striped:
            return self.stage(sources, targets, shares, rounds)
        here, there = self.island[sources], self.island[targets]
        lanes = np.where(here == there, 1, np.maximum(self.crowd[here], self.crowd[there]))
        row, lane = expand(lanes)
        sources, targets = (
            self.heads[island[row]]
            + (self.seat[ends[row]] * (lanes[row] == 1) + lane) % self.crowd[island[row]]
            for ends, island in ((sources, here), (targets, there))
        )
        return self.stage(sources, targets, (np.asarray(shares) / lanes)[row], rounds)


def _passes(kind: str) -> int:
    return 2 if kind == "all-reduce" else 1


def all_pairs(sizes: Ints) -> tuple[Ints, Ints]:
    """For consecutive runs of these sizes, every ordered pair of elements of one run."""
    if (count := int((sizes**2).sum())) > MOST_MESSAGES:
        raise RungaugeError(
            f"Sending from every rank to every other takes {count:,} messages, and the limit is "
            f"{MOST_MESSAGES:,}, or 4,096 ranks. Use fewer ranks, or another algorithm."
        )
    run, place = expand(sizes)
    sources, other = expand(sizes[run])
    return sources, sources - place[sources] + other


def _everyone(groups: Groups, share: float, rounds: int) -> Stage:
    sizes = np.full(len(groups.members) // groups.size, groups.size)
    return groups.stage(*all_pairs(sizes), share, rounds)


def direct(kind: str, groups: Groups) -> list[Stage]:
    """Every member sends each other member its part at once."""
    if kind == "broadcast":
        return [groups.stage(groups.members - groups.place, groups.members, 1, 1)]
    return [_everyone(groups, 1 / groups.size, 1)] * _passes(kind)


def ring(kind: str, groups: Groups) -> list[Stage]:
    n = groups.size
    if kind == "all-to-all":
        return [_everyone(groups, 1 / n, n - 1)]
    rounds = _passes(kind) * (n - 1)
    share = (groups.place < n - 1) * 1.0 if kind == "broadcast" else np.full(1, rounds / n)
    stage = groups.channels(groups.members, groups.at(groups.place + 1), share, rounds)
    return [stage._replace(in_turn=True)]


def _binary_tree(places: Ints, count: Ints) -> tuple[Ints, Ints]:
    """Parents and subtree sizes in a tree whose leaves are at odd places. The root has itself."""
    bit = places & -places
    above = places ^ bit | bit << 1
    size = np.minimum(places + bit, count) - (places - bit + 1)
    return np.where(above < count, above, places ^ bit), np.where(places > 0, size, 0)


def _over_edge(kind: str, below: Floats, size: int) -> tuple[Floats, Floats]:
    """The shares that go up and down a tree's edge, with this part of the members below it."""
    everything, crossing = np.ones_like(below), below * (1 - below) * size
    return {
        "all-reduce": (everything, everything),
        "broadcast": (0 * below, everything),
        "all-gather": (below, 1 - below),
        "reduce-scatter": (1 - below, below),
        "all-to-all": (crossing, crossing),
    }[kind]


def tree(kind: str, groups: Groups) -> list[Stage]:
    """Two binary trees of islands that each carry half, with a chain inside every island.

    An island that forwards in one tree is a leaf of the other, which is mirrored or shifted.
    """
    count, turn = groups.islands, groups.turn
    even = count % 2 == 0
    parent, size = _binary_tree(turn, count)
    other, other_size = _binary_tree(np.where(even, count - 1 - turn, (turn + 1) % count), count)
    other = np.where(even, count - 1 - other, other - 1)
    chained = np.flatnonzero(groups.seat)
    behind = (groups.crowd[groups.island] - groups.seat)[chained]
    lower = np.concatenate((groups.heads, groups.heads, chained))
    upper = np.concatenate((groups.head_at(parent), groups.head_at(other), chained - 1))
    below = np.concatenate((size / count, other_size / count, behind / groups.size))
    part = np.where(np.arange(len(lower)) < 2 * len(turn), 0.5, 1)
    up, down = _over_edge(kind, below, groups.size)
    if kind == "broadcast":  # The root passes half to the root of the second tree.
        second = np.flatnonzero(other_size == 0)
        upper[len(turn) + second] = groups.heads[second - turn[second]]
    ways = 1 if kind == "broadcast" else 2
    stage = groups.channels(
        np.append(lower, upper),
        np.append(upper, lower),
        np.append(up * part, down * part),
        ways * int(count.max() - 1).bit_length(),
    )
    return [stage._replace(local_rounds=ways * int(groups.crowd.max() - 1))]


def halving_doubling(kind: str, groups: Groups) -> list[Stage]:
    """Partners differ in one bit. Other sizes than powers of two shift round, as Bruck's does."""
    n, place, members = groups.size, groups.place, groups.members
    distances = [1 << bit for bit in range((n - 1).bit_length())]

    def exchange(distance: int, share: float) -> Stage:
        partners = place + distance if n & n - 1 else place ^ distance
        return groups.stage(members, groups.at(partners), share, 1)

    if kind == "all-to-all":
        return [exchange(d, np.count_nonzero(np.arange(n) & d) / n) for d in distances]
    if n & n - 1:
        doubling = [exchange(d, min(d, n - d) / n) for d in distances]
    else:  # The nearest partners exchange the most.
        doubling = [exchange(d, 1 / (2 * d)) for d in distances[::-1]]
    if kind == "broadcast":
        scatter = [
            groups.stage(
                members,
                groups.at(place + d),
                (place % (2 * d) == 0) * np.clip(n - place - d, 0, d) / n,
                1,
            )
            for d in distances[::-1]
        ]
        return scatter + doubling
    return doubling[::-1] * (kind != "all-gather") + doubling * (kind != "reduce-scatter")


def hierarchical(kind: str, groups: Groups) -> list[Stage]:
    """Rings inside the islands, and a ring between them in which each member takes its part."""
    crowd, count = groups.crowd[groups.island], groups.islands
    members, heads = groups.members, groups.heads
    if kind == "all-to-all":
        sources, targets = all_pairs(groups.crowd)
        inside = groups.stage(sources, targets, 1 / crowd[sources], 1)
        sources, targets = all_pairs(count[groups.turn == 0])
        shares = groups.crowd[sources] * groups.crowd[targets] / groups.size
        return [inside, groups.channels(heads[sources], heads[targets], shares, 1)]
    local, remote = (crowd - 1) / crowd, _passes(kind) * (count - 1) / count
    if kind == "broadcast":
        remote = (groups.turn < count - 1) * 1.0
    neighbours = members - groups.seat + (groups.seat + 1) % crowd
    inside = groups.stage(members, neighbours, local, int(crowd.max()) - 1)
    rounds = _passes(kind) * (int(count.max()) - 1)
    between = groups.channels(heads, groups.head_at(groups.turn + 1), remote, rounds)
    stages = [inside] * (kind != "all-gather") + [between._replace(in_turn=True)]
    return stages + [inside] * (kind != "reduce-scatter")


ALGORITHMS: dict[str, Callable[[str, Groups], list[Stage]]] = {
    "ring": ring,
    "tree": tree,
    "halving-doubling": halving_doubling,
    "hierarchical": hierarchical,
    "direct": direct,
}
