"""What an optimizer hands to its CPU or GPU kernel, for one parameter."""

from typing import NamedTuple

from torch import Tensor

SECOND, THIRD = 0x735A2D97, 0x2C1B3C6D  # Odd multipliers, to stir more draws out of one hash.


class AdamRule(NamedTuple):
    """The bias corrections are folded into `step_size` and `eps`, which saves a division."""

    kept: float
    beta1: float
    fresh1: float
    beta2: float
    fresh2: float
    step_size: float
    eps: float


class SgdRule(NamedTuple):
    sign: float
    decay: float
    momentum: float
    fresh: float
    of_slope: float
    of_velocity: float
    lr: float


class Update(NamedTuple):
    tensors: list[Tensor]  # Weights, gradients, then bf16 state: contiguous, and of one size.
    rule: AdamRule | SgdRule
    key: tuple[int, int]  # Element i draws from key[0] × i + key[1], modulo 2³².
