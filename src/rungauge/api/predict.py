"""Predicting a job's step time on a cluster."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rungauge.api.runs import Where, load
from rungauge.progress import Progress, silent

if TYPE_CHECKING:
    from rungauge.prediction.request import Words
    from rungauge.run.reader import Run


def predict(
    source: Where | None = None,
    cluster: Words = None,
    *,
    ranks: Words = None,
    topology: Words = None,
    bandwidth: Words = None,
    placement: Words = None,
    algorithm: Words = None,
    architecture: Words = None,
    bucket_size: Words = None,
    compression: Words = None,
    servers: Words = None,
    staleness: Words = None,
    speed: Words = None,
    straggler: Words = None,
    fail: Words = None,
    alongside: Words = None,
    calibrate: Words = None,
    replay: bool = False,
    collective: Words = None,
    size: Words = None,
    study: str | None = None,
    search: bool = False,
    tokens: str | float | None = None,
    price: float | None = None,
    settings: Sequence[str] = (),
    compute_from: Where | None = None,
    output: Where | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Run:
    """Predicts `source` on `cluster`, and returns the run that holds the predictions.

    The arguments are the options of `rungauge predict`. Most take one value or a list, and every
    combination is predicted. `summary(run).predictions` has the figures.
    """
    from rungauge.prediction import request, session
    from rungauge.prediction.planning.options import PlanOptions

    asked = request.checked(
        replay,
        cluster=cluster,
        ranks=ranks,
        topology=topology,
        bandwidth=bandwidth,
        placement=placement,
        algorithm=algorithm,
        architecture=architecture,
        bucket_size=bucket_size,
        compression=compression,
        servers=servers,
        staleness=staleness,
        speed=speed,
        straggler=straggler,
        fail=fail,
        alongside=alongside,
        calibrate=calibrate,
        collective=collective,
        size=size,
    )
    options = PlanOptions(search, tokens, price, tuple(settings), compute_from)
    path, where = (None if given is None else Path(given) for given in (source, output))
    return load(session.predict(path, asked, study, options, where, force, progress))
