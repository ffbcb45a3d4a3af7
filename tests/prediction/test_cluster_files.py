import pytest
from forecasts import cluster, step_times, write
from hypothesis import given
from hypothesis import strategies as st
from rig import corpus

from rungauge import RungaugeError, units
from rungauge.prediction import cluster_files
from rungauge.prediction.networks.site_files import host_list

RING = {"collective": "all-reduce", "size": "1GB", "algorithm": "ring"}


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("100 Gbit/s", 12.5e9),
        ("100Gb/s", 12.5e9),
        ("100gbps", 12.5e9),
        ("3 GB/s", 3e9),
        (" 1 GiB/s", 2**30),
    ],
)
def test_bandwidths(text, rate):
    assert units.bandwidth(text) == rate


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"8 Gbit/s"', "100", "network.bandwidth: 100 is not a bandwidth with a unit"),
        ("8 Gbit/s", "8 gb/s", "bits or bytes"),
        ("8 Gbit/s", "0 GB/s", "not a usable bandwidth"),
        ("bandwidth", "bandwith", "network.bandwith is not a key. Did you mean bandwidth"),
        ("[network]", "", "It belongs at network.bandwidth"),
        ("[network]", "[network]\nlatency = 5", "network.latency: 5 is not a time with a unit"),
        ("[network]", '[network]\ntopology = "fat tre"', "Did you mean fat-tree"),
        ("[network]", '[network]\ntopology = "torus"\ndimensions = [3, 3]', "has 9 nodes"),
        (
            "[network]",
            '[network]\ntopology = "graph"\nlinks = [{between = ["node0", "node1"]}]',
            "no path leads from node0 to node2",
        ),
        ("[node]", "[node]\naccelerators = 8", "node.link is missing"),
        ("nodes = 8", "nodes = 2.5", "nodes: expected int, not 2.5"),
        ("nodes = 8", "nodes = 99999999", "1048576"),
        ("nodes = 8", "nodes 8", "line 1"),
    ],
)
def test_a_mistake_is_named_with_its_place(old, new, message):
    path = write("broken.toml", cluster().read_text().replace(old, new))
    with pytest.raises(RungaugeError, match=rf"^broken\.toml.*{message}"):
        cluster_files.read(path)


def test_a_file_as_windows_saves_it():
    clean = cluster_files.read(path := cluster(8, 'topology = "fat-tree"')).cluster
    text = path.read_text().replace("fat-tree", " Fat Tree").replace("nodes", "Nodes")
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert cluster_files.read(path).cluster == clean


@given(st.lists(st.tuples(st.integers(0, 120), st.integers(0, 5)), min_size=1, max_size=4))
def test_host_lists(spans):
    text = ",".join(f"{low:02}-{low + more:02}" if more else f"{low:02}" for low, more in spans)
    names = [
        f"r{r}n{n:02}x" for r in (1, 2) for low, more in spans for n in range(low, low + more + 1)
    ]
    assert host_list(f"a,r[1-2]n[{text}]x", "") == ["a", *names]


def test_slurm_with_no_root_and_a_node_listed_twice():
    write(
        "topology.conf", "SwitchName=a Nodes=n[0-3]\nswitchname=b\tnodes=n[3-7] LinkSpeed=9 # x\n"
    )
    path = cluster(0, 'file = "topology.conf"\noversubscription = 8')
    assert len(cluster_files.read(path).notes) == 3
    assert step_times(None, path, **RING) == pytest.approx([2 * 7 / 4])
    assert step_times(None, "topology.conf", bandwidth="1GB/s", **RING) == pytest.approx([7 / 4])
    with pytest.raises(RungaugeError, match="states no bandwidth"):
        cluster_files.read("topology.conf")
    write("topology.conf", "SwitchName=a Nodes=n[3-0]")
    with pytest.raises(RungaugeError, match="line 1"):
        cluster_files.read(path)


def test_astra_sim_means_gibibytes_and_nanoseconds():
    text = "topology: [Switch, Ring]\nnpus_count: [2, 4]\nbandwidth: [4, 1]\nlatency: [500, 1000]"
    inside, between = 2 * (1e-6 + 0.5 / 4), 6 * (1e-6 + 0.5 / 4)
    found = step_times(
        None, write("a.yml", text), collective="all-reduce", size="1GiB", algorithm="hierarchical"
    )
    assert found == pytest.approx([inside + between], rel=1e-9)


@pytest.mark.optional
@pytest.mark.parametrize(
    ("name", "devices"),
    [
        ("slurm/no_root.conf", 24),
        ("slurm/topograph_3level.conf", 96),
        ("slurm/topograph_block.conf", 96),
        ("astra-sim/HGX-H100-validated.yml", 8),
        ("astra-sim/hgx_h100_32gpu.yml", 32),
    ],
)
def test_real_files(name, devices):
    path = corpus(f"networks/{name}")
    assert cluster_files.read(path, 1e9).cluster.devices == devices
    if name.startswith("slurm"):
        assert step_times(None, path, bandwidth="1GB/s", **RING) == pytest.approx([2 - 2 / devices])
