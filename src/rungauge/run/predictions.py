"""What a predicted run stores."""

from msgspec import Struct

from rungauge.run.planned import Plan

SOURCE = "predict"
STUDY = "the optical study"


class LinkUse(Struct):
    """One sort of link. Shares are of its capacity over the whole step."""

    kind: str
    links: int  # Those that carry traffic.
    busiest: str
    bytes_per_s: float  # The capacity of the busiest.
    bytes: float  # What the busiest carries in a step.
    peak_share: float
    mean_share: float


class Circuit(Struct):
    """Light from one rack to another: on these wavelengths, or from these optical ports."""

    source: int
    target: int
    channels: list[int]


class Prediction(Struct, kw_only=True):
    ranks: int  # A flow list has none.
    architecture: str
    step_s: float
    cluster: str = ""
    network: str = ""
    network_detail: str = ""
    label: str = ""  # What else sets it apart from the run's other predictions.
    compute_s: float | None = None
    exposed_communication_s: float | None = None
    speedup: float | None = None  # The time of one rank over this time, for the same work.
    efficiency: float | None = None
    bus_bytes_per_s: float | None = None  # Of one collective, as nccl-tests counts it.
    setup_s: float | None = None  # Spent once, on setting up circuits.
    limiting_link: str | None = None
    algorithms: list[str] = []
    links: list[LinkUse] = []
    circuits: list[Circuit] = []
    plan: Plan | None = None


class Span(Struct, array_like=True):
    """A piece of the simulated timeline."""

    rank: int
    name: str
    start_s: float
    end_s: float
    phase: int | None = None
    bytes: float | None = None  # Only communication has them.


class Fit(Struct):
    """How closely the calibrated cluster gives back one sort of measurement."""

    collective: str
    measurements: int
    inside_share: float | None  # Of the stated bandwidth; None if no measurement depends on it.
    between_share: float | None
    overhead_s: float
    mean_error: float


class Forecast(Struct, kw_only=True):
    source: str
    predictions: list[Prediction]
    assumptions: list[str] = []
    measured_step_s: float | None = None  # Of the run that the work came from.
    calibration: list[Fit] = []
    finish_s: list[float] | None = None  # Of each flow of a flow list.
    shown: int = 0  # The prediction that the timeline is of.
    timeline: list[Span] = []
