"""Small files of our own in Nsight's, TAU's and OTF2's formats."""

import sqlite3
from contextlib import closing
from pathlib import Path

import otf2
import pytest
from pytest import approx
from traces import imported

from rungauge import RungaugeError


def test_nsight():
    pids = [1 << 48 | pid << 24 for pid in (900, 800)]
    with closing(sqlite3.connect("report ?#.sqlite")) as database, database:

        def table(name, columns, *rows):
            database.execute(f"CREATE TABLE {name} ({columns})")
            database.executemany(
                f"INSERT INTO {name} VALUES ({','.join('?' * len(rows[0]))})", rows
            )

        table(
            "StringIds",
            "id, value",
            (1, "gemm(float*)"),
            (2, "cudaLaunchKernel_v7000"),
            (3, "step 4"),
        )
        table(
            "CUPTI_ACTIVITY_KIND_KERNEL",
            "start, end, deviceId, streamId, correlationId, globalPid, demangledName",
            *((300, 900, device, 7, 5, pid, 1) for device, pid in enumerate(pids)),
        )
        table(
            "CUPTI_ACTIVITY_KIND_RUNTIME",
            "start, end, globalTid, correlationId, nameId",
            *((200, 250, pid + 9, 5, 2) for pid in pids),
        )
        table(
            "NVTX_EVENTS",
            "start, end, eventType, text, textId, globalTid",
            (100, 1000, 59, None, 3, pids[0] + 9),
            (150, 280, 59, "aten::mm, seq = 3, op_id = 77", None, pids[0] + 9),
            (100, None, 75, "a domain", None, pids[0] + 9),
        )
        table(
            "META_DATA_CAPTURE",
            "name, value",
            ("PROCESS_0:COMMAND", "train"),
            ("PROCESS_0:ARGUMENT_0", "--hf-token=planted"),
            ("PROCESS_0:ENVIRONMENT_VARIABLE", "KEY=planted"),
        )
    job = imported("report ?#.sqlite")
    assert job.rows(
        """SELECT k.rank, k.pid, k.step, k.duration_ns, l.name, o.kind, o.name FROM events k
           JOIN events l ON l.id = k.parent LEFT JOIN events o ON o.id = l.parent
           WHERE k.kind = 'kernel' ORDER BY 1"""
    ) == [
        (0, 900, 4, 600, "cudaLaunchKernel", "op", "aten::mm"),
        (1, 800, None, 600, "cudaLaunchKernel", None, None),
    ]
    assert job.summary.command == ["train", "--hf-token=[redacted]"]
    assert job.count("a domain") == 0


def tau_profile(folder, node, solve, metric="TIME"):
    wait = 1_000_000 - solve
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, f"profile.{node}.0.0").write_text(
        f"4 templated_functions_MULTI_{metric}\r\n# Name Calls Subrs Excl Incl ProfileCalls\r\n"
        '"main" 1 20 0 1E+06 0 GROUP="TAU_DEFAULT" \r\n'
        f'"void solve(int) [{{a b.c}} {{12,1}}-{{30,1}}]" 10 0 {solve} {solve} 0 GROUP="USER" \r\n'
        f'"MPI_Recv()  " 10 0 {wait} {wait} 0 GROUP="MPI" \r\n'
        f'"main => MPI_Recv()  " 10 0 {wait} {wait} 0 GROUP="TAU_CALLPATH" \r\n'
        "0 aggregates\r\n1 userevents\r\n# eventname numevents max min mean sumsqr\r\n"
        f'"Message size sent to node {1 - node}" 10 8 4 6.5 1\r\n'
    )


def test_tau_with_two_metrics():
    for node, solve in enumerate((400_000, 990_000)):
        tau_profile("tau/MULTI__TIME", node, solve)
        tau_profile("tau/MULTI__PAPI_TOT_CYC", node, 77, "PAPI_TOT_CYC")
    job = imported("tau")
    solve = "FROM functions WHERE rank = 0 AND name LIKE '%solve%'"
    assert job.rows(f"SELECT name, file, calls, self_s {solve}") == [
        ("void solve(int)", "a b.c", 10, 0.4)
    ]
    assert job.rows("FROM messages ORDER BY rank") == [(0, 1, 10, 65), (1, 0, 10, 65)]
    assert job.value("SELECT sum(value) FROM counts WHERE name LIKE '%solve%'") == 154
    [finding] = job.summary.findings
    assert (finding.id, finding.rank, finding.saving_s) == ("mpi-imbalance", 1, approx(0.295))
    assert "solve" in finding.message


def test_two_tau_runs_are_not_mixed():
    for folder in ("tau/a", "tau/b"):
        tau_profile(folder, 0, 5)
    with pytest.raises(RungaugeError, match="same thread"):
        imported("tau")


def test_otf2():
    with otf2.writer.open("archive", timer_resolution=10**6) as archive:
        known, mpi = archive.definitions, otf2.Paradigm.MPI
        node = known.system_tree_node("node")
        groups = [known.location_group(name, system_tree_parent=node) for name in "ab"]
        places = [known.location("thread", group=group) for group in groups]
        known.group("all", otf2.GroupType.COMM_LOCATIONS, mpi, members=places)
        backwards = known.comm(
            "odd", known.group("odd", otf2.GroupType.COMM_GROUP, mpi, members=places[::-1])
        )
        send, reduce = (known.region(name, paradigm=mpi) for name in ("MPI_Send", "MPI_Allreduce"))
        for rank, place in enumerate(places):
            writer = archive.event_writer_from_location(place)
            writer.enter(10, send)
            writer.mpi_send(11, rank, backwards, 0, 100 + rank)
            writer.leave(15, send)
            writer.enter(20 + 30 * rank, reduce)
            writer.mpi_collective_end(60, otf2.CollectiveOp.ALLREDUCE, backwards, 0, 16, 16)
            writer.leave(60, reduce)
    job = imported("archive")
    assert job.rows("FROM messages ORDER BY rank") == [(0, 1, 1, 100), (1, 0, 1, 101)]
    [call] = job.summary.collectives
    assert (call.bytes, call.ranks, call.transfer_s, call.waiting_s) == (
        8,
        2,
        approx(10e-6),
        approx(15e-6),
    )
