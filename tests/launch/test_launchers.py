"""Real launchers, around `profile` and inside it."""

import subprocess
import sys

import pytest
import rig
from rig import RUNGAUGE, Recorded, mpirun, python, record

JOB = python("launched.py")
INSIDE = [*RUNGAUGE, "profile", "-o", "run", "--", *JOB]


def assert_one_run_of_two_ranks(job):
    assert job.summary.complete
    assert [(rank.rank, rank.steps) for rank in job.summary.ranks] == [(0, 12), (1, 12)]
    assert job.value("SELECT count(DISTINCT rank) FROM functions WHERE name = 'train'") == 2
    # Each all-reduce ends at about the same moment everywhere.
    gap = job.value(
        """SELECT median(gap) FROM (
               SELECT max(start_ns + duration_ns) - min(start_ns + duration_ns) AS gap
               FROM events WHERE name = 'gloo:all_reduce' GROUP BY sequence)"""
    )
    assert gap < 10e6


@pytest.mark.parametrize("flavour", ["mpich", "openmpi"])
def test_around_mpirun(tmp_path, flavour):
    assert_one_run_of_two_ranks(record(tmp_path, [*mpirun(flavour), *JOB]))


@pytest.mark.parametrize("flavour", ["mpich", "openmpi"])
def test_inside_mpirun(flavour):
    done = subprocess.run([*mpirun(flavour), *INSIDE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Next:") == 1
    assert_one_run_of_two_ranks(Recorded("run"))


def test_inside_torchrun():
    launcher = rig.torchrun("")[:-1]
    subprocess.run([*launcher, "--no-python", *INSIDE], check=True)
    assert_one_run_of_two_ranks(Recorded("run"))


def test_clocks_of_nodes_are_aligned_by_collectives(start, monkeypatch):
    """The second node's monotonic clock is a day ahead, and its wall clock 0.4 s."""
    rig.need_root()
    skewed = (
        "import time; now = time.time_ns; time.time_ns = lambda: now() + 400_000_000;"
        "from rungauge.cli import main; main()"
    )
    options = ["profile", "-q", "--job", "pair", "-o", "run", "--", *JOB]
    second = [
        rig.need("unshare"),
        "--time",
        "--monotonic=86400",
        "--fork",
        sys.executable,
        "-c",
        skewed,
    ]
    nodes = []
    for rank, launcher in enumerate((RUNGAUGE, second)):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("SLURMD_NODENAME", f"node{rank}")
        nodes.append(start([*launcher, *options]))
    assert [node.wait() for node in nodes] == [0, 0]
    job = Recorded("run")
    assert_one_run_of_two_ranks(job)
    assert job.summary.coverage["clocks"] == "aligned by collectives"


def in_slurm(*words):
    rig.in_slurm(*words)
    return Recorded("run")


def test_inside_srun():
    job = in_slurm("srun", "-N2", *INSIDE)
    assert_one_run_of_two_ranks(job)
    assert [rank.node for rank in job.summary.ranks] == ["n1", "n2"]


def test_around_srun():
    job = in_slurm(*RUNGAUGE, "profile", "-o", "run", "--", "srun", "-N2", *JOB)
    assert_one_run_of_two_ranks(job)
    assert [rank.node for rank in job.summary.ranks] == ["n1", "n2"]


def test_a_second_launch_does_not_join_the_first(tmp_path):
    words = [*mpirun("mpich"), *RUNGAUGE, "profile", "-o", "run", "--", "true"]
    subprocess.run(words, check=True)
    again = subprocess.run(words, capture_output=True, text=True)
    assert again.returncode != 0
    assert "already holds a run" in again.stderr
    assert Recorded("run").summary.complete
