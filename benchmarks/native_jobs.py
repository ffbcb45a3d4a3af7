"""What profiling costs native programs, beside perf and py-spy. `gpu` needs an NVIDIA GPU."""

import re
import subprocess
import sys
import time

from harness import (
    DDP,
    PROGRAMS,
    PY_SPY,
    ROOT,
    figure,
    loop_times,
    main,
    profile,
    row,
    run,
    slowdown,
    spread,
)

import rungauge

EXAMPLES = ROOT / "examples"
PERF = [
    "perf",
    "record",
    "--quiet",
    "--output=perf.data",
    "--call-graph=dwarf",
    "--freq=127",
    "--event=cpu-clock:u",
    "--",
]
GRAINS = {"": 2048, ", with sweeps of 0.1 ms": 512}
MPIRUN = ["mpirun.mpich", "-n", "2"]


def build(compiler, source, *flags):
    subprocess.run([compiler, "-O2", "-g", source, "-o", "program", *flags], check=True)
    return "./program"


def whole_program(label, job, count, target="2%", peer=("perf", PERF)):
    commands = {"bare": job, "ours": [*profile("-q"), *job], "peer": [*peer[1], *job]}
    times = loop_times(commands, count, "in")
    ours, theirs = (slowdown(times[key], times["bare"]) for key in ("ours", "peer"))
    row(f"slowdown, {label}", target, ours, f"{peer[0]} {theirs}")


def openmp(count):
    for label, side in GRAINS.items():
        job = [build("gcc", EXAMPLES / "heat_openmp.c", "-fopenmp", f"-DSIDE={side}")]
        whole_program(f"OpenMP example{label}", job, count)


def mpi(count):
    for label, side in GRAINS.items():
        job = [*MPIRUN, build("mpicc.mpich", EXAMPLES / "heat_mpi.c", f"-DSIDE={side}")]
        whole_program(f"MPI example{label}", job, count)


def opencl(count):
    whole_program("OpenCL example", [build("gcc", EXAMPLES / "nbody_opencl.c", "-lOpenCL")], count)


def ddp(count):
    peer = "`py-spy --native`", [*PY_SPY, "--native", "--"]
    whole_program("2-rank DDP with workers", DDP, count, "3%", peer)


def gpu(count):
    job = [sys.executable, EXAMPLES / "train_transformer.py"]
    peer = "torch.profiler", [sys.executable, PROGRAMS / "with_torch_profiler.py", "discard"]
    commands = {"bare": job, "ours": [*profile("-q"), *job], "peer": [*peer[1], *job[1:]]}
    times = loop_times(commands, count, "in")
    ours, theirs = (slowdown(times[key], times["bare"]) for key in ("ours", "peer"))
    row("slowdown, a transformer on a GPU", "3%", ours, f"{peer[0]} {theirs}")


def hooks(count):
    for label, target, compiler, *flags in (
        ("an MPI call", 150, "mpicc.mpich", "-DMPI"),
        ("a GNU OpenMP region", 300, "gcc", "-fopenmp"),
        ("an LLVM OpenMP region", 300, "clang-14", "-fopenmp"),
        ("an OpenCL launch", 300, "gcc", "-DOPENCL", "-lOpenCL"),
    ):
        job = [build(compiler, PROGRAMS / "hooks.c", *flags)]
        times = loop_times({"bare": job, "ours": [*profile("-q"), *job]}, count, "each")
        added = [ours - bare for ours, bare in zip(times["ours"], times["bare"], strict=True)]
        row(f"added to {label}", f"{target} ns", spread(added, " ns", 0), "")


def stacks(_):
    job = [build("g++", PROGRAMS / "sorting.cpp", "-fomit-frame-pointer", "-pthread")]
    run(*profile("-q"), *job)
    whole = "sum(cpu_ns) FILTER (path[1] <> '(rest of the stack)') / sum(cpu_ns) AS share"
    [found] = rungauge.query("run", f"SELECT {whole} FROM samples")
    row("samples that unwind to the thread's start", "95%", f"{found['share']:.1%}", "")
    run("perf", "record", "--quiet", "--output=perf.data", "--event=cpu-clock:u", "--", *job)
    report = run("perf", "report", "--input=perf.data", "--stdio", "--sort=symbol", "--quiet")
    listed = re.findall(r"([\d.]+)%\s+\[.\] ([\w:]+)", report)
    theirs = {name: float(share) for share, name in reversed(listed)}
    native = rungauge.summary("run").runtimes.native
    ours = {f.name.partition("<")[0]: 100 * f.share for f in reversed(native)}
    hottest = [name for _, name in listed if not name.startswith("0x")][:5]
    worst = max(abs(ours.get(name, 0) - theirs[name]) for name in hottest)
    row(
        "worst share of the five hottest functions, against perf",
        "3 points",
        f"{worst:.1f} points",
        "",
    )


def finish(_):
    noting = ["sh", "-c", '"$@"; echo exited $(date +%s.%N)', "sh"]
    output = run(*profile(), *noting, *DDP, "--epochs=300")
    took = time.time() - figure(output, "exited")
    label = f"exit to summary, {rungauge.summary('run').elapsed_s:.0f} s of PyTorch"
    row(label, "2 s", f"{took:.2f} s", "")


if __name__ == "__main__":
    main(__doc__, openmp, mpi, opencl, ddp, hooks, stacks, finish, on_request=[gpu])
