import subprocess

import pytest
import rig
from rig import build, mpirun, python, record

pytestmark = pytest.mark.parametrize("flavour", ["mpich", "openmpi"])

CALLS = """SELECT name, count(*), sum(bytes), peer FROM events
           WHERE kind = 'mpi' AND rank = ? AND bytes IS NOT NULL GROUP BY ALL"""


def test_c(tmp_path, flavour):
    program = build(f"mpicc.{flavour}", "messages.c")
    job = record(tmp_path, [*mpirun(flavour, 3), program], prefix=rig.unprivileged())
    assert job.process.stdout == "3\n"
    assert [rank.rank for rank in job.summary.ranks] == [0, 1, 2]
    assert set(job.rows(CALLS, 2)) == {
        ("MPI_Irecv", 5, 4000, 1),
        ("MPI_Isend", 5, 4000, 0),
        ("MPI_Recv", 1, 28, 0),
        ("MPI_Send", 1, 4, None),
        ("started send", 2, 6, 1),
        ("started receive", 2, 6, 0),
        ("MPI_Allreduce", 1, 8000, None),
        ("MPI_Allgatherv", 1, 24, None),
        ("MPI_Alltoall", 1, 120, None),
        ("MPI_Ibcast", 1, 10, None),
    }
    assert (job.count("MPI_Waitall"), job.count("MPI_Testall")) == (15, 6)
    assert job.rows(
        "SELECT DISTINCT process_group, sequence FROM events WHERE name = 'MPI_Alltoall'"
    ) == [("world", 2)]
    assert job.rows("FROM messages ORDER BY ALL") == [
        *((0, 1, 5, 4000), (0, 2, 3, 34), (1, 0, 2, 6)),
        *((1, 2, 5, 4000), (2, 0, 5, 4000), (2, 1, 2, 6)),
    ]
    assert job.summary.coverage["mpi"] == "recorded"
    assert "Messages" in job.process.stderr


@pytest.mark.parametrize("bindings", ["mpi", "mpi_f08"])
def test_fortran_counts_each_call_once(tmp_path, flavour, bindings):
    program = build(f"mpifort.{flavour}", "messages.F90", f"-DBINDINGS={bindings}")
    job = record(tmp_path, [*mpirun(flavour), program])
    assert set(job.rows(CALLS, 0)) == {("MPI_Send", 4, 1600, 1), ("MPI_Allreduce", 1, 400, None)}
    assert ("MPI_Recv", 4, 1600, 0) in job.rows(CALLS, 1)
    assert job.count("MPI_Init") == job.count("MPI_Finalize") == 2


def test_mpi4py(tmp_path, monkeypatch, flavour):
    monkeypatch.setenv(
        "MPI4PY_LIBMPI", {"mpich": "libmpich.so.12", "openmpi": "libmpi.so.40"}[flavour]
    )
    if flavour == "mpich":  # Debian's name for it is not the one that mpi4py's wheel links to.
        link = subprocess.check_output(["gcc", "-print-file-name=libmpich.so.12"], text=True)
        (tmp_path / "libmpi.so.12").symlink_to(link.strip())
        monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    job = record(tmp_path, [*mpirun(flavour), *python("with_mpi4py.py")])
    assert set(job.rows(CALLS, 1)) == {
        ("MPI_Recv", 4, 1600, 0),
        ("MPI_Allreduce", 1, 400, None),
        ("MPI_Allgatherv", 1, 16, None),
    }


def test_a_hang_names_the_rank_and_its_function(tmp_path, start_profile, flavour):
    start_profile([*mpirun(flavour), build(f"mpicc.{flavour}", "stuck.c", "-g")])

    def located():
        summary = rig.live_summary("run")
        return summary and [f for f in summary.findings if "never_converges (stuck.c:" in f.message]

    [finding] = rig.eventually(located)
    assert finding.rank == 1
    assert "MPI_Barrier (call 1 of group world)" in finding.message
