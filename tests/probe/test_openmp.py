import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import rig
from rig import build, record, unprofiled

LLVM = ["-L/usr/lib/llvm-14/lib", "-lomp"]


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("gcc", []), ("clang-14", []), ("gcc", LLVM)],
    ids=["gnu", "llvm", "gnu-code-on-llvm"],
)
def test_regions_work_and_barriers(tmp_path, monkeypatch, compiler, flags):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    program = build(compiler, "regions.c", "-fopenmp", *flags)
    job = record(tmp_path, [program], prefix=rig.unprivileged())
    assert job.process.stdout == unprofiled([program])
    regions = {region.name: region for region in job.summary.runtimes.openmp}
    calls = {name: region.calls for name, region in regions.items()}
    assert calls == {"uneven": 10, "dynamic": 7, "staged": 3, "tasks": 1}
    assert job.count("parallel uneven", "kind = 'openmp' AND tid = pid") == 10
    assert job.count("work uneven") == job.count("barrier uneven") == 20
    assert job.count("work staged") == 12
    uneven = regions["uneven"]
    assert uneven.threads == 2
    assert 0.4 <= uneven.work_s < 0.5
    assert uneven.imbalance == pytest.approx(1 / 3, abs=0.08)
    waited = "SELECT sum(duration_ns) / 1e9 FROM events WHERE name = ? AND tid = pid"
    assert job.value(waited, "barrier uneven") == pytest.approx(0.2, abs=0.06)
    assert job.value(waited, "barrier staged") == pytest.approx(0.06, abs=0.03)
    assert job.summary.coverage["openmp"] == "recorded"
    assert "OpenMP" in job.process.stderr


def test_each_library_keeps_its_own_copy_of_the_runtime(tmp_path):
    """As when scikit-learn is imported before PyTorch. On the wrong copy the sum would be 0."""
    system = subprocess.check_output(["gcc", "-print-file-name=libgomp.so.1"], text=True).strip()
    library = build("gcc", "team.c", "-fopenmp", "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN")
    shutil.copy(system, "libgomp.so.7")
    for file in (Path("libgomp.so.7"), library):
        file.write_bytes(file.read_bytes().replace(b"libgomp.so.1\0", b"libgomp.so.7\0"))
    source = f"""import ctypes
private = ctypes.CDLL({str(library)!r})
ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
print(private.team())"""
    job = record(tmp_path, [sys.executable, "-c", source])
    assert job.process.stdout == "3\n"
    assert job.count("work team") == 3


@pytest.mark.parametrize("variable", ["OMP_TOOL_LIBRARIES", "LD_PRELOAD"])
def test_the_users_own_tool_wins(tmp_path, variable):
    tool = build("gcc", "own_tool.c", "-shared", "-fPIC", output="tool.so")
    program = build("clang-14", "regions.c", "-fopenmp")
    job = record(tmp_path, [program], prefix=["env", f"{variable}={tool}"])
    assert "the user's tool runs" in job.process.stdout
    assert job.summary.coverage["openmp"].startswith("not recorded: ")
    assert "tool" in job.summary.coverage["openmp"]
