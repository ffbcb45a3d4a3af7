import json
from pathlib import Path

import pytest
import rig

import rungauge
from rungauge.errors import RungaugeError
from rungauge.prediction.planning import constants
from rungauge.run import documents, folder
from rungauge.run.benchmark import BENCH, Benchmark, Case, Sample

ALONE = ("parallel.data=1", "parallel.tensor=1", "parallel.pipeline=1")


def amend_cluster(old, new):
    path = Path("cluster.toml")
    path.write_text(path.read_text().replace(old, new))


def bench(name, *measurements):
    share = folder.claim(Path(name), documents.manifest(BENCH), "node", force=False)
    samples = [Sample(case=n, elapsed_s=1, **work) for n, (_, work) in enumerate(measurements)]
    held = Benchmark(cases=[case for case, _ in measurements], samples=samples)
    documents.store(share, documents.recorder("node"), held)
    return name


def ceilings(name, flops, bandwidth):
    matmul = Case(workload="matmul", mode="ceiling", precision="fp16")
    memory = Case(workload="memory", mode="ceiling")
    return bench(name, (matmul, {"flops": flops}), (memory, {"bytes": bandwidth}))


def test_the_figures_follow_from_the_step(predict):
    found = predict(tokens="300B", price=2.5)
    plan, tokens = found.plan, 64 * 1024
    flops = 72 * tokens * 8 * 2048**2 * (1 + 1024 / 6 / 2048 + 51200 / 12 / 8 / 2048)
    assert plan.tokens_per_s == pytest.approx(tokens / found.step_s)
    assert plan.utilisation == pytest.approx(flops / found.step_s / 16 / 312e12)
    assert plan.utilisation < plan.hardware_utilisation < plan.utilisation * 4 / 3
    assert plan.days == pytest.approx(300e9 / tokens * found.step_s / 86400)
    assert plan.cost == pytest.approx(plan.days * 24 * 16 * 2.5)
    assert (predict().plan.days, predict(tokens=1e9).plan.cost) == (None, None)


def test_ranks_set_the_data_degree_and_a_stated_degree_sets_the_ranks(predict):
    assert predict(ranks=8).plan.layout.data == 2
    assert predict("parallel.data=1").ranks == 4


def test_a_bare_config_gets_a_layout_that_fits(predict):
    plan = predict("training.global_batch=32", source="llama", cluster="dgx-b200", ranks=16).plan
    assert plan.layout.ranks == 16
    assert plan.memory.total_bytes <= plan.capacity_bytes


@pytest.mark.parametrize("topology", ["torus", "hybrid-optical", "hyper-flex-lion"])
def test_every_network_applies(predict, topology):
    amend_cluster("nodes = 2", "nodes = 4")
    slow, fast = (
        predict(ranks=32, topology=topology, bandwidth=rate) for rate in ("10Gbit/s", "800Gbit/s")
    )
    assert slow.step_s > 1.5 * fast.step_s
    assert slow.plan.limit == "data communication"
    assert bool(slow.circuits) == (topology != "torus")
    assert f"a {topology} network" in slow.plan.accuracy.outside


def test_what_ifs_reach_the_compute(predict):
    plain, slowed = predict(*ALONE), predict(*ALONE, speed=0.5)
    assert slowed.step_s == pytest.approx(2 * plain.step_s)
    assert predict(straggler=2).step_s > 1.2 * predict().step_s


def test_a_prediction_says_how_it_differs_from_the_measured_runs(predict):
    inside = predict(*ALONE[1:], "model.layers=16").plan.accuracy
    assert (inside.kind, inside.outside) == ("Megatron on one node of A100s", [])
    assert 0 < inside.mean_error < inside.worst_error
    amend_cluster("a100-80gb", "mi300x")
    outside = predict("model.experts=4", "model.sequence=8192").plan.accuracy.outside
    assert {"mi300x", "experts", "sequence 8,192 (measured: 2,048)"} <= set(outside)
    assert "FSDP" in predict("parallel.sharding=full").plan.accuracy.kind


