"""One `bench`: from what the user gave, to a run."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec import structs

from rungauge import units
from rungauge.analysis.benchmarks import names
from rungauge.benchmarking import cases, notebook, options, slurm, surveys, sweep
from rungauge.benchmarking.children import Nursery
from rungauge.benchmarking.commands import Commands
from rungauge.benchmarking.notebook import Notebook
from rungauge.benchmarking.options import LARGEST, Plan
from rungauge.benchmarking.workers import Workers
from rungauge.errors import RungaugeError
from rungauge.launch import secrets, tasks
from rungauge.machine import host
from rungauge.progress import Progress
from rungauge.run import documents, folder
from rungauge.run.benchmark import Case, Command


class Interrupted(KeyboardInterrupt):
    """What was measured until then is in `run`."""

    def __init__(self, run: Path) -> None:
        super().__init__(f"Resume it with: rungauge bench --resume {run}")
        self.run = run


@contextmanager
def _runner(plan: Plan) -> Iterator[Workers | Commands]:
    with (
        Nursery() as nursery,
        closing((Commands if plan.commands else Workers)(nursery, plan)) as made,
    ):
        yield made


def _searched(
    plan: Plan, listed: Sequence[Case], runner: Workers, book: Notebook, progress: Progress
) -> list[Case]:
    """With the largest batch that fits in place of each `max`."""
    among, largest, found = names.varied(listed), book.document.largest, []
    for case in listed:
        if case.batch != LARGEST:
            found.append(case)
            continue
        if (name := names.name(case, among, without=("batch",))) not in largest:
            largest[name] = sweep.largest_batch(runner, case, progress)
            book.save()
        # Where nothing fits, the smallest case records why.
        found += cases.up_to(plan, case, largest[name] or 1)
    return list(dict.fromkeys(found))


def _measure(
    plan: Plan, listed: list[Case], runner: Workers | Commands, book: Notebook, progress: Progress
) -> None:
    document = book.document
    document.environments = [
        surveys.environment(env, survey, os.environ)
        for env, survey in zip(plan.envs, runner.surveys, strict=True)
    ]
    document.commands = [
        Command(n, secrets.redact(w, os.environ)) for n, w in plan.commands.items()
    ]
    document.sequential, document.hourly_price = not plan.runs, plan.price
    if isinstance(runner, Commands):
        document.cases = listed
        document.notes = list(dict.fromkeys([*document.notes, *runner.warm_up()]))
    elif not document.cases:
        document.cases = _searched(plan, listed, runner, book, progress)
    book.save()
    sweep.Sweep(plan, runner, book, progress).run()


def _label(plan: Plan) -> str:
    return "-".join(["bench", *(os.path.basename(name) for name in plan.workloads[:1])])


def _shared_job(output: Path | None) -> str | None:
    """What ties this node's share to the others', where every node runs the same sweep."""
    if os.environ.get(slurm.EACH_NODE):
        return f"each node {output}"
    task = tasks.current_task(os.environ)
    if task and task.on_node > 1:
        raise RungaugeError(
            f"{task.on_node} copies of rungauge bench were started on this node, and would measure "
            "each other. Start one; with --devices it starts the ranks through torchrun itself."
        )
    return task.job if task and task.total != 1 else None


def run_here(
    given: Mapping[str, Any], output: Path | None, force: bool, progress: Progress
) -> Path:
    plan, job, node = options.checked(given), _shared_job(output), host.node_name()
    made, name = notebook.manifest(given, job), node if job else notebook.ALONE
    run = output or (folder.RUNS / f"job-{made.job}-bench" if job else None)
    book = notebook.unfinished(run, made, name, node) if run and not force else None
    if run is None or not (book or job):
        run = documents.destination(run, _label(plan), force)
    try:
        progress("Looking at the machine", 0)
        with _runner(plan) as runner:
            listed = cases.expand(plan, runner.surveys)
            book = book or notebook.begin(run, made, name, node, force)
            try:
                _measure(plan, listed, runner, book, progress)
            except KeyboardInterrupt:
                book.save()
                raise Interrupted(run) from None
            book.save(finished=True)
    finally:
        if book:
            book.close()
    return run


def submit(given: Mapping[str, Any], output: Path | None, force: bool) -> Path:
    """The run is there at once, with an empty share for each job."""
    plan, made = options.checked(given), notebook.manifest(given)
    before = notebook.earlier(output, made) if output and not force else None
    run = output if output and before else documents.destination(output, _label(plan), force)
    usable, down = slurm.nodes(given.get("partition")) if plan.each_node else ([""], [])
    text = slurm.script(plan, given, run)
    slurm.submit(text, usable[0], "--test-only")
    submitted = []
    for node in usable:
        name = node or notebook.ALONE
        book = notebook.unfinished(run, made, name, node) if before else None
        if before and not book and folder.recorder_folder(run, before.job, name).exists():
            continue
        with closing(book or notebook.begin(run, before or made, name, node, force)) as own:
            if down:
                own.document.notes = [f"Left out, since they take no jobs: {', '.join(down)}."]
            own.save()
        submitted.append(slurm.submit(text, own.recorder.node))
    if not submitted:
        raise folder.Taken(f"{run} already holds a run. Choose another with -o, or add --force.")
    return run


def dry_run(given: Mapping[str, Any], output: Path | None) -> str:
    """The script that would be submitted, or else the cases that would run."""
    plan = options.checked(given)
    if given.get("slurm"):
        return slurm.script(plan, given, output or next(folder.new_names(_label(plan))))
    with _runner(structs.replace(plan, cold=True)) as runner:
        listed = cases.expand(plan, runner.surveys)
    among = names.varied(listed)
    lines = [names.name(case, among).replace(str(LARGEST), "max") for case in listed]
    return "\n".join([f"{units.counted(len(listed), 'case')}:", *lines, ""])
