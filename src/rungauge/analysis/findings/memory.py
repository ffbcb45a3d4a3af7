"""Memory that grows from step to step."""

from collections.abc import Iterator

import numpy as np

from rungauge.analysis.findings.finding import Finding
from rungauge.analysis.study import Study
from rungauge.run import tables
from rungauge.units import format_size

_READINGS = {
    "peak_rss_bytes": "Host memory",
    "allocated_bytes": "Host tensor memory",
    "device_peak_bytes": "Device memory",
    "device_allocated_bytes": "Device memory",
}
_STRETCHES = 4  # Each must grow, which caches and pools that fill up do not.
_SMALLEST = 32e6
_SHARE = 0.05


def _slope(steps: np.ndarray, values: np.ndarray) -> float | None:
    """Bytes a step, if the growth is steady and large."""
    if len(steps) <= _STRETCHES:
        return None
    marks = np.linspace(0, len(steps) - 1, _STRETCHES + 1).round().astype(int)
    slopes, grown = np.diff(values[marks]) / np.diff(steps[marks]), values[-1] - values[0]
    slope = float(grown / (steps[-1] - steps[0]))
    return (
        slope if grown > max(_SMALLEST, _SHARE * values[0]) and slopes.min() > slope / 2 else None
    )


def growth(study: Study) -> Iterator[Finding]:
    found = []
    parts = {part.process: part for part in study.steppers}
    for name, subject in _READINGS.items() if parts and study.run.holds("counters") else ():
        readings = study.run.columns(
            """SELECT process, step, max(value) AS value FROM counters
               WHERE name = ? AND step IS NOT NULL GROUP BY ALL ORDER BY process, step""",
            [name],
        )
        for process, own in tables.split(readings, "process").items():
            if (part := parts.get(process)) and part.series:
                own = tables.take(
                    own, np.isin(own["step"], part.series.numbers[part.series.steady])
                )
                if slope := _slope(own["step"], own["value"]):
                    found.append((slope, subject, part.rank, own["value"]))
    if not found:
        return
    slope, subject, rank, values = max(found, key=lambda growth: growth[0])
    capacity = study.run.recorders[0].machine.get("memory_bytes")
    left = ""
    if subject == "Host memory" and isinstance(capacity, int):
        left = (
            " At that pace it fills the node in "
            f"{max(capacity - values[-1], 0) / slope:,.0f} more steps."
        )
    yield Finding(
        id="memory-growth",
        rank=rank if len(study.ranks) > 1 else None,
        message=f"{subject} grows steadily by {format_size(slope)} a step, from "
        f"{format_size(values[0])} to {format_size(values[-1])}.{left}",
        advice="Look for a list, a cache or a metric that keeps each step's tensors. Store "
        "loss.detach() or loss.item(), never a tensor that still has its graph.",
    )
