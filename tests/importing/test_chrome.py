import gzip
import json
from pathlib import Path

import pytest
import rig
import traces
from pytest import approx
from traces import Kineto, imported

from rungauge import RungaugeError
from rungauge.importing import pieces, storing

EVERYTHING = "SELECT * EXCLUDE (process) FROM events ORDER BY id"


def test_a_trace_that_pytorch_writes_now():
    rig.unprofiled(rig.python("writes_trace.py"))
    job = imported("trace.json")
    [rank] = job.summary.ranks
    assert rank.steps == 4
    assert rank.phases.data_s == approx(0.03, rel=0.3)
    assert min(rank.phases.forward_s, rank.phases.backward_s, rank.phases.optimizer_s) > 0
    assert job.count("aten::linear", "inputs = 'float32[5,7] float32[3,7] float32[3]'") == 4
    assert job.count("gloo:all_reduce", "kind = 'collective' AND bytes = 44") == 4
    assert (
        job.value(
            "SELECT calls FROM functions WHERE name = '__getitem__' AND file LIKE '%writes_%'"
        )
        == 4
    )
    assert job.summary.findings[0].id == "data-loading"
    assert "writes_trace.py" in job.summary.findings[0].source


def test_plain_chrome_events():
    def event(phase, name, time, **more):
        return {"ph": phase, "name": name, "ts": time, "pid": "web", "tid": 1, **more}

    events = [
        event("M", "thread_name", 0, args={"name": "worker"}),
        event("B", "outer", -5),
        event("X", "inner", "2.5", dur=3, args={"device": {"any": "thing"}, "bytes": "many"}),
        event("i", "mark", 7),
        event("b", "fetch", 1, id="0x1"),
        event("E", "", 15),
        event("e", "fetch", 30, id="0x1", tid=2),
        event("C", "load", 9, args={"cats": -1, "dogs": 0.25}),
        event("B", "never ends", 20),
    ]
    Path("plain.json").write_text(json.dumps(events))
    job = imported("plain.json")
    assert job.rows(
        "SELECT name, start_ns, duration_ns, self_ns FROM events ORDER BY start_ns"
    ) == [
        ("outer", 0, 20_000, 17_000),
        ("fetch", 6000, 29_000, 29_000),
        ("inner", 7500, 3000, 3000),
        ("mark", 12_000, 0, 0),
        ("never ends", 25_000, None, None),
    ]
    assert job.rows("SELECT name, value FROM counters ORDER BY 1") == [
        ("load cats", -1),
        ("load dogs", 0.25),
    ]
    assert (job.summary.source, job.summary.complete) == ("chrome", True)


def test_times_since_1970_keep_their_nanoseconds():
    events = '{"ph":"X","name":"a","ts":1712195495000000.001,"dur":0.1},'
    events += '{"ph":"X","name":"b","ts":1712195495000000.102,"dur":1}'
    Path("t.json").write_text(f"[{events}]")
    assert imported("t.json").rows("SELECT start_ns, parent FROM events ORDER BY 1") == [
        (0, None),
        (101, None),
    ]


@pytest.mark.parametrize(
    "rewrite",
    [
        gzip.compress,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: (
            data.replace(b"cpu_op", b"Operator")
            .replace(b"user_annotation", b"Operator")
            .replace(b'"kernel"', b'"Kernel"')
            .replace(b"cuda_runtime", b"Runtime")
        ),
        lambda data: data.replace(b"cuda_runtime", b"xpu_runtime"),
    ],
    ids=["gzipped", "windows", "2021", "xpu"],
)
def test_other_spellings_give_the_same_run(rewrite):
    path = traces.training(data=3000, transfer=500).save(indent=1)
    Path("other.bin").write_bytes(rewrite(path.read_bytes()))
    assert imported("other.bin", output="other").rows(EVERYTHING) == imported(path).rows(EVERYTHING)


def test_batches_do_not_show(monkeypatch):
    trace = traces.training(transfer=500)
    trace.range("epoch", 0, 10**6)
    whole = imported(path := trace.save())
    monkeypatch.setattr(storing, "BATCH", 7)
    batched = imported(path, output="batched")
    assert batched.rows(EVERYTHING) == whole.rows(EVERYTHING)
    assert batched.summary.ranks == whole.summary.ranks


def test_steps_are_found_without_the_profilers_marks():
    trace = traces.training()
    trace.events = [event for event in trace.events if "ProfilerStep" not in event["name"]]
    job = imported(trace.save())
    assert (job.summary.ranks[0].steps, job.summary.step_s) == (6, approx(0.01102))


