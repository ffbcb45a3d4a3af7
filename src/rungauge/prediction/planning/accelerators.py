"""Accelerators as their datasheets give them: SXM or OAM parts, and dense arithmetic."""

import difflib
import re

from msgspec import Struct

from rungauge.errors import RungaugeError


class Accelerator(Struct, frozen=True, cache_hash=True):
    name: str
    family: str  # Parts with the same cores, which share fitted constants.
    memory_bytes: int | None
    bytes_per_s: float
    units: int  # Multiprocessors, each of which works on one tile of a product at a time.
    peaks: tuple[tuple[str, float], ...]

    def peak(self, precision: str) -> float:
        """Operations a second."""
        peaks = dict(self.peaks)
        if precision not in peaks:
            raise RungaugeError(
                f"{self.name} has no {precision} arithmetic; "
                f"set training.precision to one of {', '.join(peaks)}."
            )
        return peaks[precision]


_TERAFLOPS: dict[str, dict[str, float]] = {
    "v100": {"fp32": 15.7, "fp16": 125},
    "a100": {"fp32": 19.5, "tf32": 156, "fp16": 312, "bf16": 312},
    "h100": {"fp32": 67, "tf32": 494.7, "fp16": 989.4, "bf16": 989.4, "fp8": 1978.9},
    "b200": {"fp32": 75, "tf32": 1125, "fp16": 2250, "bf16": 2250, "fp8": 4500},
    "mi300x": {"fp32": 163.4, "tf32": 653.7, "fp16": 1307.4, "bf16": 1307.4, "fp8": 2614.9},
}


def _part(name: str, family: str, gibibytes: int, gigabytes_per_s: int, units: int) -> Accelerator:
    peaks = tuple((precision, rate * 1e12) for precision, rate in _TERAFLOPS[family].items())
    return Accelerator(name, family, gibibytes * 2**30, gigabytes_per_s * 1e9, units, peaks)


ACCELERATORS = {
    part.name: part
    for part in (
        _part("v100-16gb", "v100", 16, 900, 80),
        _part("v100-32gb", "v100", 32, 900, 80),
        _part("a100-40gb", "a100", 40, 1555, 108),
        _part("a100-80gb", "a100", 80, 2039, 108),
        _part("h100-80gb", "h100", 80, 3350, 132),
        _part("h200", "h100", 141, 4800, 132),
        _part("b200", "b200", 180, 7700, 148),
        _part("mi300x", "mi300x", 192, 5300, 304),
    )
}
_ALSO = {"h100": "h100-80gb", "h200-141gb": "h200", "b200-180gb": "b200", "mi300x-192gb": "mi300x"}


def accelerator(name: str) -> Accelerator:
    key = re.sub(r"[\s_-]+", "-", name.strip().lower())
    if found := ACCELERATORS.get(_ALSO.get(key, key)):
        return found
    close = [known for known in ACCELERATORS if known.startswith(f"{key}-")]
    close = close or difflib.get_close_matches(key, ACCELERATORS, n=1)
    raise RungaugeError(
        f"The accelerator {name!r} is unknown. "
        + (f"Did you mean {' or '.join(close)}? " if close else "")
        + f"Set node.accelerator to one of {', '.join(ACCELERATORS)}, "
        "or leave it out and give --compute-from a bench run."
    )
