"""Fits for each sort of collective two efficiencies and an overhead, and two latencies."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rungauge import units
from rungauge.errors import RungaugeError
from rungauge.prediction import choice
from rungauge.prediction.arrays import Floats
from rungauge.prediction.calibration.measurements import Measurement
from rungauge.prediction.cluster import KINDS, SEND, Cluster, Network, Tuning
from rungauge.run.predictions import Fit

_SORTS = (*KINDS, SEND)
_PULL = 0.02  # Towards the other collectives' values, for what the measurements leave open.


class Calibrated(NamedTuple):
    cluster: Cluster
    fits: list[Fit]
    notes: list[str]


class _Series(NamedTuple):
    """The measurements of one collective on one layout."""

    kind: str
    machine: Cluster
    plans: list[choice.Plan]
    sizes: Floats
    seconds: Floats
    weights: Floats


def _series(measurements: Sequence[Measurement], cluster: Cluster) -> list[_Series]:
    grouped = defaultdict(list)
    for own in measurements:
        grouped[own.kind, own.ranks, own.nodes, own.algorithm].append(
            (own.size, own.seconds, own.weight)
        )
    found, stated = [], cluster.node.accelerators
    for (kind, ranks, nodes, algorithm), rows in grouped.items():
        used = -(-ranks // nodes) if nodes else min(ranks, stated)
        if (ranks == used and not cluster.node.link) or (
            ranks > used and not cluster.network.bandwidth
        ):
            continue
        # Nodes that were measured with more accelerators have NICs in proportion.
        each = max(used, stated)
        nics = each * cluster.nics // stated if cluster.network.nics or cluster.railed else 1
        network = Network(bandwidth=cluster.bandwidth / cluster.nics * nics, nics=nics)
        machine = Cluster(-(-ranks // used), replace(cluster.node, accelerators=each), network)
        devices = np.arange(ranks) // used * each + np.arange(ranks) % used
        groups = (
            np.stack((devices, np.roll(devices, -1)), axis=1) if kind == SEND else devices[None]
        )
        plans = choice.plans(kind, algorithm, groups, machine)
        found.append(_Series(kind, machine, plans, *np.array(rows).T))
    return found


def _tuned(cluster: Cluster, table: Floats, latencies: Floats) -> Cluster:
    """`table` has a row for each sort: two efficiencies and an overhead."""
    tuning = Tuning(*(tuple(zip(_SORTS, column.tolist(), strict=True)) for column in table.T))
    node = replace(cluster.node, latency=float(latencies[0]))
    network = replace(cluster.network, latency=float(latencies[1]))
    return replace(cluster, node=node, network=network, tuning=tuning)


def _errors(series: Sequence[_Series], table: Floats, latencies: Floats) -> list[Floats]:
    """Predicted over measured, less one."""
    errors = []
    for own in series:
        machine = _tuned(own.machine, table, latencies)
        times = [plan.seconds(own.kind, own.sizes, machine) for plan in own.plans]
        errors.append(np.min(times, axis=0) / own.seconds - 1)
    return errors


def _solve(series: Sequence[_Series], cluster: Cluster) -> tuple[Floats, Floats]:
    from scipy.optimize import least_squares

    unit = min(own.seconds.min() for own in series)
    weights = np.sqrt(np.concatenate([own.weights for own in series]))
    stated = np.array([cluster.node.latency, cluster.network.latency]) / unit

    def unpack(x: Floats) -> tuple[Floats, Floats]:
        rows = x[2:].reshape(-1, 3)
        return np.column_stack((np.exp(rows[:, :2]), rows[:, 2] * unit)), x[:2] * unit

    def residuals(x: Floats) -> Floats:
        misfit = np.log(np.maximum(1 + np.concatenate(_errors(series, *unpack(x))), 1e-12))
        rows = x[2:].reshape(-1, 3)
        spread = (rows - rows.mean(axis=0)) * (1, 1, 0.1)
        pulls = (spread.ravel(), rows[:, :2].ravel() / 30, (x[:2] - stated) / (1 + stated))
        return np.concatenate((misfit * weights, _PULL * np.concatenate(pulls)))

    start = np.append(np.minimum(stated, 0.1) + 1e-3, np.tile((-0.1, -0.1, 0.1), len(_SORTS)))
    low = np.append((0, 0), np.tile((-25, -25, 0), len(_SORTS)))
    high = np.append((np.inf, np.inf), np.tile((0, 0, np.inf), len(_SORTS)))
    return unpack(least_squares(residuals, start, bounds=(low, high), max_nfev=100).x)


def _fit(measurements: Sequence[Measurement], cluster: Cluster) -> tuple[float, Calibrated]:
    if not (series := _series(measurements, cluster)):
        raise RungaugeError(
            f"The measurements are of links that {cluster.name} does not have. Give it a node.link "
            "for those of one node, or a network.bandwidth for those of several."
        )
    table, latencies = _solve(series, cluster)
    errors = _errors(series, table, latencies)
    # What no measurement depends on follows the other collectives, or else stays as stated.
    known = np.zeros(table.shape, bool)
    for column in (0, 1):
        slower = _errors(series, table * np.where(np.arange(3) == column, 0.98, 1), latencies)
        for own, before, after in zip(series, errors, slower, strict=True):
            known[_SORTS.index(own.kind), column] |= (after - before).max() > 0.002
    known[[_SORTS.index(own.kind) for own in series], 2] = True
    for column, seen in zip(table.T, known.T, strict=True):
        column[~seen] = np.median(column[seen]) if seen.any() else 1
    errors, fits = _errors(series, table, latencies), []
    for kind, row, seen in zip(_SORTS, table.tolist(), known, strict=True):
        if own_errors := [e for own, e in zip(series, errors, strict=True) if own.kind == kind]:
            joined, shares = (
                np.concatenate(own_errors),
                (row[at] if seen[at] else None for at in (0, 1)),
            )
            fits.append(
                Fit(
                    kind,
                    len(joined),
                    next(shares),
                    next(shares),
                    row[2],
                    float(np.abs(joined).mean()),
                )
            )
    notes = [
        f"Latencies are calibrated to {units.format_seconds(round(latencies[0], 9))} inside a node "
        f"and {units.format_seconds(round(latencies[1], 9))} between nodes."
    ]
    for column, place in enumerate(("inside nodes", "between nodes")):
        if not known[:, column].any() and (column or cluster.node.accelerators > 1):
            notes.append(
                f"No measurement tells of the links {place}, which keep their stated rate."
            )
    ideal = _errors(series, np.tile((1.0, 1.0, 0.0), (len(_SORTS), 1)), np.zeros(2))
    if faster := sorted({own.kind for own, e in zip(series, ideal, strict=True) if e.max() > 0.02}):
        notes.append(
            f"Measured {', '.join(faster)} beats the links of {cluster.name}. Calibration never "
            "raises a bandwidth, so check the rates in the file; a switch that reduces "
            "data can also cause this."
        )
    score = np.abs(np.concatenate(errors)).mean() - 0.02 * np.log(table[:, 1]).mean()
    return float(score), Calibrated(_tuned(cluster, table, latencies), fits, notes)


def calibrate(cluster: Cluster, measurements: Sequence[Measurement]) -> Calibrated:
    """Where the file does not count its NICs, the measurements choose between one and one each."""
    score, found = _fit(measurements, cluster)
    each = cluster.node.accelerators
    uneven = any(
        own.nodes and own.nodes > 1 and own.ranks != own.nodes * each for own in measurements
    )
    if uneven and not (cluster.network.nics or cluster.railed):
        other_score, other = _fit(
            measurements, replace(cluster, network=replace(cluster.network, nics=each))
        )
        if other_score < score - 1e-3:
            other.notes.append("The measurements fit best if each accelerator has its own NIC.")
            return other
    return found
