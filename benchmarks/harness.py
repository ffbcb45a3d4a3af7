"""Times contenders in shuffled rounds, so that a noisy machine treats them alike."""

import argparse
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "benchmarks" / "programs"
BIN = Path(sys.executable).parent
PY_SPY = [BIN / "py-spy", "record", "--subprocesses", "--format=raw", "-o", "py-spy.txt"]
DDP = [BIN / "torchrun", "--standalone", "--nproc-per-node=2", ROOT / "examples/train_digits.py"]


def profile(*options):
    return [sys.executable, "-m", "rungauge", "profile", "--force", "-o", "run", *options, "--"]


def run(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    # py-spy may fail while its child exits, after the figures are out.
    if done.returncode and not done.stdout:
        sys.exit(f"{words} failed:\n{done.stderr}")
    return done.stdout


def figure(output, name):
    """From a line such as `loop 1.25` or `… in 1.25 s`."""
    return float(re.search(rf"\b{name} ([\d.]+)", output)[1])


def rounds(contenders, count):
    """Each contender's results, after one round to warm the caches."""
    results = {name: [] for name in contenders}
    for _ in range(count + 1):
        for name in random.sample(list(contenders), len(contenders)):
            results[name].append(contenders[name]())
    return {name: values[1:] for name, values in results.items()}


def loop_times(commands, count, name="loop"):
    def once(words):
        return figure(run(*words), name)

    return rounds({key: partial(once, words) for key, words in commands.items()}, count)


def spread(values, unit="", digits=1, sign=""):
    """The median and its 90% bootstrap interval."""
    medians = sorted(statistics.median(random.choices(values, k=len(values))) for _ in range(2000))
    middle, low, high = (
        f"{value:{sign}.{digits}f}"
        for value in (statistics.median(values), medians[100], medians[-100])
    )
    return f"{middle}{unit} ({low} to {high})"


def slowdown(times, baselines):
    return spread([100 * (t / b - 1) for t, b in zip(times, baselines, strict=True)], "%", sign="+")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(description, *benchmarks, on_request=()):
    by_name = {benchmark.__name__: benchmark for benchmark in (*benchmarks, *on_request)}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(by_name))
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    row("measure", "target", "rungauge", "peer")
    row(*["---"] * 4)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in arguments.names or [benchmark.__name__ for benchmark in benchmarks]:
            by_name[name](arguments.rounds)
