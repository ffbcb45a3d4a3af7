import json
from pathlib import Path

import pytest
import rig
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import rungauge
from rungauge.analysis.benchmarks.between import accelerator_state
from rungauge.formats import mllog, nvidia_smi


def log(seconds, status="success", epochs=4, old=False):
    events = [(0, "submission_benchmark", "resnet", {}), (0, "train_samples", 1000, {})]
    events += [(50, "run_start", None, {}), (51, "run_start", None, {})]
    events += [(60, "eval_accuracy", float("nan"), {"epoch_num": 1})]
    events += [(50 + seconds, "eval_accuracy", 0.76, {"epoch_num": epochs})]
    events += [(50 + seconds, "run_stop", None, {"status": status})] * bool(status)
    if old:
        return [
            f":::MLL {t}.0 {k}: {json.dumps({'value': v, 'metadata': m})}" for t, k, v, m in events
        ]
    fields = ({"time_ms": 1000 * t, "key": k, "value": v, "metadata": m} for t, k, v, m in events)
    return [f"[1,0]<stdout>::::MLLOG {json.dumps(own)}" for own in fields]


def scored(*logs, factor=None):
    (folder := Path("Maker/results/box/resnet")).mkdir(parents=True)
    Path("Maker/systems").mkdir()
    system = {"submitter": "Maker", "number_of_nodes": 2, "accelerators_per_node": "4"}
    Path("Maker/systems/box.json").write_text(json.dumps(system))
    for index, lines in enumerate(logs):
        (folder / f"result_{index}.txt").write_text("\r\n".join(lines), "utf-8-sig")
    if factor:
        (folder / "scaling.json").write_text(json.dumps({"scaling_factor": factor}))
    return rungauge.summary(rungauge.import_run("Maker"))


@pytest.mark.parametrize("old", [False, True])
def test_the_score_drops_both_ends_and_is_scaled(old):
    [result] = scored(*(log(s, old=old) for s in (100, 200, 300, 400, 9000)), factor=1.5).results
    assert (result.node, result.devices, result.time_to_quality_s) == ("Maker box", 8, 450)
    assert (result.samples_to_quality, result.samples_per_s) == (4000, approx(4000 / 300))


@pytest.mark.parametrize("failure", [log(10, "aborted"), log(10, None), ["Segmentation fault"]])
def test_one_failed_run_is_the_slowest(failure):
    [result] = scored(failure, *map(log, (100, 200, 300, 400))).results
    assert (result.time_to_quality_s, result.failed_runs) == (300, 1)


def test_two_failed_runs_void_the_set():
    [result] = scored(log(10, "aborted"), log(10, "aborted"), *map(log, (100, 200, 300))).results
    assert (result.status, result.time_to_quality_s) == ("invalid", None)


def test_too_few_runs_are_no_score():
    assert "not a score" in scored(log(100)).warnings[0]


def test_a_log_that_begins_as_json_does():
    Path("out.log").write_text("\n".join(log(100)))
    [result] = rungauge.summary(rungauge.import_run("out.log")).results
    assert (result.time_to_quality_s, result.devices) == (100, None)


@given(st.data())
def test_torn_lines_never_raise(data):
    lines = [
        line[: data.draw(st.integers(0, 300))] + data.draw(st.text(max_size=3)) for line in log(100)
    ]
    assert {run.sample.time_to_quality_s for run in mllog.runs(lines)} <= {None, 99, 100}


TEXT = """
==============NVSMI LOG==============
Driver Version                : 550.1
GPU 00000000:02:00.0
    Product Name              : GRID T4-4C
    MIG Mode
        Current               : N/A
    GPU Virtualization Mode
        Virtualization Mode   : VGPU
    vGPU Software Licensed Product
        Product Name          : NVIDIA Virtual Compute Server
        License Status        : Unlicensed (Restricted)
    FB Memory Usage
        Total                 : 4096 MiB
"""


def test_an_unlicensed_guest():
    [card], facts = nvidia_smi.read(TEXT)
    assert (card.name, card.memory_bytes, facts["driver"]) == ("GRID T4-4C", 4 << 30, "550.1")
    assert accelerator_state(card) == "vGPU guest, unlicensed"


def test_a_cut_capture_gets_a_message():
    Path("capture.xml").write_text("<nvidia_smi_log><gpu><product_name>")
    with pytest.raises(rungauge.RungaugeError, match="XML is damaged"):
        rungauge.import_run("capture.xml")


@pytest.mark.optional
def test_the_published_scores():
    found = rungauge.summary(rungauge.import_run(rig.corpus("benchmarks/mlperf")))
    minutes = [result.time_to_quality_s / 60 for result in found.results]
    assert minutes == approx([42.186, 29.374, 19.635, 28.685, 5.430, 5.469], abs=5e-4)


@pytest.mark.optional
def test_a_vm_that_scores_better_is_slower():
    sets = (rig.corpus(f"benchmarks/mlperf/v3.0/{name}") for name in ("NVIDIA", "Azure"))
    score, speed, _ = rungauge.compare(*map(rungauge.import_run, sets)).comparisons
    assert (score.ratio, speed.ratio) == approx((0.993, 1.036), abs=1e-3)
    assert (score.verdict, speed.verdict) == ("inconclusive", "slower")


@pytest.mark.optional
def test_real_device_states():
    found = rungauge.summary(rungauge.import_run(rig.corpus("benchmarks/nvidia-smi")))
    assert [accelerator_state(s.environments[0].accelerators[0]) for s in found.settings] == [
        "bare metal, MIG with 14, 14, 14, 14 multiprocessors",
        "pass-through",
        "pass-through, MIG with 60, 32, 16, 16 multiprocessors",
        "vGPU guest, licensed",
        "bare metal",
    ]
