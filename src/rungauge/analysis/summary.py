"""Where the time went: the values that the terminal and `--json` both show."""

from msgspec import Struct

from rungauge.analysis import coverage, hangs, hotspots, ranks, runtimes, steps
from rungauge.analysis.findings import Finding
from rungauge.analysis.ranks import Rank
from rungauge.run.reader import Run

HOTTEST = 20


class Summary(Struct, kw_only=True):
    run: str
    command: list[str]
    complete: bool
    running: bool
    exit_code: int | None
    elapsed_s: float
    ranks: list[Rank]
    findings: list[Finding]
    functions: list[hotspots.Function]
    operators: list[hotspots.Operator]
    operators_per_step: bool
    collectives: list[hotspots.Collective]
    runtimes: runtimes.Runtimes
    sampling_rate: float | None
    coverage: dict[str, str]
    warnings: list[str]


def _sampling_rate(run: Run) -> float | None:
    """Samples a second of each thread, on the node that took the fewest."""
    rates = [
        status.sampling_ticks / ((status.until_ns or status.time_ns) - status.since_ns) * 1e9
        for status in (recorder.status for recorder in run.recorders)
        if status.since_ns
        and status.sampling_ticks
        and (status.until_ns or status.time_ns) > status.since_ns
    ]
    return min(rates, default=None)


def summarize(run: Run) -> Summary:
    series = steps.series(run)
    by_rank = ranks.ranks(run, series)
    usual_s = max((rank.spread.median_s for rank in by_rank if rank.spread), default=None)
    operators, per_step = hotspots.operators(run, series, HOTTEST)
    return Summary(
        run=str(run.path),
        command=run.manifest.command,
        complete=run.complete,
        running=run.running,
        exit_code=run.exit_code,
        elapsed_s=run.end_ns / 1e9,
        ranks=by_rank,
        findings=hangs.hangs(run, usual_s),
        functions=hotspots.functions(run, series, HOTTEST),
        operators=operators,
        operators_per_step=per_step,
        collectives=hotspots.collectives(run, series),
        runtimes=runtimes.runtimes(run, HOTTEST, bool(series)),
        sampling_rate=_sampling_rate(run),
        coverage=coverage.coverage(run, series),
        warnings=list(dict.fromkeys(coverage.warnings(run, series))),
    )
