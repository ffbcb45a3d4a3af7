"""Turns stages of messages into the engine's routes."""

from collections.abc import Iterator

import numpy as np

from rungauge.prediction.arrays import Floats, Ints, offsets, scramble, sum_by, totals
from rungauge.prediction.cluster import Cluster
from rungauge.prediction.collectives import Stage
from rungauge.prediction.engine import Routes
from rungauge.prediction.networks import Interconnect

_BATCH = 1 << 17  # Messages that are routed at a time.


def _batches(stages: list[Stage]) -> Iterator[tuple[Ints, Ints, Ints, Floats]]:
    """Messages with their stages' numbers: many small stages together, a large one in pieces."""
    held: list[tuple[Ints, Ints, Ints, Floats]] = []
    count = 0
    for number, stage in enumerate(stages):
        for first in range(0, len(stage.shares), _BATCH):
            part = slice(first, first + _BATCH)
            shares = stage.shares[part]
            held.append(
                (np.full(len(shares), number), stage.sources[part], stage.targets[part], shares)
            )
            count += len(shares)
            if count >= _BATCH or number == len(stages) - 1:
                numbers, sources, targets, shares = map(np.concatenate, zip(*held, strict=True))
                yield numbers, sources, targets, shares
                held, count = [], 0


def rack_demand(stages: list[Stage], sizes: Floats, cluster: Cluster) -> Floats:
    """The bytes from each rack to each other."""
    racks, each = cluster.racks, cluster.rack_nodes * cluster.node.accelerators
    demand = np.zeros((racks, racks))
    for number, sources, targets, shares in _batches(stages):
        # A message of no bytes still needs a path.
        amounts = shares * np.maximum(sizes[number], 1)
        np.add.at(demand, (sources // each, targets // each), amounts)
    np.fill_diagonal(demand, 0)
    return demand


class Loads:
    """For each stage, its latency and the share of its size that each link carries."""

    def __init__(self, stages: list[Stage], network: Interconnect) -> None:
        links, count = network.wiring.links, len(stages)
        longest, weighted, width = np.zeros(count), np.zeros(count), len(links.capacity)
        keys, amounts = [np.zeros(0, np.int64)], [np.zeros(0)]
        for number, sources, targets, shares in _batches(stages):
            hops = network.route(sources, targets)
            latency = totals(hops.row, hops.share * links.latency[hops.link], len(shares))
            np.maximum.at(longest, number, latency)
            weighted += totals(number, latency * shares, count)
            first = number[0]
            key, amount = sum_by(
                (number - first)[hops.row] * width + hops.link, shares[hops.row] * hops.share
            )
            keys.append(key + first * width)
            amounts.append(amount)
        key, self.share = sum_by(np.concatenate(keys), np.concatenate(amounts))
        self.stage, self.link = np.divmod(key, max(width, 1))
        self.latency = np.array(
            [
                stage.rounds * (total / stage.shares.sum() if stage.in_turn else most)
                + stage.local_rounds * network.cluster.node.latency
                for stage, total, most in zip(stages, weighted, longest, strict=True)
            ]
        )


def distinct_links(
    route: Ints, link: Ints, weight: Floats, capacity: Floats, routes: int
) -> Routes:
    """Keeps one of each set of links that every route loads alike, since they limit alike.

    That leaves a handful of links of a symmetric job, however large. `route` is in order.
    """
    salt = 1 + scramble(np.arange(routes)) / 2**53
    used, signature = sum_by(link, salt[route] * weight / capacity[link])
    kept = used[np.unique(signature, return_index=True)[1]]
    number = np.full(len(capacity), -1)
    number[kept] = np.arange(len(kept))
    rows = np.flatnonzero(number[link] >= 0)
    first = offsets(np.bincount(route[rows], minlength=routes))
    return Routes(capacity[kept], first, number[link[rows]], weight[rows])
