import sys

import pytest
import rig
from rig import PROGRAMS, python, record

PLANTED_LINE = next(
    number
    for number, line in enumerate((PROGRAMS / "frames.py").read_text("utf-8").splitlines(), 1)
    if line.endswith("# planted")
)


@pytest.mark.parametrize("version", rig.PYTHONS)
def test_stacks_of_every_python(tmp_path, version):
    job = record(tmp_path, python("frames.py", interpreter=rig.interpreter(version)))
    truth = job.truth
    path, line, wall = job.rows(
        "SELECT path, line, sum(wall_ns) / 1e9 FROM samples WHERE name = '递归' AND NOT native "
        "GROUP BY ALL ORDER BY 3 DESC"
    )[0]
    assert path[0] == "<module>"
    assert path[-7:] == ["coroutine", "Größe.__init__", "Größe.generate", *["递归"] * 4]
    assert line == PLANTED_LINE
    assert wall == pytest.approx(0.5, abs=0.15)
    # A recursive function counts once.
    assert job.value("SELECT total_s FROM functions WHERE name = '递归'") < 0.8
    assert job.column("SELECT pid FROM functions WHERE name = 'in_child'") == [truth["child"]]
    [(tid, cpu, gil)] = job.rows(
        "SELECT tid, sum(cpu_ns) / 1e9, sum(gil_ns) / sum(wall_ns) FROM samples "
        "WHERE name = 'spin' AND NOT native GROUP BY tid"
    )
    assert tid == truth["thread"]
    assert 0.2 < cpu < 0.6
    assert gil is None if version.endswith("t") else gil > 0.8
    assert set(job.column("SELECT python FROM processes")) == {version}
    assert job.summary.coverage["python"] == "recorded"
    assert job.summary.coverage["pytorch"] == "not used"


@pytest.mark.alone
@pytest.mark.parametrize("rivals", [0, 3])
def test_shares_match_the_programs_own_timers(tmp_path, start, rivals):
    for _ in range(rivals):
        start([sys.executable, "-c", "while True: pass"])
    job = record(tmp_path, python("shares.py", 8), "--rate", 300)
    truth = job.truth
    rows = job.rows("SELECT name, total_s, total_cpu_s, total_gil_s FROM functions")
    found = {name: figures for name, *figures in rows if name in truth}
    total = sum(wall for wall, _, _ in found.values())
    for name, seconds in truth.items():
        assert found[name][0] / total == pytest.approx(seconds / sum(truth.values()), abs=0.09)
    wall, cpu, gil = found["in_c_with_gil"]
    assert gil > 0.9 * wall > 3 * cpu
    wall, cpu, gil = found["in_c_without_gil"]
    assert gil < 0.2 * wall


def test_collection_pauses_cpu_and_memory(tmp_path):
    job = record(tmp_path, python("garbage.py"))
    assert job.count("garbage collection (generation 2)", "duration_ns >= 1e8") == 3
    [rank] = job.summary.ranks
    assert 200e6 < rank.peak_rss_bytes < 240e6
    assert rank.cpu_s == pytest.approx(1, abs=0.15)
    cpu = job.column("SELECT value FROM counters WHERE name = 'cpu_s' ORDER BY time_ns")
    assert len(cpu) >= 3
    assert cpu == sorted(cpu)


def test_attaching_reads_stacks_and_leaves_the_job_running(tmp_path, start):
    target = start(python("shares.py", 60))
    done = rig.command("profile", "-o", "run", "--pid", target.pid, "--duration", "1.5s")
    assert done.returncode == 0, done.stderr
    assert target.poll() is None
    job = rig.Recorded(tmp_path / "run")
    assert 0.7 < job.value("SELECT max(total_s) FROM functions WHERE name = '<module>'") < 1.7
    assert job.summary.complete
    assert job.summary.exit_code is None
    assert "--pid" in job.summary.coverage["pytorch"]


def test_python_that_a_shell_becomes_is_found(tmp_path):
    script = 'sleep 0.3; exec "$@"'
    job = record(tmp_path, ["sh", "-c", script, "sh", *python("shares.py", 1)])
    assert job.value("SELECT total_s FROM functions WHERE name = 'asleep'") > 0.1


def test_isolated_python_has_stacks_and_says_what_it_lacks(tmp_path):
    job = record(tmp_path, [sys.executable, "-I", PROGRAMS / "shares.py", 1])
    assert job.summary.coverage["python"] == "recorded"
    assert "-I" in job.summary.coverage["pytorch"]
