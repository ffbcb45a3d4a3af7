import os
import shlex
from pathlib import Path

import pytest
import rig
from pytest import approx
from sweeps import OWN, summary

import rungauge

QUICK = {"runs": 1, "seconds": 0.05}
BENCH = shlex.join([*rig.RUNGAUGE, "bench"])
DRAINED = 'while [ -n "$(squeue -h)" ]; do sleep 0.2; done'


def test_strong_scaling_over_two_hosts(monkeypatch):
    """The stand-in for ssh hands its command to a shell, as ssh does."""
    Path("ssh").write_text('#!/bin/sh\necho "$3" >> reached\nexec sh -c "$4"\n')
    Path("ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}:{os.environ['PATH']}")
    spread = {"nodes": "1,2", "hosts": "127.0.0.1,localhost", "scaling": "strong"}
    one, two = summary(f"{OWN}:classifier", batch=8, **spread, **QUICK).results
    assert sorted(Path("reached").read_text().split()) == ["127.0.0.1", "localhost"]
    assert (one.batch_used, two.batch_used, two.backend) == (8, 4, "gloo")
    assert two.samples_per_s == approx(8 / two.step_s)
    assert two.scaling_efficiency == approx(one.step_s / two.step_s / 2)


def test_collectives_by_size():
    found = summary("collectives", device="cpu", size="4KiB,1MiB", **QUICK)
    assert [(result.status, result.devices) for result in found.results] == [("ok", 2)] * 10
    for result in found.results:
        assert result.bytes_per_s == approx(result.size_bytes / result.step_s)
        factor = 1 if result.workload in ("all-reduce", "broadcast") else 0.5
        assert result.bus_bytes_per_s == approx(factor * result.bytes_per_s)


def test_slurm_runs_a_sweep_on_each_node_and_one_across_them():
    # One node is planted ten times slower, which the other's load cannot explain.
    Path("job").write_text('[ "$SLURMD_NODENAME" = n2 ] && exec sleep 0.5; sleep 0.05')
    rig.in_slurm(
        "sh",
        "-ec",
        f"{BENCH} --command 'sh job' --runs 3 --slurm --each-node -o nodes; {DRAINED}\n"
        f"{BENCH} all-reduce --size 1KiB --nodes 2 --runs 1 --seconds 0.05 --slurm -o across\n"
        f"{DRAINED}",
    )
    nodes = rungauge.summary("nodes")
    assert nodes.complete
    assert [(result.node, result.runs) for result in nodes.results] == [("n1", 3), ("n2", 3)]
    assert [f.message[:5] for f in nodes.findings if f.id == "outlier-node"] == ["On n2"]
    [result] = rungauge.summary("across").results
    assert (result.status, result.nodes, result.devices) == ("ok", 2, 2)


def test_slurms_refusal_leaves_no_run():
    script = f"! {BENCH} launch --slurm --partition absent 2> told"
    rig.in_slurm("sh", "-c", script)
    assert "partition" in Path("told").read_text()
    assert os.listdir() == ["told"]


def test_nodes_that_are_not_there_are_refused(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_NODELIST", raising=False)
    with pytest.raises(rungauge.RungaugeError, match="--nodes 2 needs that many"):
        rungauge.bench("bert", nodes=2)
