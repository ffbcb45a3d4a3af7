"""Benchmarks of devices, environments and commands."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from rungauge.api.runs import Where, load
from rungauge.errors import RungaugeError
from rungauge.progress import Progress, silent

if TYPE_CHECKING:
    from rungauge.run.reader import Run

Words = str | Sequence[str]
Counts = int | str | Sequence[int | str]
Duration = str | float


class Options(TypedDict, total=False):
    """Those of `rungauge bench`. A sequence stands for a repeated option."""

    command: str | Sequence[Words]
    env: Words | Mapping[str, Words]
    python: Words | Mapping[str, Words]
    device: Words
    batch: Counts
    precision: Words
    compile: bool | Words
    threads: Counts
    devices: Counts
    nodes: Counts
    hosts: Words
    scaling: Words
    mode: Words
    preset: Words
    size: Counts
    tenants: Counts
    runs: int | str
    budget: Duration
    seconds: Duration
    soak: Duration
    timeout: Duration
    memory: int | str
    price: float | str
    pattern: str
    cold: bool
    slurm: bool
    each_node: bool
    partition: str
    sbatch: Words


_FLAGS = ("cold", "slurm", "each_node")
_SINGLE = (
    "runs",
    "budget",
    "seconds",
    "soak",
    "timeout",
    "memory",
    "price",
    "pattern",
    "partition",
)


def _as_typed(workloads: Words, options: Mapping[str, Any]) -> dict[str, Any]:
    """As a command line would give them, since that is how they are stored and submitted."""

    def text(value: Any) -> str:
        return shlex.join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    if unknown := options.keys() - Options.__annotations__:
        known = ", ".join(Options.__annotations__)
        raise RungaugeError(f"bench has no option {unknown.pop()!r}. It has {known}.")
    given: dict[str, Any] = {}
    for name, value in {"workloads": workloads, **options}.items():
        if isinstance(value, Mapping):
            value = [f"{key}={text(own)}" for key, own in value.items()]
        values = value if isinstance(value, list | tuple | range) else [value]
        if value is not None and values and (value or name not in _FLAGS):
            listed = text(value) if name in _SINGLE else [text(own) for own in values]
            given[name] = name in _FLAGS or listed
    return given


def bench(
    workloads: Words = (),
    *,
    output: Where | None = None,
    force: bool = False,
    resume: Where | None = None,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> Run:
    """Measures the workloads or the commands, and returns the run for `summary`.

    A case that fails raises nothing: see its result's `status`. With `slurm`, it returns once the
    jobs are submitted. After an interruption, `resume` continues that run.
    """
    from rungauge.benchmarking import notebook, session

    given = _as_typed(workloads, options)
    if resume is not None:
        if output or force or given.keys() - {"budget", "timeout"}:
            raise RungaugeError("--resume continues a stored plan. Add only --budget or --timeout.")
        output, given = resume, notebook.stored_options(Path(resume)) | given
    where = None if output is None else Path(output)
    if given.get("slurm"):
        return load(session.submit(given, where, force))
    return load(session.run_here(given, where, force, progress))


def bench_plan(
    workloads: Words = (), *, output: Where | None = None, **options: Unpack[Options]
) -> str:
    """What `--dry-run` prints: the script that `slurm` would submit, or else the cases."""
    from rungauge.benchmarking import session

    return session.dry_run(_as_typed(workloads, options), None if output is None else Path(output))
