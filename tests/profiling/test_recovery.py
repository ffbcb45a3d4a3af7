"""What was recorded opens, whatever ended the job."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import rig
from rig import Recorded, python, record

ENDLESS = python("many_ops.py", 10**9, 1000)


@pytest.fixture(autouse=True)
def local(tmp_path, monkeypatch):
    (folder := tmp_path / "local").mkdir()
    monkeypatch.setenv("RUNGAUGE_TMPDIR", str(folder))
    return folder


def await_step(process, step):
    while int(process.stdout.readline()) < step:
        pass


def last_step(process, awaited):
    printed = process.stdout.read().split()
    process.wait()
    return int(printed[-1]) if printed else awaited


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_sigterm(tmp_path, start_profile):
    process = start_profile(ENDLESS)
    await_step(process, 300)
    process.terminate()
    printed = last_step(process, 300)
    assert process.returncode == -signal.SIGTERM
    summary = Recorded(tmp_path / "run").summary
    assert (summary.complete, summary.exit_code) == (False, 143)
    assert printed + 1 <= summary.ranks[0].steps <= printed + 2


def test_sigkill_of_everything_loses_no_step(tmp_path, start_profile, local):
    process = start_profile(ENDLESS, "--ops", "all")
    await_step(process, 1500)
    os.killpg(process.pid, signal.SIGKILL)
    printed = last_step(process, 1500)
    before = contents(tmp_path / "run")
    job = Recorded(tmp_path / "run")
    assert not job.summary.complete
    assert not job.summary.running
    assert job.summary.exit_code is None
    steps = job.summary.ranks[0].steps
    assert printed + 1 <= steps <= printed + 2
    assert job.count("aten::neg_", "step >= 1") == (steps - 1) * 1000
    assert contents(tmp_path / "run") == before

    # The next recording on the node stores the rest, so that the run can travel.
    rig.eventually(
        lambda: (
            record(tmp_path / "next", ["sleep", "1"], "--force").path and not any(local.iterdir())
        )
    )
    assert Recorded(tmp_path / "run").summary.ranks[0].steps == steps


def test_the_job_outlives_a_killed_recorder(tmp_path, start_profile):
    process = start_profile(python("many_ops.py", 3000, 1000), "--ops", "all")
    await_step(process, 10)
    process.kill()
    assert last_step(process, 10) == 2999
    assert Recorded(tmp_path / "run").summary.ranks[0].steps > 10


def test_a_rank_that_the_kernel_kills(tmp_path, start_profile):
    """As the out-of-memory killer does: the launcher survives, and exits with 1."""
    process = start_profile(rig.torchrun("many_ops.py", 10**9, 1000))
    process.stdout.read(2000)
    ranks = psutil.Process(process.pid).children(recursive=True)
    next(rank for rank in ranks if rank.environ().get("RANK") == "1").kill()
    process.communicate(timeout=60)
    summary = Recorded(tmp_path / "run").summary
    assert (summary.complete, summary.exit_code) == (False, 1)
    assert any(rank.steps for rank in summary.ranks)


def small_disk(folder, size):
    """A prefix that runs a command, then copies out what it left on a file system of `size`."""
    rig.need_root()
    script = f"""mount -t tmpfs -o size={size} tmpfs "$0" && "$@"; code=$?
                 cp -a "$0" "$0.kept"; exit $code"""
    return [rig.need("unshare"), "--mount", "sh", "-c", script, folder]


def test_a_full_disk_under_the_run(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    job = python("many_ops.py", 3000, 1000)
    words = [*rig.RUNGAUGE, "profile", "-o", disk / "run", "--ops", "all", "--", *job]
    done = subprocess.run([*small_disk(disk, "2m"), *words], capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stdout.split()[-1] == "2999"
    assert "Recording stopped early: the disk is nearly full" in done.stderr
    summary = Recorded(tmp_path / "disk.kept" / "run").summary
    assert not summary.complete
    assert not summary.running
    assert summary.coverage["python"] == "recorded"


def test_a_full_disk_under_the_rings(tmp_path, local):
    job = python("many_ops.py", 1000, 1000)
    done = record(tmp_path, job, "--ops", "all", prefix=small_disk(local, "1m"))
    assert done.process.stdout.split()[-1] == "999"
    assert not done.summary.complete
    assert any("could not be written" in warning for warning in done.summary.warnings)


@pytest.mark.optional
def test_out_of_memory(tmp_path):
    group = Path("/sys/fs/cgroup/memory", f"rungauge-test-{os.getpid()}")
    if not os.access(group.parent, os.W_OK):
        pytest.skip("needs a memory cgroup of its own")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text("200M")
        (group / "memory.swappiness").write_text("0")
        grow = "import time\ndef grow():\n time.sleep(1); held = b'x' * 10**9\ngrow()"
        enter = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
        job = record(tmp_path, [*enter, sys.executable, "-c", grow], code=-signal.SIGKILL)
    finally:
        group.rmdir()
    assert (job.summary.complete, job.summary.exit_code) == (False, 137)
    assert job.summary.functions[0].name == "grow"