def test_a_measured_speed_is_given_back_and_carries_to_more_layers(predict):
    measured = (*ALONE, "training.global_batch=2", "compute.samples_per_second=5")
    assert predict(*measured).step_s == pytest.approx(2 / 5)
    deeper = predict(*measured, "compute.measured_layers=8", "model.layers=32")
    assert 3 * 2 / 5 < deeper.step_s < 4 * 2 / 5


def test_ceilings_from_bench_stand_in_for_a_datasheet(predict):
    amend_cluster('accelerator = "a100-80gb"', "")
    with pytest.raises(RungaugeError, match="names no accelerator"):
        predict()
    slow = predict(*ALONE, compute_from=ceilings("slow", 1e11, 1e15))
    flops = 96 * 64 * 1024 * 8 * 2048**2 * (1 + 1024 / 6 / 2048 + 51200 / 16 / 8 / 2048)
    assert slow.step_s == pytest.approx(flops / 1e11, rel=1e-3)
    assert (slow.plan.utilisation, slow.plan.capacity_bytes) == (None, None)
    with pytest.raises(RungaugeError, match="no bf16 matmul result"):
        predict("training.precision=bf16", compute_from="slow")


def test_any_model_scales_out_from_its_bench_result(predict):
    case = Case(workload="resnet50", mode="train", precision="fp16", batch=128)
    run = bench("models", (case, {"samples": 400}))
    Path("net.toml").write_text(
        '[model]\nparameters = "25.6M"\n[compute]\nworkload = "resnet50"\n'
        '[training]\nglobal_batch = 2048\nmicro_batch = 128\nprecision = "fp16"'
    )
    plan = predict(source="net.toml", compute_from=run).plan
    assert 0.9 * 16 * 400 < plan.samples_per_s < 16 * 400
    assert (plan.tokens_per_s, plan.memory.activations_bytes) == (None, None)


def test_a_recorded_run_sets_the_scale(predict):
    steps = [
        {"ph": "X", "cat": "user_annotation", "name": f"ProfilerStep#{n}", "pid": 1, "tid": 1}
        | {"ts": n * 250_000, "dur": 250_000}
        for n in range(6)
    ]
    Path("trace.json").write_text(json.dumps({"traceEvents": steps}))
    rungauge.import_run(["trace.json"], output="recorded")
    found = predict(*ALONE, "training.global_batch=2", compute_from="recorded")
    assert found.step_s == pytest.approx(0.25)
    predict(output="predicted")
    with pytest.raises(RungaugeError, match="is a prediction"):
        predict(compute_from="predicted")


def test_the_command_shows_the_plan_and_its_ranking(files):
    options = ("--cluster", "cluster.toml", "--ranks", "2", "--tokens", "1T", "--price", "2")
    shown = rig.command("predict", "job.toml", *options, "--search", "-o", "run").stdout
    for words in ("tokens a second", "1T tokens take", "what was checked", "Fastest layouts"):
        assert words in shown
    assert "All layouts" in Path(rungauge.report("run", output="run.html")).read_text()


@pytest.mark.optional
def test_published_runs_fit_in_memory_and_the_stored_errors_hold(monkeypatch):
    monkeypatch.setenv("RUNGAUGE_CORPUS", str(rig.corpus("")))
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    from planning_fit import TABLES, Case, grouped
    from planning_tables import rows

    from rungauge.prediction.planning.search import fits

    for table, cases in grouped(map(Case, rows()), lambda case: case.row.table).items():
        assert all(fits(case.row.job, case.row.layout, case.device) for case in cases)
        errors = [
            case.predict(constants.constants(*case.group)) / case.row.step_s for case in cases
        ]
        assert sum(abs(ratio - 1) for ratio in errors) / len(errors) < TABLES[table][1]
