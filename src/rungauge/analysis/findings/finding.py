"""What an analysis tells the user to do."""

import os

from msgspec import Struct

from rungauge.analysis.sources import Line

WORTH_FIXING = 0.10  # Of a step. What costs less is within what healthy jobs spend on it.
WORTH_REMOVING = 0.05  # For what a healthy job spends nothing on.

TITLES = {
    "communication": "Exposed communication",
    "launch-bound": "Launch-bound",
    "host-bound": "Host-bound",
    "synchronization": "Host-device synchronisation",
    "oversubscription": "Thread oversubscription",
    "checkpoint": "Checkpoint stalls",
    "openmp-imbalance": "OpenMP imbalance",
    "mpi-imbalance": "MPI imbalance",
    "optimizer-step": "Heavy optimizer step",
    "large-kernels": "Large convolution kernels",
}


class Finding(Struct, kw_only=True):
    id: str
    rank: int | None = None
    message: str
    advice: str
    saving_s: float | None = None  # Per step, or in the whole of a run that has no steps.
    share: float | None = None  # Of that step or run.
    source: str | None = None  # The user's `file:line`.

    @property
    def title(self) -> str:
        return TITLES.get(self.id, self.id.replace("-", " ").capitalize())


def placed(line: Line, lead: str = "") -> str:
    """Such as `in load (data.py:12)`, after `lead`. Empty where nothing is known."""
    place = os.path.basename(line.place or "")
    if line.function:
        return f"{lead}in {line.function}" + f" ({place})" * bool(place)
    return f"{lead}at {place}" * bool(place)
