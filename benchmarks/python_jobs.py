"""What profiling costs Python and PyTorch jobs, beside py-spy and torch.profiler."""

import json
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from harness import (
    DDP,
    PROGRAMS,
    PY_SPY,
    ROOT,
    figure,
    loop_times,
    main,
    profile,
    rounds,
    row,
    run,
    slowdown,
    spread,
)

import rungauge

TINY_OPS = PROGRAMS / "tiny_ops.py"
TORCH_PROFILER = [sys.executable, PROGRAMS / "with_torch_profiler.py"]


def default_slowdown(label, job, count, name="loop"):
    commands = {"bare": job, "ours": [*profile("-q"), *job], "peer": [*PY_SPY, "--", *job]}
    times = loop_times(commands, count, name)
    ours, peer = (slowdown(times[key], times["bare"]) for key in ("ours", "peer"))
    row(f"slowdown, {label}", "3%", ours, f"py-spy {peer}")


def calls(count):
    default_slowdown("call-heavy Python", [sys.executable, PROGRAMS / "calls.py"], count)


def tiny_ops(count):
    default_slowdown("tiny operators", [sys.executable, TINY_OPS, 600], count)


def ddp(count):
    default_slowdown("2-rank DDP with workers", DDP, count, "in")


def all_ops(count):
    job = [sys.executable, TINY_OPS, 400]
    commands = {
        "bare": job,
        "ours": [*profile("-q", "--ops", "all"), *job],
        "peer": [*TORCH_PROFILER, "discard", *job[1:]],
    }
    times = loop_times(commands, count)
    ours, peer = (slowdown(times[key], times["bare"]) for key in ("ours", "peer"))
    row("slowdown, `--ops all`", "half the peer's", ours, f"torch.profiler {peer}")


def million(count):
    """Ours is timed from the job's exit, which a shell around it notes."""
    job = [TINY_OPS, 215]
    noting = ["sh", "-c", '"$@"; echo exited $(date +%s.%N)', "sh", sys.executable]

    def ours():
        output = run(*profile("--ops", "all"), *noting, *job)
        return time.time() - figure(output, "exited")

    peer = lambda: figure(run(*TORCH_PROFILER, "table", *job), "table")  # noqa: E731
    times = rounds({"ours": ours, "peer": peer}, min(count, 3))
    [found] = rungauge.query("run", "SELECT count(*) AS n FROM events WHERE kind = 'op'")
    ours_s, peer_s = (statistics.median(times[key]) for key in ("ours", "peer"))
    label = f"exit to summary, {found['n'] / 1e6:.2f} M operators"
    row(
        label,
        "10× faster",
        f"{ours_s:.2f} s, {peer_s / ours_s:.0f}×",
        f"torch.profiler {peer_s:.1f} s",
    )
    size = sum(file.stat().st_size for file in Path("run").rglob("*") if file.is_file())
    row("stored size of that run", "10 B an operator", f"{size / found['n']:.1f} B", "")


def start(count):
    job = [sys.executable, "-c", "import time; print('started', time.time())"]

    def once(*prefix):
        began = time.time()
        return figure(run(*prefix, *job), "started") - began

    times = rounds({"bare": once, "ours": partial(once, *profile("-q"))}, count)
    added = [ours - bare for ours, bare in zip(times["ours"], times["bare"], strict=True)]
    row("added before the job starts", "0.3 s", spread(added, " s", 2), "")


def memory(_):
    for options in ([], ["--ops", "all"]):
        added = []
        for steps in (300, 3000):
            job = [sys.executable, TINY_OPS, steps]
            bare, ours = (figure(run(*p, *job), "peak") for p in ([], profile("-q", *options)))
            added.append(f"{(ours - bare) / 1e6:.0f} MB")
        label = f"memory added{', `--ops all`' * bool(options)}: 300, then 3,000 steps"
        row(label, "30 MB, flat", ", ".join(added), "")


def shares(_):
    job = [sys.executable, ROOT / "tests" / "programs" / "shares.py", 20]

    def worst(truth, found):
        truths, total = sum(truth.values()), sum(found[name] for name in truth)
        return f"{100 * max(abs(found[n] / total - truth[n] / truths) for n in truth):.1f} points"

    def ours():
        truth = json.loads(run(*profile("-q"), *job))
        rows = rungauge.query("run", "SELECT name, total_s FROM functions")
        return worst(truth, {found["name"]: found["total_s"] for found in rows})

    def peer():
        output = run(*PY_SPY, "--idle", "--", *job)
        truth = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
        lines = [line.rpartition(" ") for line in Path("py-spy.txt").read_text().splitlines()]
        return worst(truth, {n: sum(int(c) for s, _, c in lines if f";{n} " in s) for n in truth})

    for label, rivals in (("idle", 0), ("loaded", 2 * len(os.sched_getaffinity(0)))):
        busy = [subprocess.Popen([sys.executable, "-c", "while True: 0"]) for _ in range(rivals)]
        try:
            row(f"worst sampled share, {label} machine", "3 points", ours(), f"py-spy {peer()}")
        finally:
            for process in busy:
                process.kill()


if __name__ == "__main__":
    main(__doc__, calls, tiny_ops, ddp, all_ops, million, start, memory, shares)
