"""Where a recording goes, and which other tasks' recordings it joins."""

import hashlib
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from rungauge.launch import secrets
from rungauge.launch.tasks import Task
from rungauge.machine import host
from rungauge.profiling.options import Options
from rungauge.run import folder
from rungauge.run.records import Manifest
from rungauge.version import VERSION


class Destination(NamedTuple):
    run: Path
    share: Path
    job: str


def _label(command: Sequence[str]) -> str:
    scripts = [word for word in command if word.endswith(".py")] or command
    return Path(scripts[0]).stem


def claim(
    output: Path | None, command: Sequence[str], options: Options, task: Task | None, force: bool
) -> Destination:
    job = hashlib.blake2b(
        os.fsencode(task.job) if task else os.urandom(16), digest_size=6
    ).hexdigest()
    now = datetime.now().astimezone()
    manifest = Manifest(
        version=VERSION,
        job=job,
        tasks=task.total if task else 1,
        created=now.isoformat(timespec="seconds"),
        user=os.environ.get("LOGNAME") or os.environ.get("USER", ""),
        command=secrets.redact(command, os.environ),
        options=msgspec.to_builtins(options),
    )
    # Where the next launch cannot be told from this one, a task knows its own folder by this name.
    name = (
        f"task{task.number}" + f"-restart{task.restart}" * bool(task.restart) if task else "task0"
    )
    if task and task.total is None:
        name += f"-{host.node_name()}"
    if output is not None:
        return Destination(output, folder.claim(output, manifest, name, force=force), job)
    # Tasks agree on a name without talking, so theirs holds no time.
    stem = f"job-{job}" if task and task.total != 1 else None
    for run in folder.new_names(_label(manifest.command), stem):
        try:
            return Destination(run, folder.claim(run, manifest, name, force=False), job)
        except folder.Taken:
            if not run.exists():
                raise
    raise AssertionError
