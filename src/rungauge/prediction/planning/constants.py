"""The fitted constants of each accelerator and software stack, and what they were checked on."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

FILE = Path(__file__).with_name("fitted.json")


class Constants(Struct, frozen=True):
    """The defaults hold where no table bears on a constant."""

    matmul: float = 0.85  # The share of peak arithmetic that a product's tiles reach.
    attention: float = 0.5  # The same for flash attention; the low end of FlashAttention-2's.
    scores: float = 0.5  # The share of memory bandwidth that softmax and dropout reach on scores.
    memory: float = 0.9  # The same for other kernels.
    launch_s: float = 50e-6  # The host's time for each kernel that it starts.
    collective_s: float = 200e-6  # What a collective amid compute waits for its members.
    interference: float = 0.5  # Compute time lost for each second of communication beside it.
    jitter: float = 0  # The standard deviation of a device's compute time from step to step.
    spread: float = 0  # How much longer than a typical node the slowest of very many computes.


class Check(Struct, frozen=True):
    """One table of measured steps: errors with each size left out of the fit, and its extent."""

    kind: str
    stack: str
    rows: int
    mean_error: float
    worst_error: float
    ranges: dict[str, tuple[float, float]]
    features: list[str]


class Fitted(Struct, frozen=True):
    """`benchmarks/planning_fit.py` writes this."""

    constants: dict[str, dict[str, dict[str, float]]]  # By stack, then by family.
    checks: list[Check]


@cache
def fitted() -> Fitted:
    return msgspec.json.decode(FILE.read_bytes(), type=Fitted)


# A family without tables takes after another, in the ratio of the best matrix products that Stas
# Bekman's Machine Learning Engineering book lists for the two, as shares of their peaks.
_LIKE = {"v100": ("a100", 1.0), "b200": ("h100", 0.776 / 0.803), "mi300x": ("h100", 0.601 / 0.803)}


def constants(stack: str, family: str) -> Constants:
    known = fitted().constants
    if family in _LIKE:
        like, ratio = _LIKE[family]
        base = constants(stack, like)
    elif family in known[stack]:
        base, ratio = Constants(), 1
    else:  # Megatron was measured only on A100, but PyTorch tells how the two devices compare.
        base = constants(stack, "a100")
        ratio = known["pytorch"][family]["matmul"] / known["pytorch"]["a100"]["matmul"]
    return replace(base, **{"matmul": base.matmul * ratio} | known[stack].get(family, {}))
