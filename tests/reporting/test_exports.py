"""Each format is read back by its own tool or library."""

import base64
import csv
import gzip
import re
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import otf2
import pytest
import rig
import traces
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from playwright.sync_api import expect
from pytest import approx
from traces import imported

import rungauge
from rungauge.reporting.exports import FORMATS
from rungauge.reporting.redaction import without_folders

SPANS = "SELECT name, start_ns, duration_ns FROM events"


@pytest.fixture
def job():
    return imported(traces.ranks(lates=(0, 700), transfer=500))


def slices(path):
    trace = Trace.FromString(path.read_bytes())
    names = {n.iid: n.name for packet in trace.packet for n in packet.interned_data.event_names}
    stacks, found = defaultdict(list), []
    for packet in trace.packet:
        event = packet.track_event
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stacks[event.track_uuid].append(packet)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            begin = stacks[event.track_uuid].pop()
            found.append(
                (
                    names[begin.track_event.name_iid],
                    begin.timestamp,
                    packet.timestamp - begin.timestamp,
                )
            )
    return trace, found


def test_perfetto(job):
    trace, found = slices(rungauge.export(job.path, "perfetto"))
    assert sorted(found) == sorted(job.rows(SPANS))
    flows = Counter(flow for packet in trace.packet for flow in packet.track_event.flow_ids)
    assert list(flows.values()) == [2] * 48
    tracks = {packet.track_descriptor.uuid: packet.track_descriptor for packet in trace.packet}
    streams = [t for t in tracks.values() if t.name == "device 0 stream 20"]
    assert [tracks[t.parent_uuid].process.process_name for t in streams] == ["rank 0", "rank 1"]
    sizes = {a.uint_value for p in trace.packet for a in p.track_event.debug_annotations}
    assert 4_000_000 in sizes


def test_perfetto_has_a_recorded_runs_counters(recorded):
    trace, found = slices(rungauge.export(recorded.path, "perfetto"))
    assert len(found) == recorded.value("SELECT count(*) FROM events")
    values = [
        p.track_event.double_counter_value
        for p in trace.packet
        if p.track_event.type == TrackEvent.TYPE_COUNTER
    ]
    assert sorted(values) == sorted(recorded.column("SELECT value FROM counters"))


def test_chrome_comes_back_as_the_same_run(job):
    again = imported(rungauge.export(job.path, "perfetto", output="out.json"), output="again")
    assert [(r.rank, r.step_s, r.device) for r in again.summary.ranks] == [
        (r.rank, r.step_s, r.device) for r in job.summary.ranks
    ]


def test_speedscope_opens_it(page, recorded):
    home = rig.ROOT / ".tools/speedscope/node_modules/speedscope/dist/release/index.html"
    opened = (
        page(home, "#file") if home.exists() else pytest.skip("speedscope is missing: make tools")
    )
    opened.on("dialog", lambda dialog: pytest.fail(dialog.message))
    opened.set_input_files("#file", rungauge.export(recorded.path, "speedscope"))
    opened.get_by_text("Sandwich").click()
    expect(opened.locator("body")).to_contain_text("rank 0")
    expect(opened.locator("body")).to_contain_text("<module>")


def test_pprof_reads_it(recorded):
    words = [
        rig.need("go"),
        "tool",
        "pprof",
        "-top",
        "-lines",
        "-unit=ms",
        "-tagfocus=rank=^1$",
        "-symbolize=none",
    ]
    listed = subprocess.check_output([*words, rungauge.export(recorded.path, "pprof")], text=True)
    found = re.search(r"([\d.]+)ms .* log_metrics .*faults.py:\d+", listed)
    expected = recorded.value("SELECT self_s * 1e3 FROM functions WHERE name = 'log_metrics'")
    assert float(found[1]) == approx(expected, rel=0.01)


def test_tau_is_read_by_hatchet_and_by_us(job):
    folder = rungauge.export(job.path, "tau")
    script = """import hatchet, sys
frame = hatchet.GraphFrame.from_tau(sys.argv[1]).dataframe
print(frame[frame["name"].str.startswith("gemm_grad")].filter(regex="^time$").sum().sum())"""
    reader = rig.ROOT / ".tools/hatchet/bin/python"
    again = imported(folder, output="again")
    totals = (
        "SELECT rank, calls, self_s, total_s FROM functions WHERE name = 'gemm_grad' ORDER BY rank"
    )
    assert again.rows(totals) == [(0, 6, 0.036, 0.036), (1, 6, 0.0402, 0.0402)]
    if not reader.exists():
        pytest.skip("Hatchet is missing: make tools")
    assert float(subprocess.check_output([reader, "-c", script, folder]).split()[-1]) == 76_200