def test_an_environment_is_dropped():
    trace = traces.training()
    trace.header |= {
        "environment": {"HF_TOKEN": "planted-secret"},
        "otherData": {"env": "planted-secret"},
    }
    trace.add("cpu_op", "aten::zero_", 0, 1, env="planted-secret")
    trace.events.append(
        {"ph": "M", "name": "environ", "pid": 1, "args": {"name": "planted-secret"}}
    )
    job = imported(trace.save())
    assert not job.rows("FROM _name WHERE text LIKE '%planted%'")
    assert not any(b"planted" in file.read_bytes() for file in job.path.rglob("*.json"))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.json": 5, "b.json": 2}, [2, 5]),
        ({"rank7.json": None, "node/rank-10.json": None}, [7, 10]),
        ({"a.json": None, "b.json": 0, "c.json": None}, [0, 1, 2]),
        ({"rank0.json": 0, "rank1.json": 0}, [0, 1]),
    ],
)
def test_ranks(files, expected):
    for name, rank in files.items():
        (trace := Kineto(rank)).operator("aten::mm", 0, 5)
        trace.save(f"traces/{name}")
    Path("traces/config.json").write_text('{"lr": 0.1}')
    assert [rank.rank for rank in imported("traces").summary.ranks] == expected


def test_a_ranks_later_file_is_the_same_rank():
    for cycle in range(2):
        (trace := Kineto()).range(f"ProfilerStep#{cycle + 3}", 100 * cycle, 50)
        trace.save(f"traces/host_100.{cycle}.pt.trace.json")
    assert [(rank.rank, rank.steps) for rank in imported("traces").summary.ranks] == [(0, 2)]


def test_a_killed_jobs_folder():
    folder = traces.ranks(lates=(0, 0, 0))
    (folder / "rank1.json").write_bytes((folder / "rank1.json").read_bytes()[:-3000])
    (folder / "rank2.json").write_bytes(b"")
    summary = imported(folder).summary
    assert (summary.complete, [rank.rank for rank in summary.ranks]) == (False, [0, 1])
    assert "rank1.json is cut off" in " ".join(summary.warnings)
    assert "rank2.json holds no whole event" in " ".join(summary.warnings)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"hello", "format is unknown"),
        (b'{"lr": 1}', "traceEvents"),
        (b'{"traceEvents": []}', "no whole event"),
        (b'{"traceEvents": [{"ph": "X", "ts": [1]}]}', "not in Chrome's trace format"),
        (b'[{"ph": "X", "ts": 1e300}]', "out of range"),
        ("[]".encode("utf-16"), "UTF-16"),
        (b"\x1f\x8b\x08" + b"\xff" * 50, "gzip"),
        (b"SQLite format 3\0" + b"x" * 200, "damaged"),
        (b"NVIDIA Tegra Profiler Report", "nsys export"),
        (b'1 templated_functions\n# x\n"main" oops\n0 aggregates\n', "line 3"),
        (b"\x03\x42OTF2\0" + b"x" * 50, "archive is damaged"),
    ],
)
def test_a_bad_file_gets_one_message_and_leaves_nothing(content, cause):
    Path("bad.otf2").write_bytes(content)
    done = rig.command("import", "bad.otf2")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "bad.otf2" in done.stderr
    assert cause in done.stderr
    assert [path.name for path in Path().iterdir()] == ["bad.otf2"]


def test_a_failed_import_keeps_the_run_that_it_was_to_replace():
    before = imported(traces.ranks()).summary
    assert "--force" in rig.command("import", "traces", "-o", "run").stderr
    Path("traces/rank1.json").write_text('{"traceEvents": [{"ph": "X"} {"ph": "X"}]}')
    assert rig.command("import", "traces", "-o", "run", "--force").returncode == 2
    assert rig.Recorded("run").summary == before
    done = rig.command("import", "traces/rank0.json", "-o", "run", "--force", "--json")
    assert len(json.loads(done.stdout)["ranks"]) == 1


def test_workers_give_the_same_run_and_the_same_errors(monkeypatch):
    alone = imported(folder := traces.ranks(lates=(0, 900, 0), transfer=200))
    monkeypatch.setattr(pieces, "_worker_count", lambda files: 2)
    assert imported(folder, output="shared").rows(EVERYTHING) == alone.rows(EVERYTHING)
    (folder / "rank1.json").write_text('{"traceEvents": [{"ph": "X"} {"ph": "X"}]}')
    with pytest.raises(RungaugeError, match=r"rank1\.json: its JSON is damaged"):
        imported(folder, output="failed")
    assert not Path("failed").exists()
