"""Real jobs, each with one planted fault. `benchmarks/explaining.py` judges the estimates."""

import pytest
import rig
from pytest import approx
from rig import PROGRAMS, build, python, record, torchrun

pytestmark = pytest.mark.alone


def planted_line(fault, program="faults.py"):
    lines = enumerate((PROGRAMS / program).read_text().splitlines(), 1)
    return next(
        (f"{PROGRAMS / program}:{n}" for n, line in lines if line.endswith(f"# {fault}")), None
    )


@pytest.mark.parametrize(
    "fault",
    [
        *("data-loading", "straggler", "communication", "garbage-collection"),
        *("recompilation", "checkpoint", "memory-growth", "oversubscription"),
    ],
)
def test_the_planted_fault_comes_first(tmp_path, fault):
    launch = torchrun if fault in ("straggler", "communication") else python
    first = record(tmp_path, launch("faults.py", fault), "--rate", 100).summary.findings[0]
    assert (first.id, first.source) == (fault, planted_line(fault))
    assert first.rank == (1 if fault == "straggler" else None)
    if fault in ("data-loading", "straggler"):
        assert first.saving_s == approx(0.02, rel=0.25)
    if fault == "memory-growth":
        assert float(first.message.split()[5]) == approx(4, rel=0.25)


def test_a_healthy_job_gets_none(tmp_path):
    assert record(tmp_path, python("faults.py", "healthy")).summary.findings == []


@pytest.mark.parametrize("runtime", ["openmp", "mpi"])
def test_imbalance(tmp_path, runtime):
    if runtime == "openmp":
        job = [build("gcc", "uneven.c", "-g", "-fopenmp")]
    else:
        job = [*rig.mpirun("mpich"), build("mpicc.mpich", "uneven.c", "-g")]
    first = record(tmp_path / "uneven", job).summary.findings[0]
    assert (first.id, first.saving_s) == (f"{runtime}-imbalance", approx(0.6, rel=0.25))
    assert "in refine (uneven.c:" in first.message
    assert record(tmp_path / "even", [*job, "even"]).summary.findings == []