def test_otf2(job):
    found, stacks = [], defaultdict(list)
    with otf2.reader.open(str(rungauge.export(job.path, "otf2") / "traces.otf2")) as archive:
        for location, event in archive.events:
            if isinstance(event, otf2.events.Enter):
                stacks[location].append(event.time)
            else:
                found.append(
                    (event.region.name, start := stacks[location].pop(), event.time - start)
                )
    assert sorted(found) == sorted(job.rows(SPANS))


def test_otf2_keeps_mpis_messages(tmp_path):
    job = rig.record(tmp_path, [*rig.mpirun("mpich", 3), rig.build("mpicc.mpich", "messages.c")])
    again = imported(rungauge.export(job.path, "otf2"), output="again")
    assert again.rows("FROM messages ORDER BY ALL") == job.rows("FROM messages ORDER BY ALL")


def test_csv_keeps_text_as_text():
    name = '=cmd|"x",\ny'
    job = imported(traces.training(layer=name).save())
    with rungauge.export(job.path, "csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert Counter(row["name"] for row in rows)["'" + name] == 6
    assert sum(int(row["duration_ns"]) for row in rows) == job.value(
        "SELECT sum(duration_ns) FROM events"
    )
    assert len(rungauge.export(job.path, "csv", table="steps").read_text().splitlines()) == 7


@pytest.mark.parametrize("name", FORMATS)
def test_only_our_own_is_replaced(job, name):
    path = rungauge.export(job.path, name, output="out")
    with pytest.raises(rungauge.RungaugeError, match="--force"):
        rungauge.export(job.path, name, output="out")
    rungauge.export(job.path, name, output="out", force=True)
    (mine := path / "notes" if path.is_dir() else path).write_text("mine")
    with pytest.raises(rungauge.RungaugeError, match="not replaced"):
        rungauge.export(job.path, name, output="out", force=True)
    assert mine.read_text() == "mine"
    assert not list(Path().glob(".draft*"))


def contents(path):
    data = b"".join(file.read_bytes() for file in (path, *path.rglob("*")) if file.is_file())
    if packed := re.search(rb'octet-stream">([^<]*)', data):
        return data.replace(packed[1], gzip.decompress(base64.b64decode(packed[1])))
    return gzip.decompress(data) if path.suffix == ".gz" else data


# A Chakra trace holds none of the job's names.
@pytest.mark.parametrize("name", [*sorted(FORMATS.keys() - {"chakra"}), "report"])
def test_redaction(name):
    trace = traces.training(layer="copy from gpu-17 at fe80::1:2 for zanele", data=5000)
    trace.header["host_name"] = "gpu-17.lab.example"
    trace.add("python_function", "/home/zanele/secret plan/data.py(3): load", 1002, 4000)
    trace.range("read /mnt/secret/shard-1.tar", 1010, 100)
    run = imported(trace.save("gpu-17_zanele.json"), output="zanele/secret").path

    def written(redact):
        options = {
            "output": f"{redact}{FORMATS[name].suffix if name in FORMATS else ''}",
            "redact": redact,
        }
        return contents(
            rungauge.report(run, **options)
            if name == "report"
            else rungauge.export(run, name, **options)
        )

    assert all(
        word in written_plain
        for written_plain in [written(False)]
        for word in (b"zanele", b"gpu-17", b"secret")
    )
    redacted = written(True)
    assert not re.findall(rb"zanele|gpu-17|lab\.example|secret|fe80", redacted)
    assert b"shard-1.tar" in redacted


def test_redaction_of_a_recorded_run(recorded):
    page = contents(rungauge.report(recorded.path, redact=True))
    assert b"log_metrics" in page
    for private in (rig.ROOT, Path.home() / "x", recorded.path):
        assert f"{private.parent}/".encode() not in page


@pytest.mark.parametrize(
    "name",
    [
        "aten::div",
        "operator/",
        "encoder/layer1/attention",
        "a / b",
        "I/O wait",
        "torch/nn/modules/module.py",
    ],
)
def test_what_is_no_path_stays(name):
    assert without_folders(name) == name


def test_otf2_keeps_threads_of_one_name_apart():
    trace = traces.Kineto()
    for pid, tid in ((1, 5), (1, 6), (2, 5)):
        trace.add("app", "work", 0, 10, tid=tid, pid=pid)
        trace.events.append(
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": "pool"}}
        )
    archive = rungauge.export(imported(trace.save()).path, "otf2")
    assert imported(archive, output="again").rows(SPANS) == [("work", 0, 10_000)] * 3
