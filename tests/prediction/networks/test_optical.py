from collections import Counter

import numpy as np
import pytest
from forecasts import cluster, predicted, step, step_times
from hypothesis import given, settings
from hypothesis import strategies as st

from rungauge import RungaugeError
from rungauge.prediction.cluster import Cluster, Network
from rungauge.prediction.networks import Interconnect, circuits

RING = {"collective": "all-reduce", "size": "1GB", "algorithm": "ring"}
LION = 'topology = "hyper-flex-lion"\nrack_nodes = 1\n'
HYBRID = 'topology = "hybrid-optical"\nrack_nodes = 1\nports = 4\n'
DEMANDS = st.builds(
    lambda seed, racks, density: (
        np.random.default_rng(seed).pareto(1, (racks, racks))
        * (np.random.default_rng(seed + 1).random((racks, racks)) < density)
        * (1 - np.eye(racks))
    ),
    *(st.integers(0, 999), st.integers(2, 12), st.sampled_from([0.1, 0.5, 1])),
)


def configured(demand, topology, **keys):
    built = Cluster(
        len(demand), network=Network(topology, 1.0, rack_nodes=1, port_bandwidth=1.0, **keys)
    )
    network = Interconnect(built, demand=demand)
    lit = [
        (c.source, c.target, channel) for c in network.fabric.circuits() for channel in c.channels
    ]
    wiring = network.wiring
    optical = [
        link
        for link, kind in enumerate(wiring.links.kind)
        if wiring.kinds[kind] == "optical circuit"
    ]
    simulated = {wiring.link_name(link): wiring.links.capacity[link] for link in optical}
    assert simulated == Counter(f"rack{source} → rack{target}" for source, target, _ in lit)
    assert len({(source, channel) for source, _, channel in lit}) == len(lit)
    assert len({(target, channel) for _, target, channel in lit}) == len(lit)
    assert all(source != target for source, target, _ in lit)
    return lit


@settings(max_examples=50)
@given(DEMANDS)
def test_no_rack_sends_or_receives_a_wavelength_twice(demand):
    lit = configured(demand, "hyper-flex-lion")
    assert all(channel < len(demand) for *_, channel in lit)
    assert set(zip(*np.nonzero(demand), strict=True)) <= {pair[:2] for pair in lit}


@settings(max_examples=50)
@given(DEMANDS, st.integers(0, 3))
def test_a_cross_connect_joins_each_port_to_one_other(demand, optical):
    lit = configured(demand, "hybrid-optical", ports=4, optical_ports=optical)
    assert all(port < optical for *_, port in lit)
    assert {(target, source, port) for source, target, port in lit} == set(lit)


def test_the_matching_is_of_maximum_weight_and_not_greedy():
    demand = np.zeros((4, 4))
    demand[[0, 1, 2], [1, 2, 3]] = 3, 4, 3
    [matching] = circuits.match_ports(demand, 1, 1)
    assert sorted(map(sorted, matching)) == [[0, 1], [2, 3]]


def test_steering_and_relaying_on_a_ring():
    ideal = 2 * 7 / 8
    for keys, share in (
        ("", 1),
        ('reconfigure = "never"\nrelay = false', 1 / 8),
        ('reconfigure = "never"', 1 / 2),
    ):
        assert step_times(None, cluster(8, LION + keys), **RING) == pytest.approx([ideal / share])
    # Circuits are duplex, so a ring can use only one of a rack's two.
    assert step_times(None, cluster(8, HYBRID + "relay = false"), **RING) == pytest.approx(
        [ideal / 0.75]
    )


def test_reconfiguration_is_paid_once_or_in_every_step():
    [once] = predicted(step(), cluster(8, HYBRID), architecture="ring").predictions
    assert once.setup_s == 0.025
    path = cluster(8, HYBRID + 'reconfigure = "step"\nreconfiguration = "1 s"')
    assert step_times(step(), path, architecture="ring") == pytest.approx([once.step_s + 0.7])
    assert step_times(None, path, **RING)[0] == pytest.approx(
        1 + step_times(None, cluster(8, HYBRID), **RING)[0]
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (LION + "ports = 4\ndimensions = [8]", "need 8 wavelengths"),
        (LION + "dimensions = [2, 2]", "do not fit 8 racks"),
        (HYBRID + "optical_ports = 4", "none for the packet core"),
    ],
)
def test_limits_are_enforced(keys, message):
    with pytest.raises(RungaugeError, match=message):
        predicted(None, cluster(8, keys), **RING)


def test_the_study_compares_at_equal_ports():
    found = predicted(study="optical", ranks=16, size="400MB").predictions
    assert len(found) == 12
    ring = {own.network: own for own in found if own.architecture == "ring"}
    assert ring["hyper-flex-lion"].speedup == pytest.approx(ring["fat-tree"].speedup, rel=1e-3)
    assert ring["hybrid-optical"].speedup < 0.97 * ring["fat-tree"].speedup
    assert [len(own.channels) for own in ring["hyper-flex-lion"].circuits] == [4] * 4
