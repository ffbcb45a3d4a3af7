import sys

import numpy as np
import pytest
import rig
import traces
from forecasts import cluster, predicted, step, step_times

import rungauge
from rungauge import RungaugeError

COMPUTE = 0.31


def test_architectures():
    found = step_times(
        step(), cluster(), architecture="ring,parameter-server,sharded-server,peer-to-peer"
    )
    assert found == pytest.approx(COMPUTE + 0.1 * np.array([7 / 4, 14, 7 / 4, 7]))


def test_buckets_overlap_with_backward_until_the_network_falls_behind():
    assert step_times(step(), cluster(), bucket_size="10MB,100MB") == pytest.approx(
        [COMPUTE + 0.0175, COMPUTE + 0.175]
    )
    slow = step_times(step(), cluster(), bucket_size="10MB", bandwidth="0.1GB/s")
    assert slow == pytest.approx([0.1 + 0.02 + 1.75 + 0.01])


def test_a_tensor_is_never_split_between_buckets():
    found = step_times(step('["2 MB", "8 MB", "90 MB"]'), cluster())
    assert found == pytest.approx([COMPUTE + 0.098 * 7 / 4])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"compression": 4}, COMPUTE + 0.175 / 4),
        ({"speed": 2}, COMPUTE / 2 + 0.175),
        ({"straggler": 1.5}, COMPUTE * 1.5 + 0.175),
        ({"ranks": 1}, COMPUTE),
    ],
)
def test_what_ifs(change, expected):
    [found] = predicted(step(), cluster(), architecture="ring", **change).predictions
    assert found.step_s == pytest.approx(expected)
    assert found.compute_s + found.exposed_communication_s == pytest.approx(expected)
    assert found.speedup == pytest.approx(found.ranks * COMPUTE / change.get("speed", 1) / expected)


def test_stale_ranks_overlap_their_steps_with_the_server():
    found = step_times(
        step(), cluster(), architecture="parameter-server", staleness=3, servers="1,8"
    )
    # Eight shards keep up. One server's link is duplex, and only the pushes' time remains.
    assert found == pytest.approx([0.7, COMPUTE], rel=0.02)


def test_jobs_slow_each_other_only_on_links_that_they_share():
    path = cluster(8, 'topology = "fat-tree"\nrack_nodes = 2\noversubscription = 2')
    found = step_times(
        step(),
        path,
        architecture="ring",
        placement="packed,striped",
        alongside=f"{step('100000000000', 'big.toml')}@4",
    )
    assert found[0] == pytest.approx(COMPUTE + 0.15)
    assert found[1] == pytest.approx(COMPUTE + 0.3, rel=0.01)


def test_a_device_trace_loses_its_waits_and_keeps_its_straggler():
    run = traces.imported(traces.ranks(lates=(0, 2000), transfer=3000)).path
    [found] = predicted(run, cluster(4), algorithm="ring").predictions
    assert found.compute_s == pytest.approx(0.013, abs=5e-5)
    assert found.step_s == pytest.approx(found.compute_s + 0.004 * 1.5, abs=1e-5)
    replayed = predicted(run, replay=True)
    assert replayed.step_s == pytest.approx(replayed.measured_step_s, rel=0.005)


def test_a_real_gloo_run(recorded):
    sent = recorded.value("SELECT max(bytes) FROM events WHERE name = 'gloo:all_reduce'")
    slowest = max(rank.step_s - rank.phases.communication_s for rank in recorded.summary.ranks)
    summary = predicted(recorded.path, cluster(64), bandwidth="1 B/s")
    assert summary.step_s == pytest.approx(2 * 63 / 64 * sent, rel=0.05)
    assert 0.8 * slowest < summary.predictions[0].compute_s < 1.1 * recorded.summary.step_s
    assert predicted(recorded.path, replay=True).step_s == pytest.approx(
        recorded.summary.step_s, rel=0.2
    )


def test_a_single_process_gives_the_sizes_of_its_gradients(tmp_path):
    program = """import torch
model = torch.nn.Sequential(torch.nn.Linear(100, 50), torch.nn.Linear(50, 2))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(8):
    model(torch.ones(100)).sum().backward()
    optimizer.step()"""
    run = rig.record(tmp_path, [sys.executable, "-c", program]).path
    [found] = predicted(run, cluster(2)).predictions
    assert found.links[0].bytes == pytest.approx(4 * (101 * 50 + 51 * 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": 9}, "9 ranks do not fit on cluster, which has 8 devices"),
        ({"ranks": "1,024"}, "'024' is not a whole number"),
        ({"ranks": 10**9}, "limit of 1,048,576"),
        ({"bandwidth": 100}, "--bandwidth: '100' is not a bandwidth with a unit"),
        ({"architecture": "rign"}, "Did you mean ring"),
        ({"staleness": 1}, "needs --architecture parameter-server"),
        ({"bucket_size": 10}, "over 100,000 buckets"),
        ({"replay": True}, "Leave out --cluster"),
    ],
)
def test_refusals(options, message, tmp_path):
    with pytest.raises(RungaugeError, match=message):
        predicted(step(), cluster(), **options)
    assert not (tmp_path / "predicted").exists()


def test_a_large_job_is_a_small_simulation():
    run = rungauge.predict(
        step(), cluster(100_000, 'topology = "fat-tree"'), ranks=100_000, architecture="ring"
    )
    assert rungauge.summary(run).step_s == pytest.approx(COMPUTE + 0.2, rel=1e-4)
    with pytest.raises(RungaugeError, match="4,096 ranks"):
        predicted(step(), "ethernet-10g", ranks=100_000, architecture="peer-to-peer")


@pytest.mark.optional
@pytest.mark.parametrize("name", ["a100_ddp_rank0", "dlrm_8_ranks"])
def test_real_traces_replay(name):
    found = predicted(traces.imported(*traces.corpus("kineto").glob(f"{name}*")).path, replay=True)
    assert found.step_s == pytest.approx(found.measured_step_s, rel=0.03)
