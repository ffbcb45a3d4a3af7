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
from rungauge.analysis.summary import summarize
from rungauge.errors import RungaugeError
from rungauge.machine import host
from rungauge.probe import library
from rungauge.profiling import spool
from rungauge.profiling.options import checked
from rungauge.profiling.recording import Recording
from rungauge.profiling.session import Session

_PYTHON_JOB = """
import gc, time
def planted():
    time.sleep(0.8)
gc.collect()
planted()
"""
_TORCH_JOB = """
try:
    import torch
except ImportError:
    raise SystemExit
model = torch.nn.Linear(7, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
distributed = torch.distributed.is_available() and torch.distributed.is_gloo_available()
if distributed:
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
for _ in range(4):
    model(torch.ones(5, 7)).sum().backward()
    optimizer.step()
if distributed:
    torch.distributed.all_reduce(torch.ones(11))
    torch.distributed.destroy_process_group()
"""
_QUIET = ("/bin/sh", "-c", 'GLOO_SOCKET_IFNAME=lo exec "$@" >/dev/null 2>&1', "sh")


class Check(Struct):
    name: str
    ok: bool
    detail: str
    fix: str | None = None


def _record(python: str, source: str, output: Path) -> Recording:
    return Recording(
        Session(checked(ops="all"), output, False, "doctor").launch([*_QUIET, python, "-c", source])
    )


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
        detail = summarize(run).coverage["python"].removeprefix("not recorded: ")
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


def _gpu() -> Check:
    if host.has_nvidia_gpu():
        return Check("GPU kernels", False, "not recorded; phases are the host's time")
    return Check("GPU kernels", False, "no device")


def run_checks(python: str | None) -> list[Check]:
    if sys.platform != "linux":
        return [Check("recording", False, "it needs Linux", "Record there; runs open anywhere.")]
    found = shutil.which(python) if python else shutil.which("python") or sys.executable
    if found is None or subprocess.run([*_QUIET, found, "-c", "import sys"]).returncode:
        raise RungaugeError(f"{python!r} is not a Python. Pass the path of an interpreter.")
    with tempfile.TemporaryDirectory() as folder:
        return [
            _storage(),
            *_python(_record(found, _PYTHON_JOB, Path(folder, "python")), found),
            *_pytorch(_record(found, _TORCH_JOB, Path(folder, "torch")), found),
            _attaching(),
            _gpu(),
        ]
