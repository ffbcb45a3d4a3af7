import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rungauge.prediction.cluster import KINDS, Cluster, Network, Node
from rungauge.prediction.collectives import ALGORITHMS, Groups
from rungauge.prediction.simulation import simulate
from rungauge.prediction.work import Work

RATE, LATENCY, SIZE = 1e9, 1e-3, 1e9


def seconds(kind, algorithm, cluster, size=SIZE):
    work = Work(cluster.devices)
    work.collective(kind, range(cluster.devices), size, algorithm=algorithm)
    return simulate(work, cluster).end_s


def switch(nodes):
    return Cluster(nodes, network=Network("switch", RATE, LATENCY))


# Latencies, and sizes over the rate, for n ranks and log = ceil(log2 n).
FORMS = {
    ("ring", "all-reduce"): lambda n, log: (2 * (n - 1), 2 * (n - 1) / n),
    ("ring", "all-gather"): lambda n, log: (n - 1, (n - 1) / n),
    ("ring", "reduce-scatter"): lambda n, log: (n - 1, (n - 1) / n),
    ("ring", "all-to-all"): lambda n, log: (n - 1, (n - 1) / n),
    ("ring", "broadcast"): lambda n, log: (n - 1, 1),
    ("tree", "all-reduce"): lambda n, log: (2 * log, 2),
    ("tree", "broadcast"): lambda n, log: (log, 1),
    ("halving-doubling", "all-reduce"): lambda n, log: (2 * log, 2 * (n - 1) / n),
    ("halving-doubling", "all-gather"): lambda n, log: (log, (n - 1) / n),
    ("halving-doubling", "reduce-scatter"): lambda n, log: (log, (n - 1) / n),
    ("halving-doubling", "broadcast"): lambda n, log: (2 * log, 2 * (n - 1) / n),
    ("halving-doubling", "all-to-all"): lambda n, log: (log, sum(map(int.bit_count, range(n))) / n),
    ("direct", "all-reduce"): lambda n, log: (2, 2 * (n - 1) / n),
    ("direct", "all-to-all"): lambda n, log: (1, (n - 1) / n),
    ("direct", "broadcast"): lambda n, log: (1, n - 1),
}


@pytest.mark.parametrize("ranks", [7, 8, 12, 64])
@pytest.mark.parametrize(("algorithm", "kind"), FORMS)
def test_closed_forms(algorithm, kind, ranks):
    latencies, sizes = FORMS[algorithm, kind](ranks, (ranks - 1).bit_length())
    expected = latencies * LATENCY + sizes * SIZE / RATE
    assert seconds(kind, algorithm, switch(ranks)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("nics", [1, 4])
@pytest.mark.parametrize(
    ("kind", "inside", "between"),
    [
        ("all-reduce", (6, 1.5), (4, 4 / 3)),
        ("all-gather", (3, 0.75), (2, 2 / 3)),
        ("reduce-scatter", (3, 0.75), (2, 2 / 3)),
        ("broadcast", (6, 1.5), (2, 1)),
        ("all-to-all", (1, 0.75), (1, 4 * 2 / 3)),
    ],
)
def test_hierarchical_closed_forms(kind, inside, between, nics):
    cluster = Cluster(
        3, Node(None, 4, 10 * RATE, 1e-5), Network("switch", RATE, LATENCY, nics=nics)
    )
    expected = np.dot(inside, (1e-5, 0.1)) + np.dot(between, (LATENCY, 1))
    assert seconds(kind, "hierarchical", cluster) == pytest.approx(expected, rel=1e-9)


@given(
    st.sampled_from(KINDS),
    st.sampled_from(list(ALGORITHMS)),
    st.integers(2, 40),
    st.sampled_from([1, 4]),
    st.booleans(),
)
def test_every_rank_receives_what_it_lacks(kind, algorithm, ranks, island, striped):
    stages = ALGORITHMS[algorithm](kind, Groups(np.arange(ranks)[None], island, striped))
    received = sum(np.bincount(own.targets, own.shares, ranks) for own in stages)
    lacking = {"reduce-scatter": 1 / ranks, "broadcast": 1}.get(kind, (ranks - 1) / ranks)
    by_island = np.add.reduceat(received, np.arange(0, ranks, island))
    assert (
        by_island[kind == "broadcast" :] >= lacking * (1 - 1 / max(1, ranks // island)) - 1e-9
    ).all()
    if island == 1:
        assert (received[kind == "broadcast" :] >= lacking - 1e-9).all()


def test_a_merged_ring_takes_as_long_as_its_messages_one_by_one():
    cluster = Cluster(
        8, network=Network("fat-tree", RATE, LATENCY, 0, rack_nodes=2, oversubscription=5)
    )
    work = Work(8)
    sent = np.array([work.send(rank, (rank + 1) % 8, np.full(14, SIZE / 8)) for rank in range(8)])
    work.chain(sent)
    work.after(sent[:, 1:], np.roll(sent, 1, axis=0)[:, :-1])
    assert seconds("all-reduce", "ring", cluster) == pytest.approx(simulate(work, cluster).end_s)


def test_the_default_is_a_tree_for_small_sizes_and_a_ring_for_large_ones():
    cluster = switch(64)
    for size, best in ((1e3, "tree"), (1e12, "ring")):
        assert seconds("all-reduce", None, cluster, size) == seconds(
            "all-reduce", best, cluster, size
        )


@pytest.mark.parametrize("kind", ["all-gather", "reduce-scatter", "all-to-all"])
def test_trees_of_four(kind):
    """Rank 2 joins three lone ranks in one tree, and is a leaf of the other."""
    lone, rest = 1 / 4, 3 / 4
    forwarded = {"all-gather": 3 * rest + lone, "reduce-scatter": 3 * lone + rest}
    busiest = max(forwarded.values()) / 2 if kind in forwarded else 4 * (lone * rest * 4) / 2
    assert seconds(kind, "tree", switch(4)) == pytest.approx(4 * LATENCY + busiest)
