"""The job runs as it would have without us."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest
import rig
from rig import Recorded, python, record


@pytest.mark.parametrize("code", [0, 1, 2, 77])
def test_streams_and_exit_code_are_the_jobs(tmp_path, code):
    script = f"cat; echo complaint >&2; exit {code}"
    job = record(tmp_path, ["sh", "-c", script], code=code, input="typed\n")
    assert job.process.stdout == "typed\n"
    assert job.process.stderr.startswith("complaint\n")
    assert (job.summary.complete, job.summary.exit_code) == (True, code)


def test_death_by_a_signal_is_passed_on(tmp_path):
    job = record(tmp_path, ["sh", "-c", "kill -SEGV $$"], code=-signal.SIGSEGV)
    assert (job.summary.complete, job.summary.exit_code) == (False, 128 + signal.SIGSEGV)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_once(tmp_path, start_profile, send, number):
    process = start_profile(python("signals.py"))
    assert process.stdout.readline() == "ready\n"
    send(process.pid, number)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1.5)
    assert process.communicate()[0] == f"{number.name}\n"
    assert process.returncode == 0


def test_ctrl_c_on_a_terminal(tmp_path, start):
    terminal, device = pty.openpty()
    job = [sys.executable, "-c", "import time; print('ready', flush=True); time.sleep(60)"]
    words = ["setsid", "-c", "-w", *rig.RUNGAUGE, "profile", "-o", "run", "--", *job]
    process = start(words, stdin=device)
    assert process.stdout.readline() == "ready\n"
    os.write(terminal, b"\x03")
    errors = process.communicate(timeout=30)[1]
    assert errors.count("KeyboardInterrupt") == 1
    assert "incomplete, exit code 130" in errors
    assert not Recorded(tmp_path / "run").summary.complete


def test_the_job_sees_its_own_surroundings(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MINE = 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    script = """
import json, os, resource, signal, sys, sitecustomize
print(json.dumps([
    sitecustomize.MINE, sys.path, sorted(os.listdir("/proc/self/fd")), os.getpgrp(),
    resource.getrlimit(resource.RLIMIT_NOFILE), len(os.listdir("/proc/self/task")),
    [signal.getsignal(number) == signal.SIG_IGN for number in signal.valid_signals()],
    list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
]))"""
    job = [sys.executable, "-c", script]
    assert record(tmp_path, job).truth == json.loads(subprocess.check_output(job))


def test_a_closed_stderr_costs_the_job_nothing(tmp_path):
    script = '"$@" 2>&-'
    job = record(
        tmp_path, ["sh", "-c", "echo hi; exit 3"], code=3, prefix=["sh", "-c", script, "-"]
    )
    assert job.process.stdout == "hi\n"
    assert job.summary.exit_code == 3


def test_no_secret_is_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "planted-in-environment")
    monkeypatch.setenv("INNOCENT", "planted-elsewhere")
    arguments = ("--api-key", "planted-in-argument", "planted-in-environment")
    job = record(tmp_path, python("shares.py", 0.5, *arguments))
    stored = b"".join(path.read_bytes() for path in job.path.rglob("*") if path.is_file())
    assert b"planted-" not in stored
    assert not job.rows("FROM stored_names WHERE text LIKE '%planted-%'")
    assert job.summary.command[-3:] == ["--api-key", "[redacted]", "[redacted]"]


def test_nothing_is_left_behind(tmp_path, monkeypatch):
    (tmp_path / "local").mkdir()
    monkeypatch.setenv("RUNGAUGE_TMPDIR", str(tmp_path / "local"))
    record(tmp_path, python("shares.py", 0.2))
    assert not list((tmp_path / "local").iterdir())


def test_without_root(tmp_path):
    job = record(tmp_path, python("train.py", 6), prefix=rig.unprivileged())
    assert job.summary.ranks[0].steps == 6
    assert job.summary.coverage["python"] == "recorded"
    assert job.summary.coverage["operators"].startswith("recorded")
