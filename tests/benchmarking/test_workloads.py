import contextlib
import time
from pathlib import Path

import pytest
import rig
import torch
from pytest import approx
from sweeps import OWN, summary

import rungauge
from rungauge.benchmarking import catalogue
from rungauge.benchmarking.worker import gauges, models, training, wire

FAULTS = {
    "diverges": ("invalid", "loss is not finite"),
    "stands_still": ("invalid", "weights did not move"),
    "returns_nothing": ("invalid", "It returned NoneType"),
    "raises": ("crashed", "ValueError: planted <b>fault</b> (at own_models.py:"),
    "dies": ("crashed", "signal 11"),
    "too_large": ("out-of-memory", "more memory"),
    "half_frozen": ("ok", "Only 50% of its weights moved"),
}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    own = [f"{OWN}:{name}" for name in (*FAULTS, "classifier", "lazy")]
    with contextlib.chdir(tmp_path_factory.mktemp("swept")):
        options = {"preset": "small", "threads": 1, "runs": 1, "seconds": 0.02}
        found = summary(
            "models", "digits", "ceilings", *own, output=Path("run").resolve(), **options
        )
    return found, {result.workload.rpartition(":")[2]: result for result in found.results}


@pytest.mark.parametrize("name", catalogue.MODELS)
def test_each_model_trains(swept, name):
    result = swept[1][name]
    assert (result.status, result.message) == ("ok", None)
    assert result.samples_per_s == approx(16 / result.step_s)
    assert result.p50_s <= result.p99_s
    assert result.first_step_s > 0
    assert result.peak_memory_bytes > 1e8
    assert result.ceiling_share > 0


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_recorded_and_the_sweep_goes_on(swept, name):
    assert swept[1][name].status == FAULTS[name][0]
    assert FAULTS[name][1] in swept[1][name].message
    assert (swept[1][name].samples_per_s is None) == (FAULTS[name][0] != "ok")


def test_an_own_model_keeps_its_default_batch(swept):
    result = swept[1]["classifier"]
    assert result.batch_used == 6
    # The product of the forward pass, and that for the weights' gradient.
    assert result.flops_per_s * result.step_s == approx(2 * 2 * 6 * 8 * 2)


def test_lazy_layers_train(swept):
    assert (swept[1]["lazy"].status, swept[1]["lazy"].message) == ("ok", None)


def test_an_interrupted_soak_keeps_its_curve(start):
    process = start([*rig.RUNGAUGE, "bench", "launch", "--soak", "12s", "-o", "run"])
    rig.eventually(lambda: rig.live_summary("run") and rungauge.summary("run").results)
    time.sleep(3)
    process.terminate()
    assert process.wait() == 130
    [result] = rungauge.summary("run").results
    assert result.soak
    assert result.step_s == approx(result.soak[0].step_s, rel=5)


def test_the_ceilings(swept):
    assert 1e9 < swept[1]["matmul"].flops_per_s < 1e14
    assert 1e8 < swept[1]["memory"].bytes_per_s < 1e12
    assert 1e-8 < swept[1]["launch"].step_s < 1e-4


def test_time_to_accuracy_writes_a_log_that_imports(swept):
    result = swept[1]["digits"]
    assert result.quality >= 0.98
    assert result.samples_to_quality % 1437 == 0
    [again] = rungauge.summary(
        rungauge.import_run(list(Path(swept[0].run).glob("*/result_*")))
    ).results
    assert again.time_to_quality_s == result.time_to_quality_s


@pytest.mark.alone
def test_planted_rates_for_one_tenant_and_for_two():
    found = summary(
        f"{OWN}:paced", f"{OWN}:queued", mode="infer", tenants="1,2", runs=1, seconds=0.5
    )
    paced, paced_twice, queued, queued_twice = found.results
    assert paced.samples_per_s == approx(32 / 0.02, rel=0.05)
    assert paced.warm_up_steps >= 4
    assert paced.first_step_s > 0.3
    assert paced_twice.samples_per_s == approx(2 * paced.samples_per_s, rel=0.1)
    assert queued_twice.tenant_slowdowns == approx([0.04 / 0.022] * 2, rel=0.12)
    assert queued_twice.samples_per_s == approx(1.1 * queued.samples_per_s, rel=0.1)
    assert queued_twice.fairness > 0.97


