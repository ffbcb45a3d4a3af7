"""On a real NVIDIA GPU: `make test-gpu`."""

import json
import sys

import pytest
import rig
from rig import build, python, record, unprofiled

pytestmark = pytest.mark.gpu

LAUNCHED_BY = """SELECT count(*) FROM events k JOIN events l ON l.id = k.parent
                 JOIN events o ON o.id = l.parent WHERE k.kind = 'kernel' AND o.name = ?"""


def test_a_plain_program(tmp_path):
    job = record(tmp_path, [build("nvcc", "saxpy.cu", "-ldl")], prefix=rig.unprivileged())
    assert job.process.stdout == "20\n"
    assert job.rows(
        """SELECT k.name, l.name, r.name, count(*), sum(k.bytes), min(k.start_ns >= l.start_ns)
           FROM events k JOIN events l ON l.id = k.parent JOIN events r ON r.id = l.parent
           WHERE k.device = 0 GROUP BY ALL ORDER BY ALL"""
    ) == [
        ("Memcpy DtoH", "cudaMemcpy", "solve", 1, 400, True),
        ("Memcpy HtoD", "cudaMemcpy", "solve", 1, 4000, True),
        ("Memset", "cudaMemset", "solve", 1, 128, True),
        ("wait_and_add", "cudaLaunchKernel", "solve", 20, None, True),
    ]
    assert job.summary.kernels[0].total_s == pytest.approx(0.04, rel=0.03)
    last = "SELECT max(start_ns + duration_ns) FROM events WHERE name = ?"
    assert 0 <= job.value(last, "cudaStreamSynchronize") - job.value(last, "wait_and_add") < 200_000


def test_every_kernel_has_its_operator_and_step(tmp_path):
    job = record(tmp_path, python("on_gpu.py", 10), "--ops", "all")
    assert job.process.stdout == unprofiled(python("on_gpu.py", 10))
    assert job.value(LAUNCHED_BY, "aten::addmm") >= 40
    assert job.count("my range") == 10
    copies = job.column("SELECT step FROM events WHERE bytes = 4096 * 2048 * 4 AND step > 0")
    assert sorted(copies) == list(range(1, 10))
    peak = job.value("SELECT max(value) FROM counters WHERE name = 'device_peak_bytes'")
    assert 2 * 4 * 2048**2 * 4 < peak < 1e9


def test_the_budget_traces_whole_steps_and_nvml_is_read(tmp_path):
    job = record(tmp_path, python("on_gpu.py", 600))
    kernels = dict(job.rows("SELECT step, count(*) FROM events WHERE kind = 'kernel' GROUP BY 1"))
    marked = job.column("SELECT step FROM steps WHERE has_operators AND step > 1")
    assert 1 < len(marked) < 300
    assert len({kernels[step] for step in marked}) == 1
    [gpu] = job.summary.runtimes.gpus
    assert gpu.readings["busy_percent"] > 30
    assert gpu.readings["power_watts"] > 20
    assert gpu.readings.get("sm_percent", 100) > 20
    assert gpu.peak_memory_bytes > 1e8


def test_nccl(tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    job = record(tmp_path, python("on_gpu.py", 10, "nccl"), "--ops", "all")
    assert (
        job.count("nccl:all_reduce", "kind = 'collective' AND bytes = 44 AND process_group = '0'")
        == 10
    )
    assert job.summary.ranks[0].steps == 10


@pytest.mark.parametrize("mode", ["profiler", "compile"])
def test_the_jobs_own_profiler_and_graphs_are_unharmed(tmp_path, mode):
    job = record(tmp_path, python("on_gpu.py", 30, mode))
    assert job.process.stdout == unprofiled(python("on_gpu.py", 30, mode))
    assert job.value("SELECT count(*) FROM events WHERE kind = 'kernel'") > 20
    assert ("profiler of its own" in job.summary.coverage["cuda"]) == (mode == "profiler")


def test_the_kineto_window_that_other_devices_get(tmp_path):
    job = record(tmp_path, python("on_gpu.py", 30, "kineto"), "-q")
    assert job.process.stderr == ""
    steps = job.column("SELECT DISTINCT step FROM events WHERE kind = 'kernel' ORDER BY step")
    assert steps[-3:] == [2, 3, 4]
    assert job.summary.coverage["device"] == "recorded on a few steps"


def test_doctor():
    checks = json.loads(rig.command("doctor", "--python", sys.executable, "--json").stdout)[
        "checks"
    ]
    assert {check["name"] for check in checks if check["ok"]} >= {"CUDA", "GPU readings"}


@pytest.mark.parametrize("fault", ["healthy", "data-loading", "launch-bound", "synchronization"])
def test_findings(tmp_path, fault):
    found = [
        finding.id for finding in record(tmp_path, python("gpu_faults.py", fault)).summary.findings
    ]
    assert found[:1] == ([] if fault == "healthy" else [fault])
