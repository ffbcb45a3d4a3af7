"""How long each task of a pipeline stage takes, and what the time goes on."""

from collections.abc import Mapping
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rungauge.prediction.planning.accelerators import Accelerator
from rungauge.prediction.planning.constants import Constants
from rungauge.prediction.planning.job import Opaque
from rungauge.prediction.planning.kernels import Work
from rungauge.prediction.planning.layouts import Chunk, stages
from rungauge.prediction.planning.memory import held_parameters
from rungauge.prediction.planning.transfers import Pattern, Traffic, Transfers

Seconds = NDArray[np.float64]
# The fields of `Breakdown`, less the bubble, which only the schedule can tell.
COMPUTE, RECOMPUTE, LAUNCH, TENSOR, EXPERT, PIPELINE, DATA, OPTIMIZER, STRAGGLER = range(9)
CAUSES = 9
# For each parameter: unscaling and the norm 12, Adam 28, the working copy 6, and zeroing 4.
_UPDATE_BYTES = 50
# Hosts vary in speed. So a tensor group waits for its slowest, and a block takes a smooth maximum
# of its host's time and its device's: their norm of this order.
_HOST_SPREAD = 0.1
_HOST_NORM = 4
# Interference was fitted on fast links. A transfer at less than this share of the device's memory
# bandwidth mostly waits, and disturbs compute in proportion to its rate.
_INTENSE = 0.1


class Rates(NamedTuple):
    device: Accelerator
    constants: Constants
    scale: float = 1  # Measured over modelled time, where the user measured this model.
    node_devices: int = 8
    straggler: float = 1  # How many times as long one device takes, if the user asks what if.


@cache
def _slowest(count: int) -> float:
    """The expected largest of so many standard normal deviates, by Blom's formula."""
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


def overlapped(blocks: list[tuple[int, float, float]]) -> float:
    """When the last transfer ends, if each follows its block and the transfer before it.

    A row is `count` blocks that each compute and then transfer for so many seconds. Read backwards
    in time, this is also a prefetch, in which each block waits for its transfer.
    """
    computed = sent = 0.0
    for count, compute_s, transfer_s in blocks:
        first = max(sent, computed + compute_s) + count * transfer_s
        computed += count * compute_s
        sent = max(first, computed + transfer_s)
    return sent