@pytest.mark.alone
def test_a_soak_finds_planted_throttling_and_a_hang_ends():
    found = summary(f"{OWN}:tiring", f"{OWN}:hangs", mode="infer", soak=2, seconds=0.2, timeout=1.5)
    [finding] = [finding for finding in found.findings if finding.id == "throttling"]
    assert int(finding.message.partition("lost ")[2].partition("%")[0]) == approx(50, abs=4)
    assert found.results[1].status == "hung"


def test_the_models_infer():
    for name, build in models.MODELS.items():
        case = {
            "workload": name,
            "mode": "infer",
            "precision": "bf16",
            "devices": 1,
            "compiled": False,
        }
        task = build(2, True)
        work = training.work(task, case, torch.device("cpu"), 2, built_in=True)
        work.step()
        assert work.check() is None
        next(task.model.parameters()).data.fill_(torch.nan)
        work.step()
        with pytest.raises(wire.Invalid, match="output is not finite"):
            work.check()


def test_the_search_finds_the_largest_batch_that_fits():
    options = {"mode": "infer", "threads": 1, "runs": 1, "seconds": 0.01}
    found = summary(f"{OWN}:hungry", batch="16..max", memory="500MB", **options)
    [largest] = found.settings[0].largest_batches.values()
    assert 40 <= largest <= 45
    assert [(r.batch, r.status) for r in found.results] == [(b, "ok") for b in (16, 32, largest)]


def test_the_models_have_their_standard_sizes():
    import transformers as t

    references = {
        "resnet50": lambda: t.ResNetForImageClassification(t.ResNetConfig(num_labels=1000)),
        "bert": lambda: t.BertForMaskedLM(t.BertConfig()),
        "gpt2": lambda: t.GPT2LMHeadModel(t.GPT2Config()),
        "vit": lambda: t.ViTForImageClassification(t.ViTConfig(num_labels=1000)),
    }
    with torch.device("meta"):
        for name, build in references.items():
            ours, theirs, inputs = (
                (task := models.MODELS[name](1, False)).model,
                build(),
                task.inputs,
            )
            assert sum(map(torch.numel, ours.parameters())) == sum(
                map(torch.numel, theirs.parameters())
            )
            if name in ("resnet50", "vit"):
                counts = [training.count_flops(lambda m=m, x=inputs: m(x)) for m in (ours, theirs)]
                assert counts[0] == counts[1]


def test_fused_attention_is_counted():
    query = torch.randn(2, 3, 16, 8, requires_grad=True)
    attend = torch.nn.functional.scaled_dot_product_attention
    product = 2 * 2 * 3 * 16 * 16 * 8
    assert training.count_flops(lambda: attend(query, query, query)) == 2 * product
    assert training.count_flops(lambda: attend(query, query, query).sum().backward()) == 7 * product


def test_socket_energy_survives_a_counters_wrap(tmp_path):
    for zone, name in (("0", "package-0"), ("0:0", "core"), ("1", "psys")):
        (folder := tmp_path / f"intel-rapl:{zone}").mkdir()
        for file, text in (
            ("name", name),
            ("energy_uj", 9_000_000),
            ("max_energy_range_uj", 10**7),
        ):
            (folder / file).write_text(f"{text}\n")
    packages = gauges.Packages(tmp_path)
    before = packages.joules()
    for file in tmp_path.glob("*/energy_uj"):
        file.write_text("2000000\n")
    assert packages.joules() - before == 3
    assert gauges.Packages(tmp_path / "absent").joules() is None


@pytest.mark.gpu
def test_on_a_gpu():
    found = summary("models", "ceilings", device="cuda", precision="fp32,bf16,fp16", runs=1)
    assert {result.status for result in found.results} == {"ok"}
    trained = [result for result in found.results if result.mode == "train"]
    assert all(0.01 < result.ceiling_share < 1.2 for result in trained)
    [environment] = found.settings[0].environments
    assert environment.accelerators[0].virtualization
    assert environment.mps is not None
