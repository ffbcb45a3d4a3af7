"""The sheet of one benchmark run, or of several side by side."""

import shlex
from collections.abc import Iterator, Sequence
from statistics import median

from rungauge import units
from rungauge.analysis.benchmarks import between, findings
from rungauge.analysis.benchmarks.results import Result
from rungauge.analysis.summary import Summary
from rungauge.reporting import compared, wording
from rungauge.reporting.benchmarks import charts
from rungauge.reporting.benchmarks.rows import Row, origin, rows
from rungauge.reporting.sheet import Headline, Sheet, Table, table
from rungauge.run.benchmark import BENCH, MLPERF

_TITLES = {MLPERF: "MLPerf logs", "nvidia-smi": "nvidia-smi capture"}
_SCORED = "Of three runs or more, without the fastest and the slowest. Time is samples over speed."
_NOT_TEXT = ("message", "tenant_slowdowns", "soak", "compiled")


def _listing(title: str, note: str, columns: dict[str, str], listed: Sequence[Row]) -> Table:
    """`columns` gives each heading's field of a result."""
    # Under strong scaling, the column has a device's part of the case's batch.
    shown = ["batch"] * ("batch #" in columns and all(r.result.scaling != "strong" for r in listed))
    cells = (
        (row.origin, row.case(shown), *(getattr(row.result, field) for field in columns.values()))
        for row in listed
    )
    return table(title, note, ", ".join(["where", "case", *columns]), cells)


def _figures(every: Sequence[Row], scores: bool) -> Iterator[Table]:
    def of(*modes: str) -> list[Row]:
        return [r for r in good if r.result.mode in modes and not r.result.time_to_quality_s]

    good = [row for row in every if row.result.status == "ok"]
    spread = {"± .%": "margin"}
    models = {"batch #": "batch_used", "samples/s #": "samples_per_s", **spread}
    models |= {"of ceiling %": "ceiling_share", "scaling %": "scaling_efficiency"}
    models |= {"cost/million #": "cost_per_million_samples", "step s": "p50_s", "p99 s": "p99_s"}
    models |= {"memory B": "peak_memory_bytes", "energy J": "energy_j_per_sample"}
    models |= {"first step s": "first_step_s", "runs #": "runs"}
    note = "The step is the median; ± is the 95% interval; energy is of a sample."
    yield _listing("Workloads", note, models, of("train", "infer", "method"))
    timed = {"time s": "step_s", "samples/s #": "samples_per_s", **spread}
    timed |= {"cost/million #": "cost_per_million_samples"}
    timed |= {"memory B": "peak_memory_bytes", "runs #": "runs"}
    yield _listing("Commands", "", timed, of("command"))
    reached = {"time min" if scores else "time s": "time_to_quality_s"}
    reached["samples/s #"] = "samples_per_s"
    reached |= {"samples #": "samples_to_quality", "devices #": "devices", "batch #": "batch_used"}
    reached |= {"cost #": "cost_to_quality", "runs #": "runs"}
    yield _listing(
        "Time to quality", _SCORED, reached, [r for r in good if r.result.time_to_quality_s]
    )
    yield table(
        "Ceilings",
        "",
        "where, case, compute F/s, bandwidth B/s, latency s, ± .%, runs #",
        (
            (
                *(row.origin, row.case(), r.flops_per_s, r.bytes_per_s),
                *(None if r.flops_per_s or r.bytes_per_s else r.step_s, r.margin, r.runs),
            )
            for row in of("ceiling")
            for r in [row.result]
        ),
    )
    moved = {"time s": "step_s", "rate B/s": "bytes_per_s", "bus rate B/s": "bus_bytes_per_s"}
    moved |= {**spread, "ranks #": "devices", "backend": "backend"}
    yield _listing("Collectives", "", moved, of("collective"))


def _tenants(every: Sequence[Row]) -> Table:
    alone = {r.name(("tenants",)): charts.speed(r.result) for r in every if r.result.tenants == 1}
    return table(
        "Tenants",
        "Against one tenant alone. Fairness is Jain's index: 100% is equal shares.",
        "where, case, tenants #, total ×, each one's slowdown, fairness %, p99 s",
        (
            (
                *(row.origin, row.case(("tenants",)), r.tenants, total / lone),
                " ".join(f"{slowdown:.2f}×" for slowdown in r.tenant_slowdowns),
                *(r.fairness, r.p99_s),
            )
            for row in every
            for r in [row.result]
            if "tenants" in row.among[r.workload]
            and (total := charts.speed(r))
            and (lone := alone.get(row.name(("tenants",))))
        ),
    )


def _soaks(every: Sequence[Row]) -> Table:
    listed = []
    for row in every:
        if quarter := len(soak := row.result.soak) // 4:
            early, late = (
                median(w.step_s for w in own) for own in (soak[:quarter], soak[-quarter:])
            )
            listed.append((row.origin, row.case(), soak[-1].time_s, early, late, early / late - 1))
    columns = "where, case, length s, at first s, at last s, speed ±%"
    return table("Soak", "The step in the first and in the last quarter.", columns, listed)


def _troubles(every: Sequence[Row]) -> Table:
    def state(result: Result) -> str:
        failed = f"{result.failed_runs} of {result.runs} failed" if result.failed_runs else ""
        return failed if result.status == "ok" else result.status

    listed = ((row.origin, row.case(), state(row.result), row.result.message) for row in every)
    return table("Remarks", "", "where, case, state, why", (r for r in listed if r[2] or r[3]))


