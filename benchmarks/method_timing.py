"""What the benchmarks of the training methods share. `--quick` only shows that they run."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

from harness import rounds, row, spread

if QUICK := "--quick" in sys.argv:
    sys.argv.remove("--quick")
THREADS = sorted({1, min(os.cpu_count(), 2)})


def seconds(call, least_s=0.0):
    """The mean of as many calls as fill `least_s`."""
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < least_s:
        call()
        calls += 1
    return (time.perf_counter() - began) / calls


def race(calls, count, least_s=0.05):
    timers = {name: partial(seconds, call, 0 if QUICK else least_s) for name, call in calls.items()}
    return rounds(timers, 1 if QUICK else count)


def gain(ours, theirs):
    return spread([t / o for o, t in zip(ours, theirs, strict=True)], "×", 2)


def ms(times):
    return f"{1e3 * statistics.median(times):,.1f} ms"


def first_call(label, setup, call):
    """In new processes: one with an empty cache of compiled code, and one that finds it filled."""
    program = f"import time\n{setup}\nbegan = time.time()\n{call}\nprint(time.time() - began)"
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, cached = (
            float(subprocess.check_output([sys.executable, "-c", program], env=environment))
            for _ in range(2)
        )
    row(f"first call, {label}", "", f"{cold:.1f} s, then {cached:.1f} s in later processes", "")
