import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from rig import command, python, record

import rungauge


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return record(tmp_path_factory.mktemp("trained"), python("train.py", 8))


@pytest.fixture
def copy(trained, tmp_path):
    return Path(shutil.copytree(trained.path, tmp_path / "copy"))


def refusal(*words):
    done = command(*words)
    assert done.returncode == 2, done.stderr
    assert not done.stdout
    assert "Traceback" not in done.stderr
    return done.stderr


def test_the_screen_has_every_part(trained):
    for text in (trained.process.stderr, command("summary", trained.path).stdout):
        for part in ("Step ", "backward", "Python", "Operators", "Captured", "Next: rungauge"):
            assert part in text
        assert "\x1b" not in text


def test_the_next_command_runs(trained):
    suggestion = trained.process.stderr.rpartition("Next: rungauge ")[2]
    assert command(*shlex.split(suggestion)).returncode == 0


def test_json_is_the_apis_value(trained):
    document = json.loads(command("summary", trained.path, "--json").stdout)
    assert document == msgspec.to_builtins(rungauge.summary(trained.path))
    assert (document["complete"], document["exit_code"]) == (True, 0)
    assert [finding["id"] for finding in document["findings"]] == ["data-loading"]
    [rank] = document["ranks"]
    assert sum(rank["phases"].values()) == pytest.approx(rank["step_s"])


def test_query(trained):
    sql = "SELECT count(*) AS n, NULL AS nothing FROM events WHERE kind = 'step'"
    assert json.loads(command("query", trained.path, sql, "--json").stdout) == [
        {"n": 8, "nothing": None}
    ]
    assert command("query", trained.path, sql).stdout.split() == ["n", "nothing", "8", "NULL"]
    assert rungauge.query(trained.path, "SELECT ? AS text", ["it's"]) == [{"text": "it's"}]
    assert "nonsense" in refusal("query", trained.path, "SELECT nonsense FROM events")


def test_the_latest_run_is_the_default():
    assert "There is no run" in refusal("summary")
    for code in (3, 4):
        assert rungauge.profile(["sh", "-c", f"exit {code}"]).returncode == code
    assert json.loads(command("summary", "--json").stdout)["exit_code"] == 4
    assert len(os.listdir("rungauge-runs")) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "There is no command"),
        (["--", "no-such-program"], "'no-such-program' was not found"),
        (["--", "python train.py"], "unquoted"),
        (["-o", "/proc/run", "--", "true"], "Cannot write the run to /proc/run"),
        (["--duration", "soon", "--", "true"], "'soon' is not a duration"),
        (["--rate", "0", "--", "true"], "--rate is 0"),
        (["--steps", "0", "--", "true"], "--steps is 0"),
        (["--max-size", "1", "--", "true"], "--max-size is 1"),
        (["--pid", "4999999"], "There is no process 4999999"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(words, message):
    said = refusal("profile", *words)
    assert message in said
    assert said.count("\n") == 1
    assert not os.listdir()


def test_nothing_is_overwritten_without_force(copy):
    (copy / "notes.txt").write_text("mine")
    assert "--force" in refusal("profile", "-o", copy, "--", "true")
    assert rungauge.summary(copy).ranks[0].steps == 8
    assert command("profile", "-o", copy, "--force", "--", "true").returncode == 0
    assert rungauge.summary(copy).command == ["true"]
    assert (copy / "notes.txt").read_text() == "mine"


def test_force_spares_another_programs_file():
    Path("run.json").write_text('{"mine": 1}')
    assert "not replaced" in refusal("profile", "-o", ".", "--force", "--", "true")
    assert os.listdir() == ["run.json"]


def test_a_newer_format(copy):
    manifest = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(manifest | {"format": 99, "command": 5}))
    assert "Upgrade rungauge" in refusal("summary", copy)


@pytest.mark.parametrize("pattern", ["run.json", "*/recorder.json", "*/steps-*.parquet"])
@pytest.mark.parametrize("harm", ["halve", "flip"])
def test_a_damaged_run(copy, pattern, harm):
    file = next(copy.glob(pattern))
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2] if harm == "halve" else b"\xff" + content[1:])
    said = refusal("summary", copy)
    assert "damaged" in said
    assert file.name in said


@pytest.mark.parametrize("name", ["lr=0.1/it's [1]*", "größe {x}"])
def test_odd_folder_names(trained, name):
    shutil.copytree(trained.path, name)
    assert rungauge.summary(name).ranks == trained.summary.ranks
    assert command("profile", "-o", f"{name}/new", "--", *python("shares.py", 0.4)).returncode == 0
    assert rungauge.summary(f"{name}/new").functions


def test_names_cannot_steer_the_terminal(tmp_path):
    source = "exec(compile('import time; time.sleep(1)', '\\x1b[2J[bold].py', 'exec'))"
    job = record(tmp_path, [sys.executable, "-c", source])
    assert "\\x1b[2J[bold].py:1" in job.process.stderr
    assert "\x1b" not in job.process.stderr + command("query", job.path, "FROM frames").stdout


def test_doctor():
    checks = json.loads(command("doctor", "--python", sys.executable, "--json").stdout)["checks"]
    passed = {check["name"] for check in checks if check["ok"]}
    assert passed >= {"Python stacks", "probe", "PyTorch operators", "PyTorch collectives"}
    assert "is not a Python" in refusal("doctor", "--python", "/bin/false")


def test_help_imports_nothing_slow():
    source = "import sys, rungauge.cli; print(*{'numpy', 'duckdb', 'rich'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", source]) == b"\n"