def _everything(every: Sequence[Row]) -> Table:
    """Each field of each result under its own name, for a spreadsheet."""

    def heading(field: str) -> str:
        is_text = any(isinstance(getattr(row.result, field), str) for row in every)
        return field if is_text else f"{field} #"

    fields = [field for field in Result.__struct_fields__ if field not in _NOT_TEXT]
    cells = (
        (row.origin, *(getattr(r, f) for f in fields), "yes" * r.compiled, r.message)
        for row in every
        for r in [row.result]
    )
    return table("Results", "", ", ".join(["where", *map(heading, fields), "compiled, why"]), cells)


def _machines(summaries: Sequence[Summary]) -> Table:
    """A row for each fact; where environments differ in it, a row for each value."""
    values: dict[str, dict[str, list[str]]] = {}
    places = [
        (" ".join(filter(None, [origin(summaries, summary, setting.node), own.name])), own)
        for summary in summaries
        for setting in summary.settings
        for own in setting.environments
    ]
    for place, own in places:
        for name, value in between.facts(own).items():
            values.setdefault(name, {}).setdefault(value, []).append(place)
    listed = (
        (name * (not index), value, ", ".join(where) * (len(where) < len(places)))
        for name, seen in values.items()
        for index, (value, where) in enumerate(seen.items())
    )
    return table("Environment", "", "what, value, only in", listed)


def _headlines(summary: Summary) -> Iterator[Headline]:
    commands = {own.name: shlex.join(own.command) for s in summary.settings for own in s.commands}
    for found in (c for c in summary.comparisons if c.axis == "variant" and c.second in commands):
        detail = f"{wording.ratio(found)} {found.first} is `{commands[found.first]}`"
        detail += f" and {found.second} is `{commands[found.second]}`."
        yield Headline(wording.verdict(found), detail, found.verdict)
    for setting in summary.settings:
        for name, batch in setting.largest_batches.items():
            yield Headline(
                f"The largest batch that fits is {batch:,}" if batch else "No batch fits",
                f"For {name}.",
            )


def _batches(summaries: Sequence[Summary], every: Sequence[Row]) -> Table:
    named = {id(row.result): row.name(("batch",)) for row in every}
    listed = (
        (named[id(best)], best.batch, best.samples_per_s, enough.batch)
        for summary in summaries
        for best, enough in findings.best_batches(summary.results)
    )
    columns = "case, fastest batch #, samples/s #, smallest within 5% #"
    return table("Batch sizes", "", columns, listed)


def _title(summary: Summary) -> str:
    if summary.source == BENCH:
        return shlex.join(summary.command)
    systems = list(dict.fromkeys(own.node for own in summary.settings))
    subject = systems[0] if len(systems) == 1 else f"{len(systems)} systems"
    return f"{_TITLES[summary.source]} of {subject}"


def _systems(summaries: Sequence[Summary]) -> Table:
    told = [
        (origin(summaries, summary, setting.node), own.facts)
        for summary in summaries
        for setting in summary.settings
        for own in setting.environments
    ]
    names = list(dict.fromkeys(name for _, facts in told for name in facts))
    listed = ((place, *map(facts.get, names)) for place, facts in told)
    return table(
        "Systems", "As their submitters describe them.", ", ".join(["where", *names]), listed
    )


def _facts(summary: Summary) -> list[str]:
    found = [wording.state(summary).partition(",")[0], units.counted(len(summary.results), "case")]
    if summary.source == BENCH:
        found.append(units.format_seconds(summary.elapsed_s))
        for field in ("device", "preset", "precision"):
            models = (r for r in summary.results if r.mode in ("train", "infer"))
            if len(values := {getattr(result, field) for result in models} - {None}) == 1:
                found.append(values.pop() + " preset" * (field == "preset"))
    return found if summary.results else found[:1]


def _notes(summary: Summary) -> Iterator[str]:
    yield from summary.warnings
    if waiting := [own.node or "the job" for own in summary.settings if not own.finished]:
        again = shlex.join(["rungauge", "bench", "--resume", summary.run])
        yield f"Not finished: {', '.join(waiting)}. If it is neither queued nor running: {again}"


def sheet(summaries: Sequence[Summary]) -> Sheet:
    last, every = summaries[-1], rows(summaries)
    comparisons = [
        compared.renamed(found, origin(summaries, summary, ""))
        for summary in summaries
        for found in summary.comparisons
    ]
    overheads = [found for found in comparisons if found.axis == "env"]
    others = [found for found in comparisons if found.axis != "env"]
    several, scores = len(summaries) > 1, all(summary.source == MLPERF for summary in summaries)
    return Sheet(
        f"{len(summaries)} benchmark runs" if several else _title(last),
        [summary.run for summary in summaries] if several else _facts(last),
        headlines=[line for summary in summaries for line in _headlines(summary)],
        tables=[
            compared.as_table("Overheads", overheads),
            compared.as_table("Comparisons", others),
            _batches(summaries, every),
            _tenants(every),
            _soaks(every),
            *_figures(every, scores),
            _troubles(every),
            *([] if scores else [_machines(summaries)]),
        ],
        details=[_systems(summaries)] if scores else [],
        charts=[
            compared.as_chart("Overheads", overheads),
            compared.as_chart("Comparisons", others),
            *charts.charts(every),
        ],
        data=_everything(every),
        notes=list(dict.fromkeys(note for summary in summaries for note in _notes(summary))),
    )
