"""Runs the installed command on the programs in `programs/`, as a user would."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import pytest

import rungauge

PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parent.parent
CORPUS = (_given := os.environ.get("RUNGAUGE_CORPUS")) and Path(_given).resolve()
RUNGAUGE = [sys.executable, "-m", "rungauge"]
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15")


def python(program, *arguments, interpreter=sys.executable):
    return [interpreter, PROGRAMS / program, *map(str, arguments)]


def torchrun(program, *arguments, ranks=2):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    words = [*launcher, *rendezvous, f"--nproc-per-node={ranks}", PROGRAMS / program]
    return [*words, *map(str, arguments)]


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def need_root():
    if os.geteuid():
        pytest.skip("needs root")


def interpreter(version):
    """From `make tools`, or this one."""
    path = ROOT / ".tools" / version / "bin" / "python"
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    return path if path.exists() else pytest.skip(f"Python {version} is missing: make tools")


def command(*words, **options):
    return subprocess.run(
        [*RUNGAUGE, *map(str, words)], capture_output=True, text=True, errors="replace", **options
    )


def eventually(condition, seconds=60):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return value


class Recorded:
    def __init__(self, path, process=None):
        self.path, self.process = path, process

    @cached_property
    def run(self):
        return rungauge.load(self.path)

    @cached_property
    def summary(self):
        return rungauge.summary(self.run)

    @property
    def truth(self):
        """What the program measured for itself, and printed last."""
        return json.loads(self.process.stdout.splitlines()[-1])

    def rows(self, sql, *parameters):
        return self.run.rows(sql, parameters)[1]

    def column(self, sql, *parameters):
        return [value for (value,) in self.rows(sql, *parameters)]

    def value(self, sql, *parameters):
        [value] = self.column(sql, *parameters)
        return value

    def count(self, name, where="true"):
        return self.value(f"SELECT count(*) FROM events WHERE name = ? AND {where}", name)


def record(folder, job, *options, code=0, prefix=(), **keywords):
    path = Path(folder, "run")
    words = [*prefix, *RUNGAUGE, "profile", "-o", path, *options, "--", *job]
    process = subprocess.run(list(map(str, words)), capture_output=True, text=True, **keywords)
    assert process.returncode == code, process.stderr
    assert "rungauge: " not in process.stderr, process.stderr
    return Recorded(path, process)


def live_summary(path):
    """None until the run has begun."""
    return rungauge.summary(path) if any(Path(path).glob("*/recorder.json")) else None


def unprivileged():
    """A prefix that takes away all that root may do beyond owning its files."""
    drop = ["--bounding-set=-all", "--inh-caps=-all", "--securebits=+noroot,+noroot_locked"]
    return [] if os.geteuid() else [need("setpriv"), *drop]


def build(compiler, source, *flags, output="program"):
    """Compiles a file of `programs/native` into the current folder."""
    words = [need(compiler), "-O2", PROGRAMS / "native" / source, "-o", output, *flags]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Path(output).resolve()


def mpirun(flavour, ranks=2):
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return [need(f"mpirun.{flavour}"), *(options if flavour == "openmpi" else []), "-n", str(ranks)]


def in_slurm(*words):
    """Runs a command beside a two-node cluster of its own."""
    need("slurmctld")
    need_root()
    private = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    script = PROGRAMS / "slurm_cluster.sh"
    done = subprocess.run([*private, "sh", script, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def corpus(path):
    """Real files from other tools, which are not part of the project."""
    return CORPUS / path if CORPUS else pytest.skip("RUNGAUGE_CORPUS is not set")


def unprofiled(job):
    return subprocess.run(job, capture_output=True, text=True, check=True).stdout


def nvidia_headers():
    """From NVIDIA's own wheels."""
    found = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/include"))
    return [f"-I{folder}" for folder in found] or pytest.skip("NVIDIA's headers are not installed")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=offline)
