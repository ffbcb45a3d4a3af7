"""Finds the narrowest format in which a model trains as well as in float32."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import nn
from torch.optim import Optimizer

from rungauge.methods.arguments import ArgumentError, number, one_of, whole
from rungauge.methods.precision.emulation import emulate
from rungauge.methods.precision.formats import FixedPoint, Format, FormatLike, resolve
from rungauge.methods.precision.rounding import ROUNDINGS

_USUAL = ("e4m3", "e5m2", FixedPoint(6, 6), FixedPoint(8, 8), FixedPoint(6, 10), "bf16", "fp16")


@dataclass(frozen=True)
class Trial:
    format: Format
    score: float
    keeps_accuracy: bool


@dataclass(frozen=True)
class Sweep:
    baseline: float
    trials: list[Trial]

    @property
    def narrowest(self) -> Format | None:
        """Of the fewest bits that keep the accuracy, the one that scored best."""
        kept = [trial for trial in self.trials if trial.keeps_accuracy]
        return min(kept, key=lambda t: (t.format.bits, -t.score)).format if kept else None


def sweep(
    build: Callable[[], tuple[nn.Module, Optimizer]],
    train: Callable[[nn.Module, Optimizer], float],
    formats: Iterable[FormatLike] = _USUAL,
    rounding: str = "stochastic",
    *,
    tolerance: float = 0.005,
    seed: int = 0,
) -> Sweep:
    """Trains once without rounding and once in each format, all from the same PyTorch seed.

    `train` returns a score, where more is better. A format may fall short by `tolerance`.
    """
    formats = (
        formats if isinstance(formats, Iterable) and not isinstance(formats, str) else [formats]
    )
    candidates = sorted(dict.fromkeys(map(resolve, formats)), key=lambda format: format.bits)
    if not candidates:
        raise ArgumentError("formats is empty. Name at least one, such as ['bf16'].")
    one_of("rounding", rounding, ROUNDINGS)
    number("tolerance", tolerance)
    whole("seed", seed, 0)

    def score(format: Format | None) -> float:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            torch.manual_seed(seed)
            if not (isinstance(built := build(), tuple) and len(built) == 2):
                raise ArgumentError("build() must return a new model and its optimizer.")
            model, optimizer = built
            with (
                emulate(model, optimizer, format, rounding, seed=seed) if format else nullcontext()
            ):
                if (found := train(model, optimizer)) is None:
                    raise ArgumentError("train() returned None. Return a score, such as accuracy.")
                return float(found)

    baseline = score(None)
    scores = {format: score(format) for format in candidates}
    return Sweep(baseline, [Trial(f, s, s >= baseline - tolerance) for f, s in scores.items()])
