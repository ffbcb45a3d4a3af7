"""What `predict` may be asked about a job, beyond its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike


@dataclass(frozen=True)
class PlanOptions:
    search: bool = False
    tokens: str | float | None = None
    price: float | None = None  # Of an accelerator for an hour.
    settings: Sequence[str] = ()  # Such as "parallel.tensor=4".
    compute_from: str | PathLike[str] | None = None  # A bench or profile run.
