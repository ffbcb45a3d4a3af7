import numpy as np
import pytest
from forecasts import cluster, predicted, step_times
from hypothesis import given, settings
from hypothesis import strategies as st

from rungauge import RungaugeError
from rungauge.prediction import cluster_files
from rungauge.prediction.cluster import Axis, Cable, Cluster, Network, Node
from rungauge.prediction.networks import OPTICAL, Interconnect

RING = {"collective": "all-reduce", "size": "1GB", "algorithm": "ring"}
EXCHANGE = {"collective": "all-to-all", "size": "1GB"}
TREE = 'topology = "fat-tree"\nrack_nodes = 4\n'


@st.composite
def clusters(draw):
    topology, nodes = draw(st.sampled_from(cluster_files.TOPOLOGIES)), draw(st.integers(2, 20))
    names = [f"node{n}" for n in range(nodes)] + ["a", "b"]
    pairs = st.lists(st.tuples(*[st.sampled_from(names)] * 2), max_size=9)
    cables = [(name, draw(st.sampled_from(names[:at]))) for at, name in enumerate(names) if at]
    shapes = st.sampled_from(["ring", "switch", "mesh"])
    network = Network(
        *(topology, 1e9),
        routing=draw(st.sampled_from(["adaptive", "ecmp"])),
        rack_nodes=draw(st.integers(1, 4)),
        pod_racks=draw(st.integers(1, 3)),
        relay=draw(st.booleans()),
        ports=draw(st.sampled_from([None, 12])),
        links=tuple(Cable(ends) for ends in cables + draw(pairs)),
        axes=(Axis(draw(shapes), 3, 1e9), Axis(draw(shapes), nodes, 1e9)),
    )
    return Cluster(nodes * (3 if topology == "grid" else 1), network=network)


@settings(max_examples=120)
@given(clusters())
def test_a_route_takes_all_its_bytes_from_source_to_target(built):
    sources, targets = np.nonzero(1 - np.eye(built.nodes))
    demand = 1 - np.eye(built.racks) if built.network.topology in OPTICAL else None
    network = Interconnect(built, demand=demand)
    hops, links = network.route(sources, targets), network.wiring.links
    surplus = np.zeros((len(sources), network.wiring.vertices))
    np.add.at(surplus, (hops.row, links.head[hops.link]), hops.share)
    np.add.at(surplus, (hops.row, links.tail[hops.link]), -hops.share)
    surplus[np.arange(len(sources)), network.fabric.endpoints[sources]] += 1
    surplus[np.arange(len(sources)), network.fabric.endpoints[targets]] -= 1
    assert np.abs(surplus).max() < 1e-9


def test_oversubscription_slows_what_crosses_racks():
    path = cluster(16, TREE + "oversubscription = 4")
    [found] = predicted(None, path, **EXCHANGE).predictions
    assert found.step_s == pytest.approx(4 * 12 / 16)
    assert found.limiting_link == "leaf0 → spine0"
    assert step_times(None, path, placement="packed,striped", **RING) == pytest.approx(
        [15 / 8, 4 * 15 / 8]
    )


def test_ecmp_collides_where_adaptive_routing_does_not():
    adaptive, hashed = (
        step_times(None, cluster(32, TREE + f'routing = "{name}"'), placement="striped", **RING)[0]
        for name in ("adaptive", "ecmp")
    )
    assert adaptive == pytest.approx(31 / 16)
    assert round(hashed / adaptive, 9) in (2, 3, 4)


def test_a_torus_shares_its_cables_among_distant_pairs():
    path = cluster(16, 'topology = "torus"\ndimensions = [16]')
    assert step_times(None, path, **EXCHANGE) == pytest.approx([16 / 8])


def test_a_dragonflys_ring_is_held_by_one_global_link():
    path = cluster(20, 'topology = "dragonfly"\nrack_nodes = 1\ngroup_racks = 2')
    assert step_times(None, path, **RING) == pytest.approx([2 * 19 / 20 / (2 / 9)])


def test_rails_are_changed_inside_the_sending_node():
    built = Cluster(2, Node(None, 4, 1e11), Network("rail", 4e9, rack_nodes=2))
    network = Interconnect(built)
    names = set(map(network.wiring.link_name, network.route(np.array([0]), np.array([6])).link))
    assert names == {
        *("node0.gpu0 → node0.switch", "node0.switch → node0.gpu2"),
        *("node0.rail2 → leaf2", "leaf2 → node1.rail2"),
    }


def test_an_accelerator_has_only_its_own_nic():
    node = 'accelerators = 4\nlink = "100 GB/s"'
    for nics, slowdown in ((1, 1), (4, 4)):
        path = cluster(2, f"nics = {nics}", node)
        assert step_times(None, path, ranks=2, placement="spread", **RING) == pytest.approx(
            [slowdown]
        )
        assert step_times(None, path, **RING) == pytest.approx([7 / 4])


def test_failed_links():
    path = cluster(8, TREE + "oversubscription = 2")
    assert step_times(None, path, fail="leaf0:spine0", **EXCHANGE) == pytest.approx([2])
    assert step_times(None, path, fail="node1:leaf0=25%", **RING) == pytest.approx([7])
    with pytest.raises(RungaugeError, match=r"disconnected.*node1"):
        predicted(None, path, fail="node1:leaf0", **RING)
    with pytest.raises(RungaugeError, match=r"no such link.*node1:leaf0"):
        predicted(None, path, fail="node1:leaf7", **RING)
    path = cluster(4, 'topology = "torus"\ndimensions = [4]')
    assert step_times(None, path, fail="node0:node1", **EXCHANGE) == pytest.approx([1])
