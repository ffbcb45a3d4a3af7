import shlex
from pathlib import Path

import pytest
import rig
from sweeps import OWN

import rungauge
from rungauge.benchmarking import cases, options
from rungauge.benchmarking.surveys import Device, Survey

CARD = Device("card", ["fp32", "tf32", "fp16", "bf16"])
NODE = Survey(
    packages=["torch", "sklearn", "rungauge"],
    devices={f"cuda:{n}": CARD for n in range(4)} | {"cpu": Device("CPU", ["fp32"])},
)


def expand(*workloads, **given):
    return cases.expand(
        plan := options.checked({"workloads": workloads, **given}), [NODE] * len(plan.envs)
    )


@pytest.mark.parametrize(
    ("workload", "given", "told"),
    [
        ("resnet5", {}, "Did you mean resnet50"),
        ("train.py", {}, "--command 'python train.py'"),
        ("absent.py:build", {}, "Cannot read absent.py"),
        (f"{OWN}:absent", {}, "has no function 'absent'"),
        (f"{OWN}:tiring", {"batch": "4"}, "cannot be given a batch size"),
        ("bert", {"batch": "0"}, "--batch: '0' is not a whole number"),
        ("bert", {"batch": "64..8"}, "runs backwards"),
        ("bert", {"precision": "int3"}, "not one of fp32"),
        ("bert", {"device": "cpu", "precision": "tf32"}, "cpu has no tf32"),
        ("bert", {"device": "xpu"}, "there is no xpu"),
        ("bert", {"devices": "8"}, "more than the 4"),
        ("bert", {"devices": "1,3", "scaling": "strong", "batch": "8"}, "cannot divide"),
        ("bert", {"devices": "2", "tenants": "2"}, "Each tenant has one device"),
        ("bert", {"env": "box"}, "not NAME=PREFIX"),
        ("bert", {"env": ["a=", "a=env"]}, "named twice"),
        ("bert", {"env": "box=no-such-program run"}, "cannot find the program"),
        ("bert", {"budget": "soon"}, "--budget: 'soon' is not a duration"),
        ("bert", {"soak": "1m", "runs": 3}, "Leave out --runs"),
        ("bert", {"command": "true"}, "not both"),
        ("bert", {"each_node": True}, "is for --slurm"),
        ("models", {"batch": "1..1048576", "threads": range(1, 60)}, "the limit is 5,000"),
        ("matmul", {"batch": "8"}, "--batch does not apply"),
        ("copy", {"device": "cpu"}, "between the host and an accelerator"),
        ("", {"command": "true && true"}, "sh -c"),
        ("", {"command": "echo 'a"}, "cannot split"),
        ("", {"command": "true", "batch": "8"}, "--batch is for workloads"),
        ("", {"command": "true", "pattern": "[0-9]+"}, "needs one group"),
    ],
)
def test_a_bad_plan_is_refused(workload, given, told):
    with pytest.raises(rungauge.RungaugeError, match=told):
        expand(workload, **given)


def test_a_refusal_is_one_message_and_writes_nothing():
    done = rig.command("bench", "resnet50", "--tenants", "many")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert not list(Path().iterdir())


def test_the_overview_of_an_accelerator():
    found = expand()
    assert {case.device for case in found} == {"cuda:0"}
    assert {(c.preset, c.precision) for c in found if c.mode == "train"} == {("standard", "bf16")}
    assert {c.precision for c in found if c.workload == "matmul"} == set(CARD.precisions)
    assert {c.devices for c in found if c.mode == "collective"} == {4}
    assert "copy" in {case.workload for case in found}


def test_a_sweep_is_the_product_of_its_axes():
    found = expand("ResNet-50", batch="3..20, 64", precision="FP32,bfloat16", device="all")
    assert len(found) == 5 * 2 * 4
    assert sorted({case.batch for case in found}) == [3, 6, 12, 20, 64]


def test_one_environment_gets_a_baseline_and_the_ceilings():
    found = expand("vit", env="pinned=OMP_NUM_THREADS=1 nice")
    assert [case.env for case in found[:2]] == ["native", "pinned"]
    assert {case.workload for case in found} == {"vit", "matmul", "memory", "copy", "launch"}


def test_the_slurm_script_keeps_text_as_text():
    command = "echo '$(touch planted); \"x\"'"
    script = rungauge.bench_plan(command=[command], slurm=True, partition="gpu", output="my run")
    assert "#SBATCH --partition=gpu\n" in script
    assert shlex.split(script.splitlines()[-1])[-4:] == ["--command", command, "-o", "my run"]
    assert not list(Path().iterdir())
