"""Recording and importing runs, and reading them."""

from __future__ import annotations

import os
import shlex
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rungauge.errors import RungaugeError
from rungauge.progress import Progress, silent

if TYPE_CHECKING:
    from rungauge.analysis.compare import Compared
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


def import_run(
    paths: Where | Sequence[Where],
    *,
    output: Where | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Run:
    """Makes a run from other tools' files, or from folders of them."""
    from rungauge.analysis import stored
    from rungauge.importing import session

    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    where = None if output is None else Path(output)
    run = load(session.import_run([Path(path) for path in listed], where, force, progress))
    progress("Analysing", 1)
    stored.summary(run, keep=True)
    return run


def load(path: Where | None = None) -> Run:
    """Opens a run, or the latest in ./rungauge-runs."""
    from rungauge.profiling import recovery
    from rungauge.run import folder
    from rungauge.run.reader import Run

    if not isinstance(run := path, Run):
        run = Run(folder.latest() if path is None else Path(path), recovery.inspect)
    run.shares  # noqa: B018  A damaged run is reported here, not at its first use.
    return run


def summary(run: Where | None = None) -> Summary:
    """Where the time went. `msgspec.to_builtins` turns the result into what `--json` prints."""
    from rungauge.analysis import stored

    return stored.summary(load(run))


def compare(first: Where, second: Where, *, progress: Progress = silent) -> Compared:
    """What changed from one run to another. Either may be a folder of repeated runs."""
    from rungauge.analysis import comparing
    from rungauge.run import folder

    before, after = ([load(path) for path in folder.runs_in(Path(s))] for s in (first, second))
    return comparing.compare(before, after, progress)


def _shareable(path: Where | None, redact: bool, name: str = "run") -> Run:
    from rungauge.reporting.redaction import Redacted

    return Redacted(load(path), name) if redact else load(path)


def report(
    *runs: Where,
    output: Where | None = None,
    force: bool = False,
    redact: bool = False,
    progress: Progress = silent,
) -> Path:
    """Writes one offline HTML page about the last of the runs, and returns its path."""
    from rungauge.reporting import page

    if not all(isinstance(run, str | os.PathLike | None) for run in runs):
        raise RungaugeError("Pass the runs one by one: report(first, second).")
    opened = [_shareable(run, redact, f"run{n}") for n, run in enumerate(runs or [None], 1)]
    return page.report(opened, None if output is None else Path(output), force, progress)


def export(
    run: Where | None,
    format: str,
    *,
    output: Where | None = None,
    force: bool = False,
    redact: bool = False,
    table: str | None = None,
    progress: Progress = silent,
) -> Path:
    """Writes the run in another tool's format, and returns the path of the file or folder."""
    from rungauge.reporting import exports

    where = None if output is None else Path(output)
    return exports.export(_shareable(run, redact), format, where, force, table, progress)


def queryable(path: Where | None) -> Run:
    """The run, with the lists of a benchmark's or a prediction's summary as further views."""
    from rungauge.run import benchmark, predictions

    run = load(path)
    if run.manifest.source in (*benchmark.SOURCES, predictions.SOURCE):
        found = summary(run)
        for name in ("results", "comparisons", "predictions"):
            if rows := getattr(found, name):
                run.add_view(name, rows)
    return run


def query(run: Where | None, sql: str, parameters: Sequence[object] = ()) -> list[dict[str, Any]]:
    """Runs DuckDB SQL over the run's views, and returns a dict a row."""
    return queryable(run).query(sql, parameters)


def doctor(python: Where | None = None) -> list[Check]:
    """Profiles small jobs in `python`, by default the one on PATH, to see what can be measured."""
    from rungauge.profiling.checks import run_checks

    return run_checks(None if python is None else os.fspath(python))
