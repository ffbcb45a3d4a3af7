"""One function for each command. Each imports what it needs, so that the rest start quickly."""

from __future__ import annotations

import os
import shlex
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rungauge.errors import RungaugeError

if TYPE_CHECKING:
    from rungauge.analysis.summary import Summary
    from rungauge.profiling.checks import Check
    from rungauge.profiling.options import Ops
    from rungauge.profiling.recording import Recording
    from rungauge.run.reader import Run

Where = str | os.PathLike[str]


def profile(
    command: str | Sequence[Where] = (),
    *,
    output: Where | None = None,
    force: bool = False,
    pid: int | None = None,
    rate: str | float | None = None,
    delay: str | float = 0,
    duration: str | float | None = None,
    steps: int | None = None,
    ops: Ops = "auto",
    budget: str | float = "1%",
    max_size: str | int = "1GB",
    trace: str | Sequence[str] = (),
    counters: str | Sequence[str] | None = None,
    skip: str | Sequence[str] = (),
    job: str | None = None,
) -> Recording:
    """Runs `command` to its end and records it and its children, or reads the stacks of `pid`.

    A string is split by shell quoting rules; no shell runs it. The arguments are the options of
    `rungauge profile`. A command that fails raises nothing: see the result's `returncode`.
    Signals that arrive meanwhile go to the command, and to the caller once the run is stored.
    """
    from rungauge.profiling.options import checked
    from rungauge.profiling.session import Session

    options = checked(
        rate=rate,
        delay=delay,
        duration=duration,
        steps=steps,
        ops=ops,
        budget=budget,
        max_size=max_size,
        trace=trace,
        counters=counters,
        skip=skip,
    )
    try:
        words = (
            shlex.split(command) if isinstance(command, str) else [os.fspath(w) for w in command]
        )
    except ValueError as error:
        raise RungaugeError(f"Cannot split {command!r}: {error}. Pass a list of words.") from None
    if pid is not None and (words or steps or trace):
        raise RungaugeError("--pid reads stacks alone; leave out the command, --steps and --trace.")
    session = Session(options, None if output is None else Path(output), force, job)
    outcome = session.launch(words) if pid is None else session.attach(pid)
    for number in dict.fromkeys(outcome.signals):
        signal.raise_signal(number)

    from rungauge.profiling.recording import Recording

    return Recording(outcome)


def load(path: Where | None = None) -> Run:
    """Opens a run, or the latest in ./rungauge-runs."""
    from rungauge.profiling import recovery
    from rungauge.run import folder
    from rungauge.run.reader import Run

    if not isinstance(run := path, Run):
        run = Run(folder.latest() if path is None else Path(path), recovery.inspect)
    run.database  # noqa: B018  A damaged run is reported here, not at its first use.
    return run


def summary(run: Where | None = None) -> Summary:
    """Where the time went. `msgspec.to_builtins` turns the result into what `--json` prints."""
    from rungauge.analysis.summary import summarize

    return summarize(load(run))


def query(run: Where | None, sql: str, parameters: Sequence[object] = ()) -> list[dict[str, Any]]:
    """Runs DuckDB SQL over the run's views, and returns a dict a row."""
    return load(run).query(sql, parameters)


def doctor(python: Where | None = None) -> list[Check]:
    """Profiles small jobs in `python`, by default the one on PATH, to see what can be measured."""
    from rungauge.profiling.checks import run_checks

    return run_checks(None if python is None else os.fspath(python))