class Costs:
    def __init__(self, traffic: Traffic, rates: Rates, seconds: Mapping[Pattern, float]) -> None:
        """`seconds` is what one call of each of the traffic's patterns takes."""
        self.traffic, self.rates, self.seconds = traffic, rates, seconds
        self.job, self.layout, self.parts = traffic.job, traffic.layout, traffic.parts
        nodes = -(-self.layout.ranks // rates.node_devices)
        # The expected largest of n draws from an even spread lies (n - 1) / (n + 1) of the way out.
        lag = rates.constants.spread * (nodes - 1) / (nodes + 1)
        lag += rates.constants.jitter * _slowest(self.layout.ranks)
        self.lag = (1 + lag) * rates.straggler - 1
        self.forward = [self._block(part.whole.forward, Work()) for part in self.parts]
        self.backward = [self._block(part.whole.backward, part.again) for part in self.parts]

    def table(self) -> Seconds:
        """Seconds by stage, task and cause.

        The tasks are the columns of the `Schedule`, the reduction of gradients, and the update.
        """
        held = stages(self.job.model, self.layout.pipeline, self.layout.interleave)
        rows = {chunks: self._stage(chunks) for chunks in set(held)}
        return np.array([rows[chunks] for chunks in held])

    def _sending(self, transfers: Transfers) -> float:
        return sum(self.seconds[pattern] * times for pattern, times in transfers)

    def _busy(self, work: Work) -> float:
        constants = self.rates.constants
        return self.rates.scale * (
            work.matmul_s / constants.matmul
            + work.attention_s / constants.attention
            + work.scores_s / constants.scores
            + work.memory_s / constants.memory
        )

    def _block(self, work: Work, again: Work) -> Seconds:
        """The host queues kernels ahead of the device, so a block takes the longer of the two."""
        traffic, constants, seconds = self.traffic, self.rates.constants, [0.0] * CAUSES
        seconds[COMPUTE], seconds[RECOMPUTE] = self._busy(work), self._busy(again)
        seconds[STRAGGLER] = self.lag * (seconds[COMPUTE] + seconds[RECOMPUTE])
        for done in (work, again):
            for cause, transfers in (
                (TENSOR, traffic.tensor(done)),
                (EXPERT, traffic.expert(done)),
            ):
                for pattern, calls in transfers:
                    seconds[cause] += calls * (self.seconds[pattern] + constants.collective_s)
        host_s = (work.launches + again.launches) * constants.launch_s * self.rates.scale
        host_s *= 1 + _HOST_SPREAD * _slowest(self.layout.tensor)
        device_s = sum(seconds)
        both_s = (host_s**_HOST_NORM + device_s**_HOST_NORM) ** (1 / _HOST_NORM)
        seconds[LAUNCH] = max(0, both_s - device_s) if host_s else 0
        return np.array(seconds)

    def _exposed(self, chunk: Chunk, backward: bool, gather: bool, reduce: bool) -> float:
        """What the data group's transfers add to a pass that they run beside."""
        passes = self.backward if backward else self.forward
        gathers, reductions, alone_s = [], [], 0.0
        for count, part, seconds in zip(chunk, self.parts, passes, strict=True):
            if count:
                parameters = part.whole.parameters, part.whole.expert_parameters
                fetched = self.traffic.gather(*parameters) if gather else []
                summed = self.traffic.reduce(*parameters) if reduce else []
                gather_s, reduce_s = self._sending(fetched), self._sending(summed)
                moved = sum(pattern.size for pattern, _ in fetched + summed)
                intense_s = moved / (_INTENSE * self.rates.device.bytes_per_s)
                block_s = float(seconds.sum())
                alone_s += count * block_s
                beside_s = min(gather_s + reduce_s, block_s, intense_s)
                block_s += self.rates.constants.interference * beside_s
                gathers.append((count, block_s, gather_s))
                reductions.append((count, block_s, reduce_s))
        # The pass waits for its weights, or for its gradients, or for the stream that has both.
        prefetched_s = overlapped(gathers if backward else gathers[::-1])
        reduced_s = gathers[-1][2] + overlapped(reductions[::-1]) if reduce else 0
        streamed_s = sum(count * transfer_s for count, _, transfer_s in gathers + reductions)
        return max(0, max(prefetched_s, reduced_s, streamed_s) - alone_s)

    def _pass(self, chunk: Chunk, backward: bool) -> Seconds:
        sharding = self.layout.sharding
        seconds: Seconds = np.dot(chunk, self.backward if backward else self.forward)
        if not chunk[0 if backward else 3]:  # Sends block, as Megatron's do.
            seconds[PIPELINE] = self._sending(self.traffic.handover(backward))
        if sharding == "full" or (sharding == "gradients" and backward):
            seconds[DATA] = self._exposed(chunk, backward, sharding == "full", backward)
        return seconds

    def _stage(self, chunks: tuple[Chunk, ...]) -> list[Seconds]:
        job, sharding, traffic = self.job, self.layout.sharding, self.traffic
        shared, routed, shard = held_parameters(self.layout, self.parts, chunks)
        reduction, update = np.zeros(CAUSES), np.zeros(CAUSES)
        if sharding in ("none", "optimizer"):
            reduction[DATA] = (
                sum(self._exposed(chunk, True, False, True) for chunk in chunks)
                if traffic.reduces_early
                else self._sending(traffic.reduce(shared, routed))
            )
        if chunks[0][0] or chunks[-1][3]:
            reduction[PIPELINE] = self._sending(traffic.tie())
        if sharding in ("optimizer", "gradients"):  # New weights, for the next forward pass.
            update[DATA] = (
                sum(self._exposed(chunk, False, True, False) for chunk in chunks)
                if traffic.gathers_early
                else self._sending(traffic.gather(shared, routed))
            )
        if not isinstance(job.model, Opaque):  # Whose measured speed includes its optimizer.
            moved = _UPDATE_BYTES * (shared + routed if sharding == "none" else shard)
            update[OPTIMIZER] = self._busy(Work(memory_s=moved / self.rates.device.bytes_per_s))
        passes = [self._pass(chunk, backward) for backward in (False, True) for chunk in chunks]
        return [*passes, reduction, update]
