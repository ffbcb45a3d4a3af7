import os
import shutil
import subprocess
import sys

import pytest
import rig
from rig import PROGRAMS, build, python, record

HOT_LINE = next(
    number
    for number, line in enumerate((PROGRAMS / "native/hot.cpp").read_text().splitlines(), 1)
    if line.endswith("// hot")
)
WHOLE = "SELECT sum(cpu_ns) FILTER (path[1] <> '(rest of the stack)') / sum(cpu_ns) FROM samples"


@pytest.mark.alone
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("g++", []), ("clang++-14", []), ("g++", ["-static"]), ("g++", ["-no-pie", "-gz"])],
)
def test_optimized_code_without_frame_pointers(tmp_path, compiler, flags):
    program = build(compiler, "hot.cpp", "-g", "-fomit-frame-pointer", "-pthread", *flags)
    job = record(tmp_path, [program, 1.5], prefix=rig.unprivileged())
    found = {function.name: function for function in job.summary.runtimes.native}
    for name, seconds in job.truth.items():
        assert found[name].self_s == pytest.approx(seconds, abs=0.08)
        assert (os.path.basename(found[name].file), found[name].line) == ("hot.cpp", HOT_LINE)
    assert job.value(WHOLE) > 0.95
    [path] = job.column("SELECT mode(path) FROM samples WHERE name = 'physics::spin<3>'")
    assert path[-23:] == ["main", *["physics::descend"] * 21, "physics::spin<3>"]
    assert job.value("SELECT total_s FROM functions WHERE name = 'main'") == pytest.approx(
        1.2, abs=0.15
    )
    assert "Native code" in job.process.stderr
    assert ("static or setuid" in job.summary.coverage["io"]) == ("-static" in flags)


@pytest.mark.alone
def test_a_stripped_program_still_unwinds(tmp_path):
    job = record(tmp_path, [build("g++", "hot.cpp", "-s", "-pthread"), 1])
    hottest = job.summary.runtimes.native[0]
    assert hottest.name.startswith("program+0x")
    assert hottest.share == pytest.approx(0.5, abs=0.07)
    assert job.value(WHOLE) > 0.95


def test_a_separate_debug_file(tmp_path):
    program = build("g++", "hot.cpp", "-g", "-pthread")
    subprocess.run(["objcopy", "--only-keep-debug", program, "program.debug"], check=True)
    subprocess.run(["objcopy", "-S", "--add-gnu-debuglink=program.debug", program], check=True)
    hottest = record(tmp_path, [program, 0.5]).summary.runtimes.native[0]
    assert (hottest.name, hottest.line) == ("physics::spin<5>", HOT_LINE)


@pytest.mark.alone
def test_fork_exec_signal_handlers_and_counters(tmp_path):
    job = record(tmp_path, [build("gcc", "forks.c")], prefix=rig.unprivileged())
    assert job.process.stdout == "child done\nparent done\n"
    found = {name: row for name, *row in job.rows("SELECT name, pid, total_s FROM functions")}
    for name in ("in_parent", "in_child", "after_exec", "in_handler"):
        assert found[name][1] == pytest.approx(0.25, abs=0.06)
    assert found["in_parent"][0] != found["in_child"][0] == found["after_exec"][0]
    assert "main" in job.value("SELECT mode(path) FROM samples WHERE name = 'in_handler'")
    [(faults, cycles, ipc)] = job.rows(
        "SELECT page_faults, cycles, ipc FROM function_counts WHERE name = 'touch_pages'"
    )
    assert faults == pytest.approx(40_000, rel=0.1)
    if "no PMU" in job.summary.coverage["counters"]:
        assert cycles is ipc is None


def test_counters_by_step_and_by_choice(tmp_path):
    job = record(tmp_path, python("growing.py"), "--counters", "page-faults")
    assert job.summary.coverage["counters"] == "recorded: page-faults"
    pages = 40_000_000 / os.sysconf("SC_PAGESIZE")
    faults = job.column("SELECT page_faults FROM step_counts WHERE step > 0")
    assert faults == pytest.approx([pages] * 4, rel=0.15)
    peaks = job.column("SELECT value FROM counters WHERE name = 'peak_rss_bytes' ORDER BY step")
    assert peaks[4] - peaks[1] == pytest.approx(120e6, rel=0.05)


@pytest.mark.alone
@pytest.mark.parametrize("version", ["3.10", "3.11", "3.14"])
def test_native_frames_join_the_python_that_called_them(tmp_path, version):
    library = build("gcc", "kernels.c", "-shared", "-fPIC")
    job = record(tmp_path, python("calls_native.py", library, interpreter=rig.interpreter(version)))
    seconds = dict.fromkeys((True, False), 0)
    for path, cpu in job.rows("SELECT path, cpu_ns / 1e9 FROM samples WHERE name LIKE '%_kernel'"):
        seconds[path[:2] == ["<module>", "calls_" + path[-1].removesuffix("_kernel")]] += cpu
    assert seconds[True] > 0.75 * 3
    assert seconds[True] + seconds[False] < 3.2


def test_attaching_samples_native_code(tmp_path, start):
    target = start([build("g++", "hot.cpp", "-pthread"), 60])
    assert rig.command("profile", "-o", "run", "--pid", target.pid, "--duration", 1).returncode == 0
    assert rig.Recorded("run").summary.runtimes.native[0].name == "physics::spin<5>"


def test_a_kernel_that_forbids_perf_events(tmp_path):
    """As under perf_event_paranoid=3, or a container's filter."""
    forbid = [build("gcc", "forbid_perf.c", output="forbid")]
    job = record(tmp_path, python("shares.py", 0.5), prefix=forbid)
    assert "perf_event" in job.summary.coverage["native"]
    assert job.summary.coverage["native"].startswith("not recorded")
    assert job.summary.coverage["python"] == "recorded"
    done = subprocess.run([*forbid, *rig.RUNGAUGE, "doctor"], capture_output=True, text=True)
    assert "Fix: Add --cap-add PERFMON" in done.stdout or "Fix: Ask for 2" in done.stdout


def test_a_setuid_program(tmp_path):
    rig.need_root()
    program = shutil.copy(rig.need("sh"), tmp_path / "shell")
    os.chown(program, 65534, 65534)
    os.chmod(program, 0o4755)
    script = "i=0; while [ $i -lt 600000 ]; do i=$((i+1)); done; echo $i"
    job = record(tmp_path, [program, "-p", "-c", script], "-q", prefix=rig.unprivileged())
    assert (job.process.stdout, job.process.stderr) == ("600000\n", "")
    assert "setuid" in job.summary.coverage["native"]
    assert "setuid" in job.summary.coverage["io"]


def test_skipping(tmp_path):
    source = "import os; print(os.environ.get('LD_PRELOAD'))"
    everything = "native,io,openmp,mpi,opencl,cuda"
    job = record(tmp_path, [sys.executable, "-c", source], "--skip", everything)
    assert job.process.stdout == "None\n"
    assert job.summary.coverage["native"] == "not recorded: --skip native"
