"""Submits a sweep with sbatch: once, or once to each node of a partition."""

import math
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rungauge.benchmarking import notebook
from rungauge.benchmarking.options import Plan
from rungauge.errors import RungaugeError

EACH_NODE = "RUNGAUGE_EACH_NODE"
_USABLE = ("idle", "alloc", "mix", "comp", "plnd")


def ask(*words: str, script: str | None = None) -> str:
    try:
        done = subprocess.run(words, input=script, capture_output=True, text=True, check=False)
    except OSError as error:
        raise RungaugeError(
            f"Cannot run {words[0]}: {error.strerror}. Use a login node, or see the script with "
            "--dry-run."
        ) from None
    if done.returncode:
        raise RungaugeError(f"{words[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def nodes(partition: str | None) -> tuple[list[str], list[str]]:
    """Those that can take a job, and the rest, of this partition or of the default one."""
    rows = [line.split() for line in ask("sinfo", "-h", "-N", "-o", "%N %P %t").splitlines()]
    own = [r for r in rows if (r[1].rstrip("*") == partition if partition else r[1].endswith("*"))]
    # A star marks a node that does not answer.
    usable = [n for n, _, state in own if state.startswith(_USABLE) and not state.endswith("*")]
    if not usable:
        known = ", ".join(dict.fromkeys(row[1].rstrip("*") for row in rows))
        raise RungaugeError(
            f"The partition {partition or 'that is the default'} has no node that can take a job. "
            f"Choose one of {known} with --partition."
        )
    return usable, [name for name, *_ in own if name not in usable]


def script(plan: Plan, given: Mapping[str, Any], run: Path) -> str:
    """It holds the whole plan, so it also works when submitted by hand."""
    directives = ["--job-name=rungauge-bench", f"--nodes={max(plan.nodes, default=1)}"]
    directives += ["--ntasks-per-node=1", "--exclusive", "--mem=0", "--no-requeue"]
    directives.append(f"--output={shlex.quote(str(run).replace('%', '%%') + '.%j.log')}")
    if any(not device.startswith("cpu") for device in plan.device):
        needed = max(int(device.partition(":")[2] or 0) for device in plan.device)
        directives.append(f"--gpus-per-node={needed + max(plan.devices, default=1)}")
    if plan.budget_s:
        directives.append(f"--time={math.ceil(2 * plan.budget_s / 60) + 30}")
    if given.get("partition"):
        directives.append(f"--partition={shlex.quote(given['partition'])}")
    directives += [shlex.join(shlex.split(line)) for line in given.get("sbatch", ())]
    if any("\n" in directive for directive in directives):
        raise RungaugeError("sbatch cannot take a line break in an option or a folder's name.")
    own = {n: v for n, v in given.items() if n not in ("slurm", "each_node", "partition", "sbatch")}
    words = [sys.executable, "-m", *notebook.command_line(own), "-o", str(run)]
    lines = ["#!/bin/sh", *(f"#SBATCH {directive}" for directive in directives)]
    if plan.each_node:
        lines += ["# Submitted once for each node, with --nodelist.", f"export {EACH_NODE}=1"]
    return "\n".join([*lines, f"cd {shlex.quote(os.getcwd())}", f"exec {shlex.join(words)}", ""])


def submit(text: str, node: str | None, *options: str) -> str:
    """Returns the job's number."""
    where = [f"--nodelist={node}"] if node else []
    return ask("sbatch", "--parsable", *where, *options, script=text).strip().partition(";")[0]
