"""What single operations cost, before any fitted constant is applied."""

import math
from dataclasses import dataclass

from rungauge.prediction.planning.accelerators import Accelerator
from rungauge.prediction.planning.job import Training

_TILE = 128


@dataclass(frozen=True, slots=True)
class Work:
    """Seconds at the datasheet's rates, by the constant that slows them, and other needs."""

    matmul_s: float = 0
    attention_s: float = 0
    scores_s: float = 0
    memory_s: float = 0
    launches: float = 0
    flops: float = 0
    tensor_sums: float = 0  # All-reduces of one micro-batch's activations over the tensor group.
    exchanges: float = 0  # All-to-alls over the expert group.

    def __add__(self, other: "Work") -> "Work":
        return Work(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))


@dataclass(frozen=True, slots=True)
class Operation:
    """A piece of a model on one device, for one micro-batch."""

    forward: Work = Work()
    backward: Work = Work()
    saved_bytes: float = 0
    parameters: float = 0
    expert_parameters: float = 0

    def __add__(self, other: "Operation") -> "Operation":
        return Operation(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))


class Kernels:
    """Prices operations on one accelerator, in one precision."""

    def __init__(self, device: Accelerator, training: Training) -> None:
        precision, value_bytes = training.precision, training.value_bytes
        # Megatron adds a weight's gradient to its fp32 sum inside the product, and PyTorch after.
        self.summing_bytes = 0 if training.stack == "megatron" else 8
        self.device = device
        self.value_bytes = value_bytes
        self.value_s = value_bytes / device.bytes_per_s
        self.linear_peak = device.peak(precision)
        self.casts = precision == "fp8"
        self.attention_peak = device.peak("bf16" if self.casts else precision)

    def stream(self, values: float, launches: int = 1) -> Work:
        """Kernels that do no more than read and write this many values."""
        return Work(memory_s=values * self.value_s, launches=launches)

    def pointwise(self, forward: float, backward: float, saved: float = 0) -> Operation:
        return Operation(self.stream(forward), self.stream(backward), saved * self.value_bytes)

    def product(self, rows: float, inner: float, columns: float, count: float, peak: float) -> Work:
        """`count` matrix products in one kernel.

        The result is worked out in whole tiles, a wave of one for each multiprocessor at a time,
        and the last wave is on average half empty. A thin product waits for memory instead.
        """
        tiles = math.ceil(rows / _TILE) * math.ceil(columns / _TILE) * count + self.device.units / 2
        busy_s = tiles * 2 * _TILE**2 * inner / peak
        moved_s = (rows * inner + inner * columns + rows * columns) * count * self.value_s
        flops = 2 * rows * inner * columns * count
        return Work(busy_s, memory_s=max(0, moved_s - busy_s), launches=1, flops=flops)

    def linear(self, tokens: float, inputs: float, outputs: float, experts: int = 0) -> Operation:
        """A weight matrix, or one for each of `experts`, which then each see `tokens`."""
        count = experts or 1
        weights = inputs * outputs * count
        # Tensor cores load rows 16 bytes at a time, and fall back to narrower loads if they must.
        peak = self.linear_peak * math.sqrt(math.gcd(8, round(inputs), round(outputs)) / 8)
        forward = self.product(tokens, inputs, outputs, count, peak)
        backward = self.product(tokens, outputs, inputs, count, peak)
        backward += self.product(inputs, tokens, outputs, count, peak)
        backward += self.stream(weights * self.summing_bytes / self.value_bytes)
        if self.casts:  # Each operand is read once and written in 8 bits, plain and transposed.
            forward += self.stream(2 * tokens * inputs * count)
            backward += self.stream(2 * tokens * outputs * count)
        return Operation(forward, backward, 0, 0 if experts else weights, weights if experts else 0)
