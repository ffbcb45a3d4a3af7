"""Traces whose answers follow from how they were built."""

import msgspec
import traces
from pytest import approx
from traces import Kineto, imported


def milliseconds(struct):
    return {
        name[:-2]: round(s * 1e3, 1)
        for name, s in msgspec.structs.asdict(struct).items()
        if isinstance(s, float)
    }


def test_device_time_goes_to_the_phase_that_launched_it():
    [rank] = imported(traces.training(data=3000, transfer=2000).save()).summary.ranks
    expected = {"data": 3, "forward": 4, "backward": 6, "communication": 2, "optimizer": 1}
    assert milliseconds(rank.phases) == expected | {"other": 0}
    assert sum(msgspec.structs.astuple(rank.phases)) == approx(rank.step_s)


def test_overlap_and_each_reason_for_idleness():
    trace = Kineto()
    trace.kernel("a", 10, 1000, 1000)
    trace.all_reduce(30, 1500, 1000, 1)
    trace.kernel("queued", 50, 2700, 300)
    trace.kernel("launched late", 3390, 3400, 100)
    trace.kernel("after host work", 8490, 8500, 1500)
    trace.call("cudaStreamSynchronize", 9400, 600)
    trace.kernel("after a wait", 10_590, 10_600, 100)
    device = imported(trace.save()).summary.ranks[0].device
    shares = {"compute": 3, "communication": 1, "overlap": 0.5, "memory": 0, "idle": 6.2}
    assert milliseconds(device) == shares | {"covered": 9.7}
    reasons = {"queue": 0.2, "launch": 0.4, "host": 5, "synchronization": 0.6}
    assert milliseconds(device.idle) == reasons | {"data": 0, "communication": 0}


def test_a_busy_device_gets_no_finding():
    assert imported(traces.ranks(transfer=300)).summary.findings == []


def test_a_straggler_its_waits_and_its_critical_path():
    summary = imported(traces.ranks(lates=(0, 0, 5000, 0), transfer=500)).summary
    [finding] = summary.findings
    assert (finding.id, finding.rank, finding.saving_s) == ("straggler", 2, approx(0.005))
    assert "backward" in finding.message
    [call] = summary.collectives
    assert (call.calls, call.bytes, call.transfer_s, call.waiting_s) == approx(
        (1, 4e6, 0.0005, 0.00375)
    )
    assert (call.bytes_per_s, call.bus_bytes_per_s) == approx((8e9, 12e9))
    path = {(part.rank, part.what): part.seconds for part in summary.critical_path.parts}
    assert path[2, "device compute"] >= 0.015
    assert path[2, "communication"] == approx(0.0005)
    assert summary.critical_path.length_s == approx(summary.step_s, rel=0.01)


def test_exposed_communication():
    [finding] = imported(traces.ranks(transfer=8000)).summary.findings
    assert (finding.id, finding.saving_s) == ("communication", approx(0.008))


def test_data_loading_on_every_rank_is_no_straggler():
    [finding] = imported(traces.ranks(data=9000, transfer=100)).summary.findings
    assert (finding.id, finding.saving_s) == ("data-loading", approx(0.009, rel=0.01))


def test_launch_bound():
    trace = Kineto()
    for step in range(1, 5):
        trace.range(f"ProfilerStep#{step}", step * 2000, 2000)
        for launch in range(step * 2000 + 5, step * 2000 + 2000, 20):
            trace.kernel("tiny", launch, launch + 6, 2)
    [finding] = imported(trace.save()).summary.findings
    assert (finding.id, finding.saving_s) == ("launch-bound", approx(0.0018, rel=0.01))


def test_synchronization_names_its_line():
    trace = Kineto()
    for step in range(1, 5):
        now = step * 8000
        trace.range(f"ProfilerStep#{step}", now, 8000)
        trace.kernel("gemm", now + 3000, now + 3010, 4990)
        trace.add("python_function", "train.py(40): log", now + 3020, 4980)
        trace.operator("aten::_local_scalar_dense", now + 3030, 4970)
        trace.call("cudaStreamSynchronize", now + 3040, 4960)
    [finding] = imported(trace.save()).summary.findings
    assert (finding.id, finding.source) == ("synchronization", "train.py:40")
    assert ".item()" in finding.message
    assert finding.saving_s == approx(0.003, rel=0.26)  # No wait comes before the first step.


def test_warm_up_and_a_slow_step_are_set_apart():
    trace, now = Kineto(), 0
    for step, length in enumerate([9000, 5000, *[1000] * 5, 4000, *[1000] * 5], 1):
        trace.range(f"ProfilerStep#{step}", now, length)
        trace.operator("aten::mm", now, 900)
        trace.operator("aten::sort", now + 900, length - 900)
        now += length
    summary = imported(trace.save()).summary
    assert (summary.ranks[0].warm_up_steps, summary.ranks[0].warm_up_s) == (2, approx(0.014))
    [slow] = summary.slow_steps.slowest
    assert (slow.step, slow.excess_s, slow.doing) == (8, approx(0.003), "aten::sort")


def test_ranks_that_take_turns_at_being_late():
    for rank in range(2):
        trace = traces.training(rank, 2, slowest=8000, transfer=100, late=8000, turns=True)
        trace.save(f"traces/rank{rank}.json")
    [finding] = imported("traces").summary.findings
    assert (finding.id, finding.rank, finding.saving_s) == ("straggler", None, approx(0.008))


def test_host_work_that_nothing_hides():
    trace = Kineto()
    for step in range(1, 5):
        now = step * 8000
        trace.range(f"ProfilerStep#{step}", now, 8000)
        trace.kernel("gemm", now + 5, now + 10, 2990)
        trace.add("python_function", "train.py(9): plot", now + 3020, 4900)
    [finding] = imported(trace.save()).summary.findings
    assert (finding.id, finding.source) == ("host-bound", "train.py:9")
    assert finding.saving_s == approx(0.005, rel=0.01)


def test_a_device_that_is_traced_on_only_some_steps():
    """As in a recorded run. The device is 2 ms behind its host, and idles for 3 ms of each 10."""
    trace = Kineto()
    for step in range(1, 10):
        now = step * 10_000
        trace.range(f"ProfilerStep#{step}", now, 10_000)
        trace.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", now, 4990)
        if step % 3 == 0:
            trace.kernel("gemm", now + 4995, now + 5000, 7000)
    summary = imported(trace.save()).summary
    [rank] = summary.ranks
    assert (rank.step_s, rank.device.covered_s, rank.device.compute_s) == approx(
        (0.01, 0.03, 0.021)
    )
    assert summary.findings[0].saving_s == approx(0.003, rel=0.01)
