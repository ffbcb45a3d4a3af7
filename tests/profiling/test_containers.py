import shutil
import subprocess
from pathlib import Path

import pytest
import rig
from rig import RUNGAUGE, Recorded, build, python, record

SYSTEM = [f for f in ("/usr", "/bin", "/lib", "/lib64", "/etc") if Path(f).exists()]


@pytest.fixture
def hidden_program(tmp_path):
    """Exists as /app/solver inside the container, and under no such name outside."""
    (tmp_path / "app").mkdir()
    return build("gcc", "regions.c", "-fopenmp", "-g", output="app/solver").parent


def assert_solver_is_named(job):
    assert job.count("parallel uneven") == 10
    assert job.value("SELECT count(*) FROM functions WHERE library = '/app/solver'") > 0
    assert "ld.so" not in job.process.stderr


def bubblewrap(*options):
    binds = [word for folder in SYSTEM for word in ("--ro-bind", folder, folder)]
    return [rig.need("bwrap"), *binds, "--proc", "/proc", "--unshare-pid", *options]


def test_around_bubblewrap(tmp_path, hidden_program, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    shared = [
        "--ro-bind",
        rig.ROOT,
        rig.ROOT,
        "--dev-bind",
        "/dev",
        "/dev",
        "--bind",
        "/tmp",
        "/tmp",
    ]
    sandbox = bubblewrap(*shared, "--ro-bind", hidden_program, "/app")
    assert_solver_is_named(record(tmp_path, [*sandbox, "/app/solver", 1]))


def test_a_sandbox_that_hides_the_probe(tmp_path):
    (tmp_path / "app").mkdir()
    build("g++", "hot.cpp", "-pthread", output="app/solver")
    sandbox = bubblewrap("--dev", "/dev", "--ro-bind", tmp_path / "app", "/app")
    job = record(tmp_path, [*sandbox, "/app/solver", 1], "-q")
    assert job.process.stderr == ""
    assert job.summary.runtimes.native[0].name == "physics::spin<5>"
    assert "solver" in job.summary.coverage["io"]


def test_inside_bubblewrap(tmp_path):
    sandbox = [
        rig.need("bwrap"),
        "--bind",
        "/",
        "/",
        "--dev",
        "/dev",
        "--proc",
        "/proc",
        "--unshare-pid",
    ]
    subprocess.run(
        [*sandbox, *RUNGAUGE, "profile", "-o", "run", *python("train.py", 5)], check=True
    )
    summary = Recorded("run").summary
    assert (summary.complete, summary.ranks[0].steps) == (True, 5)
    assert summary.coverage["native"] == summary.coverage["python"] == "recorded"


@pytest.mark.parametrize("isolation", [[], ["--containall"]])
def test_around_apptainer(tmp_path, hidden_program, monkeypatch, isolation):
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    monkeypatch.setenv("PATH", str(rig.ROOT / ".tools/apptainer/bin"), prepend=":")
    image = tmp_path / "image"
    for folder in ("usr", "etc", "proc", "sys", "dev", "tmp", "var/tmp", "root", "home"):
        (image / folder).mkdir(parents=True)
    for link in ("bin", "lib", "lib64", "sbin"):
        (image / link).symlink_to(f"usr/{link}")
    for file in ("passwd", "group"):
        shutil.copy(f"/etc/{file}", image / "etc")
    shutil.copytree(hidden_program, image / "app")
    command = [rig.need("apptainer"), "-s", "exec", "--no-privs", "-B", "/usr", *isolation, image]
    assert_solver_is_named(record(tmp_path, [*command, "/app/solver", 1]))
