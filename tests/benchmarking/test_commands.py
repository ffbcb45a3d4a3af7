import json
import signal
import sys
from pathlib import Path

import psutil
import pytest
import rig
from pytest import approx
from sweeps import summary

import rungauge
from rungauge.benchmarking import warm


def shell(script):
    return ["sh", "-c", script]


def alive(file):
    pids = [int(word) for word in Path(file).read_text().split()]
    return [p for p in pids if psutil.pid_exists(p) and psutil.Process(p).status() != "zombie"]


@pytest.mark.alone
def test_a_planted_slowdown_ends_the_sweep_early():
    done = rig.command("bench", "--command", "sleep 0.1", "--command", "sleep 0.11", "--json")
    found = json.loads(done.stdout)
    [comparison] = found["comparisons"]
    assert comparison["verdict"] == "slower"
    assert comparison["ratio"] == approx(1.1, abs=0.05)
    assert found["elapsed_s"] < 20
    assert found["results"][0]["samples_per_s"] is None


def test_rounds_are_interleaved_in_random_order():
    found = summary(command=[shell(f"printf {letter} >> order") for letter in "ab"], runs=30)
    order = Path("order").read_text()
    assert {order[at : at + 2] for at in range(0, 60, 2)} == {"ab", "ba"}
    assert [result.runs for result in found.results] == [30, 30]


def test_the_budget_ends_a_sweep_that_cannot_settle():
    noisy = shell("sleep 0.0$(od -An -N1 -tu1 /dev/urandom | tr -d ' ')")
    found = summary(command=[noisy], budget="1s")
    assert 0.7 < found.elapsed_s < 3


def test_a_pattern_gives_total_work_over_total_time():
    script = "for rate in 10 1,000 3e+03 1,000 3,000; do echo speed $rate img/s; done"
    found = summary(command=[shell(script), "true"], pattern=r"([0-9.,]+) img/s", runs=2)
    assert found.results[0].samples_per_s == approx(1500)
    assert found.results[1].status == "invalid"


def test_mlperf_lines_give_time_to_quality():
    events = [
        {"time_ms": 0, "key": "train_samples", "value": 100},
        {"time_ms": 1000, "key": "run_start"},
        {"time_ms": 5000, "key": "eval_accuracy", "value": 0.9, "metadata": {"epoch_num": 2}},
        {"time_ms": 5000, "key": "run_stop", "metadata": {"status": "success"}},
    ]
    Path("log").write_text("".join(f"0: :::MLLOG {json.dumps(event)}\n" for event in events))
    [result] = summary(command="cat log", runs=3).results
    assert (result.time_to_quality_s, result.samples_to_quality, result.samples_per_s) == (
        4,
        200,
        50,
    )


def test_failures_are_recorded_and_the_rest_goes_on():
    hanging = shell("setsid sleep 600 & echo $! $$ > pids; wait")
    commands = [shell("echo no such thing >&2; exit 3"), hanging, shell("kill -9 $$"), "true"]
    found = summary(command=commands, runs=3, timeout=1)
    assert [r.status for r in found.results] == ["crashed", "hung", "out-of-memory", "ok"]
    assert found.results[0].message == "It exited with 3: no such thing"
    assert found.results[3].runs == 3
    assert not alive("pids")
    assert rig.command("bench", "--command", "false").returncode == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_sweep_leaves_nothing_and_resumes(start, number):
    Path("job").write_text(
        "echo >> count; lines=$(wc -l < count); [ $lines = 2 ] && sleep 1.1\n"
        "[ $lines = 3 ] || exit 0\nsetsid sleep 600 & echo $! $$ > next; mv next pids; wait\n"
    )
    process = start([*rig.RUNGAUGE, "bench", "--command", "sh job", "--runs", 5, "-o", "run"])
    rig.eventually(Path("pids").exists)
    with pytest.raises(rungauge.RungaugeError, match="still being measured"):
        rungauge.bench(resume="run")
    process.send_signal(number)
    told = process.communicate()[1]
    assert number == signal.SIGKILL or "rungauge bench --resume run" in told
    rig.eventually(lambda: not alive("pids"), 10)
    cut = rungauge.summary("run")
    assert (cut.complete, cut.results[0].runs) == (False, 2)
    whole = summary(resume="run")
    assert (whole.complete, whole.results[0].runs) == (True, 5)
    assert Path("count").read_text().count("\n") == 6
    with pytest.raises(rungauge.RungaugeError, match="already holds a run"):
        rungauge.bench(command="sh job", runs=5, output="run")


def test_samples_of_an_edited_script_are_not_mixed():
    def interrupt(what, _):
        if what.startswith("Round 2"):
            raise KeyboardInterrupt

    Path("job.sh").write_text("true")
    with pytest.raises(KeyboardInterrupt):
        rungauge.bench(command="sh job.sh", runs=3, output="run", progress=interrupt)
    Path("job.sh").write_text("sleep 1")
    with pytest.raises(rungauge.RungaugeError, match="has changed"):
        rungauge.bench(resume="run")


def test_secrets_are_not_stored():
    Path("fails").write_text("echo login failed: password=planted; exit 1")
    run = rungauge.bench(
        command=["true --api-key planted", "sh fails"], env="box=HF_TOKEN=planted nice", runs=1
    )
    assert not [file for file in run.path.rglob("*.json") if b"planted" in file.read_bytes()]


def test_each_tenant_gets_its_number():
    summary(
        command=[shell("echo $SLICE >> seen")],
        env={"a": "SLICE={tenant}", "b": ""},
        tenants=3,
        runs=1,
    )
    assert sorted(Path("seen").read_text().split()) == ["0", "0", "1", "2"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('"""Text."""\nimport os, numpy\nfrom torch import nn', ["numpy", "torch"]),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch", []),
        ("import settings\nimport torch", []),
        ("import numpy", []),
        ("import torch(", []),
    ],
)
def test_only_imports_that_nothing_precedes_are_shared(script, expected):
    Path("a.py").write_text(script)
    assert warm.shared_imports([[sys.executable, "a.py"]] * 2) == expected
    assert not warm.shared_imports([[sys.executable, "a.py"], [sys.executable, "-O", "a.py"]])


def test_forked_scripts_behave_as_new_ones():
    Path("lib").mkdir()
    Path("lib/beside.py").touch()
    Path("lib/job.py").write_text(
        "import sys, time, torch\nimport beside\n"
        "assert __name__ == '__main__' and sys.argv[0] == 'lib/job.py'\n"
        "unclosed = open('seen', 'a')\nprint(torch.rand(1).item(), file=unclosed)\n"
        "time.sleep(float(sys.argv[1]))\nsys.exit(int(sys.argv[2]))\n"
    )
    commands = [[sys.executable, "lib/job.py", *own] for own in ((0, 0), (0, 7))]
    found = summary(command=commands, runs=2)
    assert "importing torch" in found.warnings[0]
    assert [result.status for result in found.results] == ["ok", "crashed"]
    assert len(set(Path("seen").read_text().split())) == 3
