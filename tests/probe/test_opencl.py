import os

import pytest
import rig
from rig import build, python, record, unprofiled

ON_DEVICE = """SELECT kind, name, count(*), sum(bytes) FROM events WHERE device IS NOT NULL
               GROUP BY ALL ORDER BY ALL"""


def test_c(tmp_path):
    program = build("gcc", "saxpy_cl.c", "-lOpenCL")
    job = record(tmp_path, [program], prefix=rig.unprivileged())
    assert job.process.stdout == unprofiled([program]) == "24 0 -7\n"
    assert job.rows(ON_DEVICE) == [
        ("kernel", "saxpy", 12, None),
        ("memcpy", "Memcpy DtoH", 1, 400),
        ("memcpy", "Memcpy HtoD", 2, 800_000),
        ("memset", "Memset", 1, 64),
    ]
    # On our clock: after its launch began, and before the blocking read returned.
    returned = job.value(
        "SELECT start_ns + duration_ns FROM events WHERE name = 'clEnqueueReadBuffer'"
    )
    linked = job.rows(
        """SELECT l.name, k.start_ns >= l.start_ns, k.start_ns + k.duration_ns <= ?
           FROM events k JOIN events l ON l.id = k.parent WHERE k.kind = 'kernel'""",
        returned,
    )
    assert linked == [("clEnqueueNDRangeKernel", True, True)] * 12
    assert job.count("clBuildProgram") == 1
    assert job.summary.coverage["opencl"] == "recorded"


def test_pyopencl_sees_the_same_times(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")
    job = record(tmp_path, python("with_pyopencl.py"))
    times = job.column("SELECT duration_ns FROM events WHERE name = 'twice' ORDER BY start_ns")
    assert times == job.truth
    assert job.value("SELECT sum(bytes) FROM events WHERE kind = 'memcpy'") == 2 * 4 << 20


@pytest.mark.sycl
def test_sycl(tmp_path, monkeypatch):
    home = rig.ROOT / ".tools" / "sycl"
    monkeypatch.setenv("OCL_ICD_FILENAMES", str(home / "lib" / "libintelocl.so"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(home / "lib"), prepend=os.pathsep)
    program = python("with_sycl.py", interpreter=home / "bin" / "python")
    job = record(tmp_path, program)
    assert job.process.stdout == unprofiled(program)
    assert (
        job.value("SELECT count(*) FROM events WHERE kind = 'kernel' AND name ILIKE '%sin%'") == 20
    )
    assert job.value("SELECT count(*) FROM events WHERE kind = 'memcpy' AND bytes = 4000") == 1
