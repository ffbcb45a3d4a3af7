"""The steps that took much longer than the rest, and what differed in them."""

import numpy as np
from msgspec import Struct

from rungauge.analysis import phases, sources
from rungauge.analysis.breakdown import Breakdown
from rungauge.analysis.stalls import CAUSES
from rungauge.analysis.study import Study
from rungauge.run.records import Phase

_SLOW = 1.25  # Times the median,
_DEVIATIONS = 5  # and this many robust standard deviations above it.
_LISTED = 5


class SlowStep(Struct):
    step: int
    rank: int  # Whose own work ran over most.
    duration_s: float
    excess_s: float  # Over the median step.
    phase: str | None  # The one that ran over most.
    cause: str | None  # A finding's id.
    doing: str | None  # The function or operator that ran over most.
    source: str | None


class SlowSteps(Struct):
    count: int = 0
    excess_s: float = 0.0
    slowest: list[SlowStep] = []


def _doing(study: Study, part: Breakdown, number: int, excess_s: float) -> sources.Line:
    own, run = part.series, study.run
    assert own
    main, first = f"process = {part.process} AND tid = pid", int(own.numbers[own.steady][0])
    usual = sources.sampled(run, f"{main} AND step >= {first} AND step <> {number}")
    inside = sources.sampled(run, f"{main} AND step = {number}")
    line, beyond_s = sources.excess(inside, 1, usual, int(own.steady.sum()) - 1)
    if beyond_s > excess_s / 3:
        return line
    if not own.steps["has_operators"].all():
        return sources.Line(None, None)
    _, rows = run.rows(
        f"""SELECT name, mode(called_from) FILTER (step = $1),
                   (sum(self_ns) FILTER (step = $1) - coalesce(sum(self_ns) FILTER (step <> $1),
                       0) / $2) / 1e9
            FROM (FROM _operators UNION ALL FROM _spans UNION ALL FROM _calls UNION ALL
            FROM _launches)
            WHERE process = {part.process} AND step >= {first} GROUP BY name ORDER BY 3 DESC, 1
            LIMIT 1""",
        [number, max(int(own.steady.sum()) - 1, 1)],
    )
    found = (sources.Line(name, place) for name, place, more in rows if (more or 0) > excess_s / 3)
    return next(found, sources.Line(None, None))


def _explain(study: Study, number: int, duration_s: float, excess_s: float) -> SlowStep:
    candidates = []
    for part in study.steppers:
        assert part.series
        for index in np.flatnonzero(part.series.numbers == number):
            beyond = part.on_host[index] - np.median(part.on_host[part.series.steady], axis=0)
            candidates.append((beyond.sum() - beyond[Phase.COMMUNICATION], part, index, beyond))
    _, part, index, beyond = max(candidates, key=lambda candidate: candidate[0])
    assert part.series
    stalls = {cause: study.stalls.of(cause, part.series)[index] for cause in CAUSES}
    cause = max(stalls, key=stalls.__getitem__)
    return SlowStep(
        *(number, part.rank, duration_s, excess_s),
        phases.NAMES[beyond.argmax()] if part.series.steps["has_phases"][index] else None,
        cause if stalls[cause] > excess_s / 3 else None,
        *_doing(study, part, number, excess_s),
    )


def slow_steps(study: Study) -> SlowSteps:
    """By the first rank's clock: ranks that wait for each other are slow together."""
    own = next((part.series for part in study.steppers), None)
    if own is None or own.timed.sum() < 4:
        return SlowSteps()
    seconds = own.durations / 1e9
    median = float(np.median(seconds[own.timed]))
    deviation = 1.4826 * np.median(abs(seconds[own.timed] - median))
    # Recording operators slows a step a little, but does not triple it.
    fair = own.timed | own.steady & (seconds > 3 * median) & (own.steps["has_shapes"] == 0)
    slow = np.flatnonzero(fair & (seconds > max(_SLOW * median, median + _DEVIATIONS * deviation)))
    slowest = slow[np.argsort(-seconds[slow], kind="stable")[:_LISTED]]
    return SlowSteps(
        len(slow),
        float((seconds[slow] - median).sum()),
        [
            _explain(study, int(own.numbers[i]), float(seconds[i]), float(seconds[i]) - median)
            for i in slowest
        ],
    )
