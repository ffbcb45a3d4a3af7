"""Chooses optical circuits for a rack-to-rack demand, and spreads the demand over them."""

import heapq

import numpy as np

from rungauge.prediction.arrays import Floats, Ints

_CANDIDATES = 8  # The partners of each rack that a matching considers.
_RELAYED_PATHS = 20_000


def match_ports(demand: Floats, optical_ports: int, ports: int) -> list[list[tuple[int, int]]]:
    """For each optical port, pairs of racks: a maximum-weight matching on the demand still unmet.

    A circuit meets as much as one port must carry if the busiest rack uses all of its ports.
    """
    import networkx

    racks = np.arange(len(demand))
    carried = max(demand.sum(axis=0).max(), demand.sum(axis=1).max()) / ports
    unmet, matchings = demand.copy(), []
    for port in range(optical_ports if carried else 0):
        gain = np.minimum(unmet, carried) / carried + 1e-3 * (unmet + demand) / (ports * carried)
        weight = np.ceil(1e6 * (gain + gain.T)).astype(np.int64)
        # Equal partners are taken in rotation, so that they do not all crowd onto the first racks.
        rotation = (racks - racks[:, None] - port * _CANDIDATES) % len(racks)
        best = np.argsort(rotation - weight * len(racks), axis=1)[:, :_CANDIDATES]
        graph: networkx.Graph[int] = networkx.Graph()
        graph.add_weighted_edges_from(
            (rack, partner, int(weight[rack, partner]))
            for rack, partners in enumerate(best.tolist())
            for partner in partners
            if weight[rack, partner]
        )
        matchings.append(sorted(networkx.max_weight_matching(graph)))
        for one, other in matchings[-1]:
            unmet[[one, other], [other, one]] -= carried
        unmet = unmet.clip(0)
    return matchings


def steer(demand: Floats, wavelengths: int) -> Ints:
    """Wavelengths for each pair, with no more than `wavelengths` leaving or reaching a rack.

    Every pair with traffic keeps one. The rest go one by one to the pair with the most traffic a
    wavelength, and those that nobody can use go back to pairs that have none, for relaying.
    """
    counts = (demand > 0).astype(np.int64)
    sent, received = counts.sum(axis=1), counts.sum(axis=0)
    racks = range(len(demand))
    queue = [(-demand[a, b], (b - a) % len(racks), a, b) for a in racks for b in racks if a != b]
    heapq.heapify(queue)
    while queue:
        _, distance, a, b = heapq.heappop(queue)
        if sent[a] < wavelengths and received[b] < wavelengths:
            counts[a, b] += 1
            sent[a] += 1
            received[b] += 1
            if demand[a, b]:
                heapq.heappush(queue, (-demand[a, b] / counts[a, b], distance, a, b))
    return counts


def colour(counts: Ints, wavelengths: int) -> list[list[tuple[int, int]]]:
    """For each wavelength, pairs in which no rack sends twice or receives twice.

    Once padded so that every row and column sums to `wavelengths`, the matrix always holds a
    perfect matching, and taking one out leaves such a matrix again.
    """
    from scipy.optimize import linear_sum_assignment

    wanted, padded = counts.copy(), counts.copy()
    while (short := wavelengths - padded.sum(axis=1)).any():
        room = wavelengths - padded.sum(axis=0)
        padded[short.argmax(), room.argmax()] += min(short.max(), room.max())
    colours = []
    for _ in range(wavelengths):
        sources, targets = linear_sum_assignment(padded > 0, maximize=True)
        real = wanted[sources, targets] > 0
        padded[sources, targets] -= 1
        wanted[sources[real], targets[real]] -= 1
        colours.append(list(zip(sources[real].tolist(), targets[real].tolist(), strict=True)))
    return colours


def _paths(pairs: Ints, counts: Ints, core_ports: int, relay: bool) -> tuple[Ints, Ints]:
    """Each candidate path's pair, and its up to four links as `balance` numbers them, or -1."""
    racks = len(counts)
    source, target = np.divmod(pairs, racks)

    def leg(tail: Ints, head: Ints) -> Ints:
        lit = counts[tail, head] > 0
        up = np.where(lit, tail * racks + head, racks**2 + tail)
        return np.stack((up, np.where(lit, -1, racks**2 + racks + head)), axis=1)

    which = [np.flatnonzero(counts[source, target])]
    links = [np.pad(pairs[which[0], None], ((0, 0), (0, 3)), constant_values=-1)]
    if core_ports:
        which.append(np.arange(len(pairs)))
        through_core = np.stack((source, racks + target), axis=1) + racks**2
        links.append(np.pad(through_core, ((0, 0), (0, 2)), constant_values=-1))
    if relay:
        via = ((source + target)[:, None] + np.arange(racks)) % racks
        lit = (counts[source[:, None], via] > 0) * 1 + (counts[via, target[:, None]] > 0)
        usable = (lit >= 2 - bool(core_ports)) & (via != source[:, None]) & (via != target[:, None])
        row, column = np.nonzero(usable & (usable.cumsum(axis=1) <= _RELAYED_PATHS // len(pairs)))
        which.append(row)
        middle = via[row, column]
        links.append(np.hstack((leg(source[row], middle), leg(middle, target[row]))))
    return np.concatenate(which), np.concatenate(links)


def balance(
    demand: Floats, counts: Ints, core_ports: int, relay: bool
) -> tuple[Ints, Ints, Floats]:
    """Splits each pair's traffic over its paths so that the busiest link has the least to do.

    Returns pairs (`a * racks + b`) in order, links, and shares. A circuit is numbered as its pair
    is; then come each rack's link up to the packet core, and each rack's link down.
    """
    from scipy.optimize import linprog
    from scipy.sparse import coo_array, hstack

    pairs = np.flatnonzero(demand)
    pair, links = _paths(pairs, counts, core_ports, relay)
    path, place = np.nonzero(links >= 0)
    used, row = np.unique(links[path, place], return_inverse=True)
    capacity = np.append(counts, np.full(2 * len(counts), core_ports))[used]
    load = demand.flat[pairs][pair[path]] / demand.max() / capacity[row]
    count = len(pair)
    solved = linprog(
        # The last variable is the busiest link's time. Short paths only break ties.
        np.append(1e-5 * np.bincount(path, load * capacity[row]) / len(pairs) / capacity.max(), 1),
        A_ub=hstack((coo_array((load, (row, path))), -np.ones((len(used), 1)))),
        b_ub=np.zeros(len(used)),
        A_eq=coo_array((np.ones(count), (pair, np.arange(count))), (len(pairs), count + 1)),
        b_eq=np.ones(len(pairs)),
    )
    shares = np.where(solved.x[:-1] > 1e-9, solved.x[:-1], 0)
    shares /= np.bincount(pair, shares)[pair]
    kept = np.flatnonzero(shares[path])
    kept = kept[np.argsort(pair[path[kept]], kind="stable")]
    return pairs[pair[path[kept]]], used[row[kept]], shares[path[kept]]
