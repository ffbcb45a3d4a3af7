"""What can be measured here, found by profiling small jobs whose truth is known."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from rungauge import units
from rungauge.analysis.stored import summary
from rungauge.errors import RungaugeError
from rungauge.machine import host
from rungauge.probe import library
from rungauge.profiling import spool, trials
from rungauge.profiling.options import checked
from rungauge.profiling.recording import Recording
from rungauge.profiling.session import Session

# A name, its trial, its key in coverage, what the trial must leave, and the likely fix.
_RUNTIMES = (
    (
        "GNU OpenMP",
        "gnu_openmp",
        "openmp",
        "count(*) FILTER (name LIKE 'work %') = 2",
        "Unset OMP_THREAD_LIMIT.",
    ),
    (
        "LLVM OpenMP",
        "llvm_openmp",
        "openmp",
        "count(*) FILTER (name LIKE 'work %') = 2",
        "Unset OMP_TOOL and OMP_TOOL_LIBRARIES.",
    ),
    (
        "MPI",
        "mpi",
        "mpi",
        "count(*) FILTER (name = 'MPI_Finalize') = 1",
        "Use an MPI with MPICH's or Open MPI's ABI, and run doctor where its programs can start.",
    ),
    (
        "OpenCL",
        "opencl",
        "opencl",
        "count(*) FILTER (bytes = 1234) = 1",
        "Install ocl-icd 2.3 or a recent Khronos loader.",
    ),
    (
        "CUDA",
        "cuda",
        "cuda",
        "count(*) FILTER (bytes = 1234) = 1",
        "Set CUDA_HOME to a toolkit that has CUPTI and fits the driver.",
    ),
)
_QUIET = ("/bin/sh", "-c", 'GLOO_SOCKET_IFNAME=lo exec "$@" >/dev/null 2>&1', "sh")


class Check(Struct):
    name: str
    ok: bool
    detail: str
    fix: str | None = None


def _record(python: str, trial: str, folder: str) -> Recording:
    source = Path(trials.__file__).read_text("utf-8")
    session = Session(checked(ops="all"), Path(folder, trial), False, "doctor")
    return Recording(session.launch([*_QUIET, python, "-c", source, trial]))


def _ptrace_scope() -> int:
    with suppress(OSError):
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    return 0


def _storage() -> Check:
    if place := spool.choose_place():
        free = host.free_bytes(place)
        if free > spool.ENOUGH:
            return Check("local storage", True, f"{place}, {units.format_size(free)} free")
    detail = f"{place} is nearly full" if place else "no local folder is writable"
    return Check("local storage", False, detail, "Set RUNGAUGE_TMPDIR to a folder on this node.")


def _python(run: Recording, python: str) -> Iterator[Check]:
    if run.query("SELECT 1 FROM functions WHERE name = 'planted'"):
        [row] = run.query("SELECT max(python) AS version FROM processes")
        yield Check("Python stacks", True, f"Python {row['version']} at {python}")
    else:
        detail = summary(run).coverage["python"].removeprefix("not recorded: ")
        fix = "Use CPython 3.10 or newer, and upgrade rungauge for a very new one."
        if _ptrace_scope() > 1:
            fix = "Ask for `sysctl kernel.yama.ptrace_scope=1`."
        elif "permitted" in detail:
            fix = "The container or a security module forbids it: add --cap-add SYS_PTRACE."
        yield Check("Python stacks", False, detail, fix)
    if run.query("SELECT 1 FROM events WHERE name LIKE 'garbage collection%'"):
        yield Check("probe", True, "loads, and sees garbage collection")
    elif not Path(library.PATH).exists():
        yield Check("probe", False, f"{library.PATH} is missing", "Reinstall rungauge with pip.")
    else:
        fix = "Use CPython 3.10 or newer with ctypes, on glibc, and let it read PYTHONPATH."
        yield Check("probe", False, f"does not start in {python}", fix)


def _pytorch(run: Recording, python: str) -> Iterator[Check]:
    found = [p for p in run.database.processes.values() if p.torch]
    if not found:
        fix = "Run `rungauge doctor --python PATH` with the Python that trains."
        yield Check("PyTorch", False, f"not seen in {python}", fix)
        return
    planted = {
        "steps": "SELECT count(*) = 4 FROM steps WHERE ended_by = 'optimizer'",
        "operators": "SELECT count(*) = 4 FROM events WHERE name = 'aten::linear'",
        "shapes": "SELECT count(*) > 0 FROM events WHERE inputs LIKE 'float32[5,7]%'",
        "collectives": "SELECT count(*) = 1 FROM events WHERE kind = 'collective' AND bytes = 44",
    }
    cause = next(iter(found[0].gaps.values()), "the test job did not show what was planted")
    fix = "Use PyTorch 2.7 or newer, and upgrade rungauge for a very new one."
    for name, sql in planted.items():
        if run.rows(sql)[1][0][0]:
            yield Check(f"PyTorch {name}", True, f"PyTorch {found[0].torch}")
        else:
            yield Check(f"PyTorch {name}", False, cause, fix)


def _attaching() -> Check:
    if scope := _ptrace_scope():
        fix = "Start the job under `rungauge profile`, or run --pid with sudo."
        return Check("--pid", False, f"kernel.yama.ptrace_scope is {scope}", fix)
    return Check("--pid", True, "your own processes may be read")


def _native(run: Recording) -> Iterator[Check]:
    coverage = summary(run).coverage
    if run.query("SELECT 1 FROM samples WHERE native AND len(path) > 1"):
        yield Check("native stacks", True, "perf_event_open works")
    else:
        cause, _, fix = coverage["native"].removeprefix("not recorded: ").partition("; ")
        yield Check("native stacks", False, cause, f"{fix[:1].upper()}{fix[1:]}." if fix else None)
    counted = {row["counter"] for row in run.query("SELECT DISTINCT counter FROM counts")}
    gap = coverage["counters"].rpartition("; ")[2].removeprefix("not recorded: ")
    for name, counter, remedy in (
        ("software counters", "page-faults", None),
        (
            "hardware counters",
            "cycles",
            "Use bare metal, or a virtual machine that exposes its PMU.",
        ),
    ):
        yield (
            Check(name, True, f"{counter} counted")
            if counter in counted
            else Check(name, False, gap, remedy)
        )
    if run.query("SELECT 1 FROM files WHERE path LIKE '%.planted' AND written_bytes = 1234"):
        yield Check("file I/O", True, "a planted write was seen")
    else:
        yield Check("file I/O", False, "the probe is not preloaded", "Let the job keep LD_PRELOAD.")


def _runtimes(python: str, folder: str) -> Iterator[Check]:
    for name, trial, subject, planted, fix in _RUNTIMES:
        run = _record(python, trial, folder)
        coverage = summary(run).coverage
        if run.returncode == trials.ABSENT:
            yield Check(name, False, "no device" if trial == "cuda" else "not installed")
        elif run.rows(f"SELECT {planted} FROM events")[1][0][0]:
            yield Check(name, True, "a planted call was seen")
        else:
            stated = coverage[subject].partition("not recorded: ")[2]
            yield Check(name, False, stated or f"its test job exited with {run.returncode}", fix)
        if state := coverage.get("gpu readings"):
            read = bool(run.query("SELECT 1 FROM counters WHERE name = 'gpu_memory_bytes'"))
            yield Check("GPU readings", read, "through NVML" if read else state)


def run_checks(python: str | None) -> list[Check]:
    if sys.platform != "linux":
        return [Check("recording", False, "it needs Linux", "Record there; runs open anywhere.")]
    found = shutil.which(python) if python else shutil.which("python") or sys.executable
    if found is None or subprocess.run([*_QUIET, found, "-c", "import sys"]).returncode:
        raise RungaugeError(f"{python!r} is not a Python. Pass the path of an interpreter.")
    with tempfile.TemporaryDirectory() as folder:
        plain = _record(found, "python", folder)
        return [
            _storage(),
            *_python(plain, found),
            _attaching(),
            *_native(plain),
            *_pytorch(_record(found, "pytorch", folder), found),
            *_runtimes(found, folder),
        ]
