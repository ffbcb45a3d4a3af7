from collections import Counter

import numpy as np
import pytest
from forecasts import cluster, predicted, step_times, write
from rig import corpus

from rungauge import RungaugeError
from rungauge.prediction.calibration import measurements
from rungauge.run import benchmark, documents, folder
from rungauge.run.benchmark import Benchmark, Case, Sample

SIZES = [10**power for power in range(4, 11)]
NEW = "size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
OLD = "size count type redop time algbw busbw error time algbw busbw error"


def planted(size, ranks, rate=0.8e9):
    return 1e-4 + 2 * (ranks - 1) / ranks * size / rate


def log(hosts, header=NEW, tag="", named=True, rate=0.8e9):
    ranks = len(hosts)
    lines = [
        f"#  Rank {n} Group 0 Pid 9 on {host} device 0" for n, host in enumerate(hosts) if named
    ]
    lines += [f"# {header}", "# (B) (elements) (us) (GB/s)", "0 0 float sum -1 9 0.00 0.00 0"]
    for size in SIZES:
        took = planted(size, ranks, rate)
        bus = size / took / 1e9 * 2 * (ranks - 1) / ranks
        figures = f"{took * 1e6:.2f} {size / took / 1e9:.4f} {bus:.4f} N/A"
        lines += [
            f"{size} 1 float sum {'-1' * ('root' in header)} {figures} {figures}",
            "NCCL INFO x",
        ]
    return write("nccl.log", "".join(f"{tag}{line}\r\n" for line in lines))


@pytest.mark.parametrize("style", [{}, {"header": OLD}, {"tag": "[1,0]<stdout>:", "named": False}])
def test_logs_of_every_style(style):
    found = measurements.read(log("abcd", **style))
    assert [(own.kind, own.ranks, own.size) for own in found] == [
        ("all-reduce", 4, s) for s in SIZES
    ]
    assert [own.seconds for own in found] == pytest.approx([planted(s, 4) for s in SIZES], rel=1e-3)


def test_a_planted_efficiency_carries_over_to_more_nodes():
    found = predicted(None, cluster(16), collective="all-reduce", size="1GB", calibrate=log("abcd"))
    assert found.calibration[0].between_share == pytest.approx(0.8, rel=0.005)
    assert found.step_s == pytest.approx(planted(1e9, 16), rel=0.005)


def test_one_accelerator_a_node_shows_that_each_has_its_own_nic():
    path = cluster(4, node='accelerators = 4\nlink = "100 GB/s"')
    found = step_times(
        None, path, collective="all-reduce", size="1GB", calibrate=log("abcd", rate=0.2e9)
    )
    assert found == pytest.approx([planted(1e9, 16)], rel=0.01)


def test_calibration_never_raises_a_bandwidth():
    found = predicted(
        None, cluster(4), collective="all-reduce", size="1GB", calibrate=log("abcd", rate=3e9)
    )
    assert found.step_s >= 1.5
    assert any("beats the links" in note for note in found.assumptions)


def test_a_file_with_no_measurements():
    with pytest.raises(RungaugeError, match="no timed collective"):
        measurements.read(write("empty.log", "# nothing\n1 2 3\n"))


@pytest.mark.optional
def test_real_logs():
    def kinds(name):
        return Counter(
            (m.kind, m.ranks) for m in measurements.read(corpus(f"networks/nccl/{name}.log"))
        )

    assert kinds("aws_batch_no_rank_header") == {("all-reduce", 8): 32}
    assert len(kinds("dgx2_v100_12gpu_2020_format")) == 4
    logs = [
        corpus(f"networks/nccl/h100_{name}.log")
        for name in ("1node_8gpu", "10node_1gpu", "10node_4gpu")
    ]
    path = write(
        "h100.toml",
        'nodes = 10\nnode = {accelerators = 4, link = "450 GB/s"}\n'
        'network = {bandwidth = "1600 Gbit/s"}',
    )
    tested = [own for own in measurements.read(logs[2]) if own.kind == "all-gather"]
    found = step_times(
        None, path, collective="all-gather", size=[own.size for own in tested], calibrate=logs[:2]
    )
    assert np.abs(np.divide(found, [own.seconds for own in tested]) - 1).mean() < 0.1


def test_a_benchmark_run(tmp_path):
    cases = [
        Case(workload="all-reduce", mode="collective", devices=4, size_bytes=size) for size in SIZES
    ]
    samples = [Sample(case=n, elapsed_s=planted(size, 4)) for n, size in enumerate(SIZES)]
    share = folder.claim(tmp_path / "run", documents.manifest(benchmark.BENCH), "a", force=False)
    documents.store(share, documents.recorder(), Benchmark(cases=cases, samples=samples))
    found = step_times(None, cluster(4), collective="all-reduce", size="1GB", calibrate="run")
    assert found == pytest.approx([planted(1e9, 4)], rel=0.005)
