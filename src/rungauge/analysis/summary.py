"""Where the time went: the values that the terminal, the report and `--json` all show."""

from typing import Any

from msgspec import Struct, field

from rungauge.analysis import coverage, critical_path, hotspots, runtimes, slow_steps
from rungauge.analysis.benchmarks.overview import Setting
from rungauge.analysis.benchmarks.results import Result
from rungauge.analysis.collectives import Collective
from rungauge.analysis.critical_path import CriticalPath
from rungauge.analysis.findings import findings
from rungauge.analysis.findings.finding import Finding
from rungauge.analysis.ranks import Rank
from rungauge.analysis.ratios import Comparison
from rungauge.analysis.runtimes import Runtimes
from rungauge.analysis.slow_steps import SlowSteps
from rungauge.analysis.study import Study
from rungauge.run.predictions import Fit, Prediction
from rungauge.run.reader import Run

HOTTEST = 20


class Summary(Struct, kw_only=True):
    run: str
    source: str
    command: list[str]
    files: list[str]
    complete: bool
    running: bool
    exit_code: int | None
    elapsed_s: float
    step_s: float | None = None  # The slowest rank's.
    ranks: list[Rank] = []
    findings: list[Finding] = []
    critical_path: CriticalPath | None = None
    slow_steps: SlowSteps = field(default_factory=SlowSteps)
    functions: list[hotspots.Function] = []
    operators: list[hotspots.Operator] = []
    operators_per_step: bool = False
    kernels: list[hotspots.Kernel] = []
    kernels_per_step: bool = False
    collectives: list[Collective] = []
    runtimes: Runtimes = field(default_factory=Runtimes)
    sampling_rate: float | None = None
    coverage: dict[str, str] = {}
    warnings: list[str] = []
    results: list[Result] = []
    comparisons: list[Comparison] = []
    settings: list[Setting] = []
    predicted: str | None = None  # What a prediction is of. Its ranks are those of `shown`.
    predictions: list[Prediction] = []
    shown: int = 0
    assumptions: list[str] = []
    measured_step_s: float | None = None
    calibration: list[Fit] = []
    finish_s: list[float] | None = None


def outline(run: Run, **more: Any) -> Summary:
    """What every run tells of itself, and `more`."""
    if "elapsed_s" not in more:
        more["elapsed_s"] = max((own.status.time_ns for own in run.recorders), default=0) / 1e9
    return Summary(
        run=str(run.path),
        source=run.manifest.source,
        command=run.manifest.command,
        files=run.manifest.files,
        complete=run.complete,
        running=run.running,
        exit_code=run.exit_code,
        **more,
    )


def sampling_rate(run: Run) -> float | None:
    """Samples a second of each thread, on the node that took the fewest."""
    rates = [
        status.sampling_ticks / ((status.until_ns or status.time_ns) - status.since_ns) * 1e9
        for status in (recorder.status for recorder in run.recorders)
        if status.since_ns
        and status.sampling_ticks
        and (status.until_ns or status.time_ns) > status.since_ns
    ]
    return min(rates, default=None)


def summarize(study: Study) -> Summary:
    run, series = study.run, study.series
    operators, operators_per_step = hotspots.operators(run, series, HOTTEST)
    kernels, kernels_per_step = hotspots.kernels(run, study.breakdowns, HOTTEST)
    return outline(
        run,
        elapsed_s=run.end_ns / 1e9,
        step_s=study.step_s,
        ranks=study.ranks,
        findings=findings(study),
        critical_path=critical_path.critical_path(study),
        slow_steps=slow_steps.slow_steps(study),
        functions=hotspots.functions(run, series, HOTTEST),
        operators=operators,
        operators_per_step=operators_per_step,
        kernels=kernels,
        kernels_per_step=kernels_per_step,
        collectives=study.calls.table(),
        runtimes=runtimes.runtimes(run, HOTTEST, bool(series)),
        sampling_rate=sampling_rate(run),
        coverage=coverage.coverage(run, series),
        warnings=list(dict.fromkeys(coverage.warnings(run, series))),
    )
