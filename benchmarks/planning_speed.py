"""Times whole `rungauge predict` commands for large jobs, against the planner's targets."""

import json
import sys
import time
from functools import partial

from harness import ROOT, main, rounds, row, run, spread

QUICK = "--quick" in sys.argv
RANKS = 64 if QUICK else 512
EXAMPLE = ROOT / "examples" / "planning"
STATED = ("parallel.tensor=8", "parallel.pipeline=8", "parallel.sequence=true")
# The largest published job: a trillion parameters, and 65,536 passes in a step.
TRILLION = (
    *("model.layers=128", "model.hidden=25600", "model.heads=160", "model.kv_heads=160"),
    *("model.feed_forward=102400", "model.gated=false", "model.sequence=2048"),
    *("training.global_batch=512", "training.recompute=full"),
    *("parallel.tensor=8", "parallel.pipeline=64"),
)
# All four shardings and a batch with many divisors make over 1,000 layouts that fit.
MANY = ("training.stack=pytorch", f"training.global_batch={96 if QUICK else 3072}")


def predict(settings, *options):
    words = [sys.executable, "-m", "rungauge", "predict", EXAMPLE / "70b.toml", *options]
    words += [word for setting in settings for word in ("--set", setting)]
    began = time.perf_counter()
    output = run(*words, "--cluster", "dgx-h100", "--json", "--force", "-o", "run")
    return time.perf_counter() - began, json.loads(output)["predictions"][0]["plan"]


def timed(cases, count):
    contenders = {name: partial(predict, *arguments) for name, arguments in cases.items()}
    for name, results in rounds(contenders, 1 if QUICK else count).items():
        yield name, spread([seconds for seconds, _ in results], " s", 2), results[0][1]


def prediction(count):
    cases = {
        "70B, a stated layout": (STATED, "--ranks", RANKS),
        "70B, the layout left open": ((), "--ranks", RANKS),
        "70B on Hyper-FleX-LION": (STATED, "--ranks", RANKS, "--topology", "hyper-flex-lion"),
    }
    if not QUICK:
        cases["1T, 64 stages"] = (TRILLION, "--ranks", RANKS)
    for name, seconds, _ in timed(cases, count):
        row(f"{name}, {RANKS} GPUs", "1 s", seconds, "")


def search(count):
    cases = {
        topology: (MANY, "--ranks", RANKS, "--search", "--topology", topology)
        for topology in ("fat-tree", "hyper-flex-lion")
    }
    for name, seconds, plan in timed(cases, count):
        row(f"search, {len(plan['search']['layouts']):,} layouts, {name}", "20 s", seconds, "")


def growth(count):
    """Ten times the devices and the batch."""
    cases = {
        f"{ranks:,} GPUs": ((*STATED, f"training.global_batch={2 * ranks}"), "--ranks", ranks)
        for ranks in (RANKS, 10 * RANKS)
    }
    for name, seconds, _ in timed(cases, count):
        row(f"growth, {name}", "", seconds, "")


if __name__ == "__main__":
    sys.argv = [word for word in sys.argv if word != "--quick"]
    main(__doc__, prediction, search, growth)
