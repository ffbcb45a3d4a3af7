import json

import numpy as np
import pytest
import rig
import traces
from pytest import approx
from scipy import stats
from traces import imported

import rungauge
from rungauge.analysis import ratios


def run(name, **options):
    return imported(traces.training(**options).save(), output=name).path


def test_the_change_is_put_down_to_its_phase_and_kernel():
    found = rungauge.compare(run("a"), run("b", late=3000, slowest=3000))
    [overall] = found.comparisons
    assert (overall.ratio, overall.verdict) == (approx(14.02 / 11.02), "slower")
    assert (found.phases[0].name, found.phases[0].change_s) == ("backward", approx(0.003))
    assert (found.kernels[0].name, found.kernels[0].change_s) == ("gemm_grad", approx(0.003))


def test_only_repeated_runs_show_a_small_change():
    for repeat in range(3):
        for name, data in (("a", 0), ("same", 10), ("b", 350)):
            run(f"{name}/{repeat}", data=data + 5 * repeat)
    [single] = rungauge.compare("a/0", "b/0").comparisons
    assert single.verdict == "inconclusive"
    assert "cannot separate a small change from noise" in single.note
    assert [rungauge.compare("a", b).comparisons[0].verdict for b in ("same", "b")] == [
        "same",
        "slower",
    ]


def test_the_interval_is_welchs():
    first, second = np.random.default_rng(0).normal(1, [[0.01], [0.03]], (2, 7))
    interval = stats.ttest_ind(
        first / first.mean(), second / second.mean(), equal_var=False
    ).confidence_interval()
    assert ratios.half_width(first, second) == approx(interval.high)


@pytest.mark.parametrize(
    ("data", "limit", "code"), [(2000, "5%", 1), (2000, "30%", 0), (300, "1%", 0), (0, "5", 2)]
)
def test_fail_if_slower(data, limit, code):
    done = rig.command(
        "compare", run("a"), run("b", data=data), "--fail-if-slower", limit, "--json"
    )
    assert done.returncode == code
    assert code == 2 or json.loads(done.stdout)["comparisons"][0]["ratio"] > 1


def test_recorded_runs_name_the_function(tmp_path):
    paths = [
        rig.record(tmp_path / w, rig.python("faults.py", "data-loading", w), "--rate", 200).path
        for w in ("slow", "fixed")
    ]
    found = rungauge.compare(*paths)
    assert found.phases[0].name == "data"
    assert found.functions[0].name == "Rows.__getitem__ (faults.py)"
    assert found.functions[0].change_s == approx(-0.02, rel=0.25)
    assert "B is faster" in rig.command("compare", *paths).stdout


def test_a_stored_summary_is_what_would_be_worked_out():
    path = run("a", data=4000, transfer=100)
    stored = rungauge.summary(path)
    [file] = path.glob("*/summary.json")
    file.write_text("[")
    assert rungauge.summary(path) == stored
    assert file.read_text() == "["


def test_a_failed_run_does_not_pass(tmp_path):
    good, bad = (
        rig.record(tmp_path / f"{n}", ["sh", "-c", f"exit {n}"], code=n).path for n in (0, 3)
    )
    assert rig.command("compare", good, bad, "--fail-if-slower", "9000%").returncode == 1
