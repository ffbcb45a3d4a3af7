"""One `predict` command, from its source to the run that it stores."""

import time
from pathlib import Path

from rungauge.analysis.step_program.program import Program
from rungauge.errors import RungaugeError
from rungauge.prediction import documents as texts
from rungauge.prediction import sources, study, sweep
from rungauge.prediction.planning.options import PlanOptions
from rungauge.prediction.request import Request
from rungauge.prediction.workloads import flows
from rungauge.progress import Progress
from rungauge.run import documents, folder, predictions
from rungauge.run.predictions import Forecast


def _latest_recording() -> Path:
    """A prediction is a run too, and is usually the latest."""
    folder.latest()
    for path in sorted(
        folder.RUNS.glob(f"*/{folder.MANIFEST}"), key=lambda p: -p.stat().st_mtime_ns
    ):
        if folder.is_run(path.parent) and any(path.parent.glob("*/steps-*.parquet")):
            return path.parent
    raise RungaugeError(f"No run in ./{folder.RUNS} has training steps. Name a SOURCE.")


def _forecast(
    path: Path | None,
    request: Request,
    named_study: str | None,
    options: PlanOptions,
    progress: Progress,
) -> Forecast:
    fileless = named_study or request.collective or request.size
    if path and fileless:
        raise RungaugeError(f"--study, --collective and --size take no SOURCE. Leave out {path}.")
    path = None if fileless else path or _latest_recording()
    source = sources.read(path) if path else None
    if options != PlanOptions() and not isinstance(source, Path):
        raise RungaugeError(
            "--search, --tokens, --price, --set and --compute-from are for a job file or a "
            "config.json. Leave them out."
        )
    if named_study:
        texts.choice(named_study, ("optical",), "a study")
        return study.optical(request, progress)
    if source is None or path is None:
        return sweep.forecast(
            "one collective", sources.of_collective(request), request, None, progress
        )
    if isinstance(source, flows.FlowList):
        request.allow((), "a flow list, which has its own links")
        return flows.predict(source, path)
    predictor = sources.predictor(source, request, options)
    program = source if isinstance(source, Program) else None
    return sweep.forecast(path.resolve().name, predictor, request, program, progress)


def predict(
    path: Path | None,
    request: Request,
    named_study: str | None,
    options: PlanOptions,
    output: Path | None,
    force: bool,
    progress: Progress,
) -> Path:
    began, run = time.monotonic(), documents.destination(output, "predict", force)
    if any(
        own.exists() and own.resolve() == run.resolve() for own in (path, *request.calibrate) if own
    ):
        raise RungaugeError(f"{run} is what this prediction is made from. Choose another with -o.")
    forecast = _forecast(path, request, named_study, options, progress)
    manifest = documents.manifest(predictions.SOURCE, files=[path] if path else [])
    share = folder.claim(run, manifest, "prediction", force=force)
    documents.store(share, documents.recorder(elapsed_s=time.monotonic() - began), forecast)
    return run
