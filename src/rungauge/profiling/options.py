"""What to record, checked before anything is started or written."""

import time
from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct

from rungauge import units
from rungauge.errors import RungaugeError
from rungauge.machine import host
from rungauge.probe import wire
from rungauge.profiling.native import perf

Ops = Literal["none", "auto", "all"]

FASTEST_RATE = 2000
SKIPPABLE = ("native", *wire.PROBES)
SMALLEST_SIZE = 100_000
LONGEST_S = 10 * 365 * 86400


class Options(Struct, kw_only=True):
    rate: float | None
    delay_s: float
    duration_s: float | None
    steps: int | None
    ops: Ops
    budget: float
    max_bytes: int
    trace: list[str]
    counters: list[str]
    skip: list[str]
    started_ns: int  # Unix time, from which every node counts the delay.

    @property
    def spool_settings(self) -> dict[str, int]:
        return {
            "state": wire.WAITING if self.delay_s else wire.RECORDING,
            "ops": get_args(Ops).index(self.ops),
            "budget_ppm": round(self.budget * 1e6),
            "steps": self.steps or 0,
            "skipped": sum(1 << bit for bit, name in enumerate(wire.PROBES) if name in self.skip),
            "steady_ticks": host.has_steady_ticks(),
        }


def _listed(given: str | Sequence[str], option: str = "", known: Sequence[str] = ()) -> list[str]:
    """From a list, or from words between commas."""
    words = (given if isinstance(given, str) else ",".join(given)).replace("\n", ",").split(",")
    found = list(dict.fromkeys(filter(None, map(str.strip, words))))
    for word in found if known else ():
        _require(word in known, option, repr(word), f"some of {', '.join(known)}")
    return found


def _require(condition: bool, option: str, value: object, rule: str) -> None:
    if not condition:
        raise RungaugeError(f"{option} is {value}; it must be {rule}.")


def checked(
    *,
    rate: str | float | None = None,
    delay: str | float = 0,
    duration: str | float | None = None,
    steps: int | None = None,
    ops: Ops = "auto",
    budget: str | float = "1%",
    max_size: str | int = "1GB",
    trace: str | Sequence[str] = (),
    counters: str | Sequence[str] | None = None,
    skip: str | Sequence[str] = (),
) -> Options:
    options = Options(
        rate=None if rate is None else units.hertz(rate),
        delay_s=units.seconds(delay),
        duration_s=None if duration is None else units.seconds(duration),
        steps=steps,
        ops=ops,
        budget=units.fraction(budget),
        max_bytes=units.size(max_size),
        trace=_listed(trace),
        counters=_listed(
            perf.DEFAULT_COUNTERS if counters is None else () if counters == "none" else counters,
            "--counters",
            list(perf.COUNTERS),
        ),
        skip=_listed(skip, "--skip", SKIPPABLE),
        started_ns=time.time_ns(),
    )
    if options.rate is not None:
        _require(0.1 <= options.rate <= FASTEST_RATE, "--rate", rate, f"from 0.1 to {FASTEST_RATE}")
    if options.duration_s is not None:
        _require(
            0 < options.duration_s < LONGEST_S,
            "--duration",
            duration,
            "positive, and under ten years",
        )
    _require(options.delay_s < LONGEST_S, "--delay", delay, "under ten years")
    _require(steps is None or 0 < steps < 1 << 62, "--steps", steps, "1 or more")
    _require(ops in get_args(Ops), "--ops", repr(ops), "auto, all or none")
    _require(1e-5 <= options.budget < 1, "--budget", budget, "a share below 100%, such as 1%")
    _require(options.max_bytes >= SMALLEST_SIZE, "--max-size", max_size, "100kB or more")
    return options
