import numpy as np
import pytest
import rig
from pytest import approx
from sweeps import case, document, stored

import rungauge
from rungauge.run.benchmark import Accelerator, Environment, Sample, Window


def summary(held):
    return rungauge.summary(stored("run", node=held))


def test_throughput_is_total_work_over_total_time():
    [result] = summary(document({case(): [0.1, 0.3]}, hourly_price=3.6)).results
    assert result.samples_per_s == approx(40)
    assert result.cost_per_million_samples == approx(25)
    assert result.energy_j_per_sample is result.peak_memory_bytes is result.ceiling_share is None


def test_scaling_efficiency():
    steps = {case(scaling="weak", devices=n): [s] for n, s in ((1, 1), (4, 1.25))}
    steps |= {case(scaling="strong", devices=n): [s] for n, s in ((1, 1), (4, 0.5))}
    assert [r.scaling_efficiency for r in summary(document(steps)).results] == approx(
        [1, 0.8, 1, 0.5]
    )


def test_tenants():
    steps = {case(): [1, 1], case(tenants=2): [[1.5, 3], [1.5, 3]]}
    _, shared = summary(document(steps)).results
    assert shared.tenant_slowdowns == approx([1.5, 3])
    assert shared.samples_per_s == approx(8 / 1.5 + 8 / 3)
    assert shared.fairness == approx(0.9)
    assert shared.p99_s == approx(3)


def test_pairing_cancels_drift_and_the_ceilings_name_the_cause():
    drift, steps = np.array([1, 2, 1.5, 3]), {}
    for workload, factor in (("resnet50", 1.2), ("matmul", 1.0), ("memory", 1.5)):
        mode = "train" if workload == "resnet50" else "ceiling"
        for env, own in (("host", 1), ("vm", factor * np.array([1, 1.001, 0.999, 1]))):
            steps[case(workload=workload, mode=mode, env=env)] = (drift * own).tolist()
    found = summary(document(steps))
    assert [c.verdict for c in found.comparisons] == ["slower", "same", "slower"]
    assert found.comparisons[0].ratio == approx(1.2, rel=1e-3)
    [finding] = found.findings
    assert "memory bandwidth" in finding.advice


def test_a_commands_cold_first_run_is_left_out():
    own = case(workload="command", mode="command")
    assert summary(document({own: [5, 1, 1, 1]})).results[0].step_s == approx(1)


@pytest.mark.parametrize("count", [2, 4, 40])
def test_a_slow_node_is_flagged_and_healthy_ones_are_not(count):
    random = np.random.default_rng(count)

    def flagged(name, factor):
        means = random.normal(1, 0.015, count) * [factor, *[1] * (count - 1)]
        steps = (random.normal(mean, 0.01, 3).tolist() for mean in means)
        nodes = {f"n{index}": document({case(): own}) for index, own in enumerate(steps)}
        return [f.message.split(",")[0] for f in rungauge.summary(stored(name, **nodes)).findings]

    assert flagged("ill", 1.25) == ["On n0"]
    assert not any(flagged(f"well{trial}", 1) for trial in range(10))


def test_a_node_on_which_a_case_fails_is_flagged():
    broken = document({case(): []})
    broken.samples.append(Sample(outcome="crashed"))
    [finding] = rungauge.summary(stored("run", a=document({case(): [1]}), b=broken)).findings
    assert finding.message.startswith("On b, resnet50 train fails")


@pytest.mark.parametrize(("later", "expected"), [(1.5, ["throttling"]), (1.0, [])])
def test_throttling(later, expected):
    held, noise = document({case(): [1]}), np.random.default_rng(0).normal(0, 0.03, 60)
    held.samples[0].windows = [
        Window(30.0 * n, float((1 if n <= 40 else later) + noise[n]), throttled=["heat"] * (n > 40))
        for n in range(60)
    ]
    findings = summary(held).findings
    assert [finding.id for finding in findings] == expected
    assert all("20.0 min" in f.message and "heat" in f.message for f in findings)


def test_an_unlicensed_vgpu_is_a_finding():
    card = Accelerator(name="GRID", virtualization="vgpu", licensed=False)
    found = summary(document({}, environments=[Environment(accelerators=[card])]))
    assert [finding.id for finding in found.findings] == ["unlicensed-device"]


def test_two_machines_compare_with_what_else_differs():
    def machine(name, step_s, device, hypervisor):
        steps = {
            case(batch=b, device=device): [step_s * b * f for f in (1, 1.01, 0.99)] for b in (1, 8)
        }
        return stored(
            name, **{name: document(steps, environments=[Environment(hypervisor=hypervisor)])}
        )

    metal, guest = machine("metal", 1, "cuda:0", "none"), machine("guest", 1.3, "cuda:1", "KVM")
    found = rungauge.compare(metal, guest)
    assert [(c.name, c.verdict) for c in found.comparisons] == [
        (f"resnet50 train, batch {batch}", "slower") for batch in (1, 8)
    ]
    assert {"hypervisor", "resnet50: device"} <= {own.name for own in found.differences}
    assert rig.command("compare", metal, guest, "--fail-if-slower", "10%").returncode == 1
    other = stored("other", node=document({case(workload="bert"): [1]}))
    with pytest.raises(rungauge.RungaugeError, match="no result of the same workload"):
        rungauge.compare(metal, other)
