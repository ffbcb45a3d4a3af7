"""How far `rungauge bench` can be trusted, and how soon. It needs hyperfine and cpulimit."""

import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness import PROGRAMS, main, row, run
from scipy import stats

import rungauge
from rungauge.run.benchmark import Benchmark

STEPS = 600  # About a third of the script's time; the rest is Python's and PyTorch's start.


def measured(*workloads, **options):
    return rungauge.summary(rungauge.bench(workloads, **options))


@contextmanager
def load():
    """On each CPU, a process that is busy and idle by turns, for random times."""
    code = (
        "import random, time\nwhile True:\n end = time.time() + random.expovariate(5)\n"
        " while time.time() < end: pass\n time.sleep(random.expovariate(10))"
    )
    busy = [subprocess.Popen([sys.executable, "-c", code]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for process in busy:
            process.kill()
            process.wait()


def _false_alarms(state):
    Path("data").write_bytes(os.urandom(2 << 20))
    found = [measured(command=["md5sum data"] * 2, budget=0.4).comparisons[0] for _ in range(200)]
    alarms = sum(comparison.verdict in ("faster", "slower") for comparison in found)
    pairs = statistics.median(comparison.pairs for comparison in found)
    row(f"False alarms in 200, {state}", "16", f"{alarms} ({pairs:.0f} pairs each)", "")


def false_alarms_idle(_):
    _false_alarms("idle")


def false_alarms_under_load(_):
    with load():
        _false_alarms("under load")


def _hyperfine(commands, runs):
    run("hyperfine", "-N", "--runs", runs, "--export-json", "times.json", *commands)
    return [result["times"] for result in json.loads(Path("times.json").read_text())["results"]]


def _planted():
    """Two commands, of which the second takes 5% longer in all."""

    def command(steps):
        return shlex.join([sys.executable, str(PROGRAMS / "short_training.py"), str(steps)])

    few, many = map(statistics.median, _hyperfine([command(STEPS), command(5 * STEPS)], 5))
    return [command(STEPS), command(STEPS + round(0.05 * few / ((many - few) / (4 * STEPS))))]


def _power(first, second, runs):
    """Of Welch's test at 5%, on each stretch of `runs` of the one and each of the other."""
    a, b = (np.lib.stride_tricks.sliding_window_view(times, runs) for times in (first, second))
    test = stats.ttest_ind(b[None], a[:, None], axis=-1, equal_var=False)
    return float(np.mean((test.pvalue < 0.05) & (test.statistic > 0)))


def slowdown(rounds):
    """hyperfine gets the fewest runs that would have given it 90% power, known in hindsight."""
    commands, seconds, found = _planted(), [], []
    first, second = [], []
    for _ in range(rounds):
        start = time.perf_counter()
        bench = [word for command in commands for word in ("--command", command)]
        told = run(sys.executable, "-m", "rungauge", "bench", *bench, "--json")
        seconds.append(time.perf_counter() - start)
        found.append(json.loads(told)["comparisons"][0])
        for side, times in zip((first, second), _hyperfine(commands, 4), strict=True):
            side += times
    enough = next((n for n in range(2, len(first) // 2) if _power(first, second, n) >= 0.9), None)
    if enough is None:  # Too few were taken to see it, so it comes from their spread.
        spread = math.hypot(np.std(first, ddof=1), np.std(second, ddof=1))
        enough = math.ceil((3.24 * spread / (0.05 * np.mean(first))) ** 2)
    hits = sum(comparison["verdict"] == "slower" for comparison in found)
    ratio = statistics.median(comparison["ratio"] for comparison in found)
    row(
        "A planted 5% slowdown",
        "90% of tries, in half the time",
        f"{hits} of {rounds}, in {np.mean(seconds):.1f} s; measured as {ratio - 1:.1%}",
        f"hyperfine: {enough} runs of each, {enough * (np.mean(first) + np.mean(second)):.1f} s; "
        f"measured as {np.mean(second) / np.mean(first) - 1:.1%}",
    )


def throughput(rounds):
    """The bare loop takes its turn before each of the sweep's samples."""
    words, bare = [sys.executable, PROGRAMS / "bare_loop.py"], []
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as loop:

        def take_turn(what, _):
            if what.startswith("Round"):
                print("vit", file=loop.stdin, flush=True)
                bare.append(float(loop.stdout.readline()))

        made = rungauge.bench("vit", preset="small", threads=1, runs=4 * rounds, progress=take_turn)
    [(_, document)] = made.documents(Benchmark)
    ours = [sample.steps * sample.samples / sample.elapsed_s for sample in document.samples]
    low, high = stats.ttest_1samp(np.divide(ours, bare) - 1, 0).confidence_interval()
    ratio = rungauge.summary(made).results[0].samples_per_s / statistics.harmonic_mean(bare)
    row("Throughput against a bare loop", "1%", f"{ratio - 1:+.1%} ({low:+.1%} to {high:+.1%})", "")


def _quota(name, prefix):
    found = measured("matmul", precision="fp32", threads=1, env={"quota": prefix}, budget=60)
    [own] = found.comparisons
    told = f"{1 / own.ratio:.1%} ({1 / own.high:.1%} to {1 / own.low:.1%})"
    row(f"A 50% quota by {name}", "5 points", told, "")


def quota(_):
    _quota("cpulimit", "cpulimit -q -f -l 50 --")


def cgroup_quota(_):
    """As root, in a cgroup that it makes and removes."""
    unified = Path("/sys/fs/cgroup/cgroup.controllers").exists()
    group = Path("/sys/fs/cgroup", "" if unified else "cpu", f"rungauge-{os.getpid()}")
    group.mkdir()
    try:
        (group / ("cpu.max" if unified else "cpu.cfs_quota_us")).write_text("50000")
        _quota("a cgroup", ["sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh"])
    finally:
        group.rmdir()


if __name__ == "__main__":
    chosen = (false_alarms_idle, false_alarms_under_load, slowdown, throughput, quota)
    main(__doc__, *chosen, on_request=[cgroup_quota])
