"""The layouts that a job could take, the fastest of them, and the nearest to one that fails."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rungauge.prediction.planning import step
from rungauge.prediction.planning.accelerators import Accelerator
from rungauge.prediction.planning.costs import Costs, Rates
from rungauge.prediction.planning.job import Job, Opaque, Parallel
from rungauge.prediction.planning.layouts import fault, micro_batches
from rungauge.prediction.planning.memory import memory
from rungauge.prediction.planning.network import Network
from rungauge.prediction.planning.transfers import Traffic
from rungauge.run.planned import Breakdown, Layout, Recompute, Sharding

MOST_RANKED = 1000
_WIDEST_TENSOR = 8  # Or a node, if that is more.
_MICRO_BATCHES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512)
_INTERLEAVES = range(1, 9)


def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def fits(job: Job, layout: Layout, device: Accelerator) -> bool:
    capacity = device.memory_bytes
    return capacity is None or memory(job, layout, device).total_bytes <= capacity


def _shapes(job: Job, ranks: int, rates: Rates) -> Iterator[Layout]:
    """Those that keep what the job's file states."""
    given, opaque = job.parallel, isinstance(job.model, Opaque)
    widest = max(_WIDEST_TENSOR, rates.node_devices)
    experts = 1 if isinstance(job.model, Opaque) else job.model.experts
    for tensor in [given.tensor] if given.tensor else [t for t in divisors(ranks) if t <= widest]:
        for pipeline in [given.pipeline] if given.pipeline else divisors(ranks):
            data, left = divmod(ranks, tensor * pipeline)
            if left or given.data not in (None, data):
                continue
            sequence = tensor > 1 and given.sequence is not False and not opaque
            for interleave, expert in itertools.product(
                [given.interleave] if given.interleave else _INTERLEAVES,
                [given.expert] if given.expert else divisors(math.gcd(experts, data)),
            ):
                chunks = interleave if pipeline > 1 else 1
                if chunks == interleave or given.interleave:
                    yield Layout(data, tensor, pipeline, 1, chunks, expert, sequence)


def candidates(job: Job, ranks: int, rates: Rates) -> tuple[int, list[Layout]]:
    """How many layouts are possible, and those that fit, each with the least recomputation."""
    training, given = job.training, job.parallel
    shardings: Sequence[Sharding] = ("none", "optimizer")
    if training.stack == "pytorch":
        shardings = (*shardings, "gradients", "full")
    recomputes: Sequence[Recompute] = ("none", "selective", "full")
    if training.attention == "flash":  # Which keeps no scores in the first place.
        recomputes = ("none", "full")
    possible, fitting = 0, []
    for shape in _shapes(job, ranks, rates):
        if given.sequence is None and fault(job, shape):
            shape = replace(shape, sequence=False)
        if fault(job, shape):  # A larger micro-batch mends nothing that matters.
            continue
        for sharding in (
            [given.sharding] if given.sharding else shardings[: 1 + 3 * (shape.data > 1)]
        ):
            left = [training.recompute] if training.recompute else list(recomputes)
            for micro in [training.micro_batch] if training.micro_batch else _MICRO_BATCHES:
                layout = replace(shape, sharding=sharding, micro_batch=micro)
                if fault(job, layout):
                    continue
                possible += 1
                # What does not fit with a small micro-batch does not with a larger one.
                while left:
                    layout = replace(layout, recompute=left[0])
                    if not fault(job, layout) and fits(job, layout, rates.device):
                        fitting.append(layout)
                        break
                    left.pop(0)
    return possible, fitting


def freed(job: Job) -> Job:
    """The job with its degrees and its micro-batch left open."""
    parallel = replace(job.parallel, data=None, tensor=None, pipeline=None, expert=None)
    # A speed that was measured at one batch says nothing of another.
    micro = job.training.micro_batch if isinstance(job.model, Opaque) else None
    return replace(job, parallel=parallel, training=replace(job.training, micro_batch=micro))


def _floor_s(traffic: Traffic, rates: Rates) -> float:
    """No network gives a shorter step: a stage's passes, after the wait for its first input."""
    table = Costs(traffic, rates, defaultdict(float)).table()
    count, interleave = micro_batches(traffic.job, traffic.layout), traffic.layout.interleave
    seconds = table.sum(axis=2)
    # Before a stage starts, those before it run their first chunk; they return to it last of all.
    trip = seconds[:, 0] + seconds[:, interleave]
    return float((count * seconds[:, :-2].sum(axis=1) + trip.cumsum() - trip).max())


def fastest(
    job: Job, layouts: list[Layout], rates: Rates, network: Network, most: int
) -> list[tuple[float, Breakdown, Layout]]:
    """The best `most`, best first. A layout is simulated only if its floor could place it there."""
    traffics = [Traffic(job, layout, rates.device) for layout in layouts]
    floors = [_floor_s(own, rates) if len(layouts) > most else 0 for own in traffics]
    best: list[tuple[float, Breakdown, Layout]] = []
    for floor_s, traffic in sorted(zip(floors, traffics, strict=True), key=lambda pair: pair[0]):
        if len(best) >= most and floor_s >= best[most - 1][0]:
            break
        seconds = network.seconds(traffic.layout, traffic.step())
        done = step.simulate(Costs(traffic, rates, seconds))
        bisect.insort(best, (done.seconds, done.breakdown, traffic.layout), key=lambda row: row[0])
    return best[:most]


def nearest(job: Job, wanted: Layout, ranks: int, rates: Rates) -> Layout | None:
    """The working layout on `ranks` devices that changes the least, and the cheapest things."""
    found: set[Layout] = set()
    open_ = replace(freed(job), parallel=Parallel(uneven=job.parallel.uneven))
    choices = itertools.product(
        {wanted.sharding, "optimizer", "full"},
        {wanted.recompute, "selective", "full"} if not isinstance(job.model, Opaque) else {"none"},
        {wanted.sequence, None},
    )
    for sharding, recompute, sequence in choices:
        parallel = replace(open_.parallel, sharding=sharding, sequence=sequence)
        trial = replace(
            open_, parallel=parallel, training=replace(open_.training, recompute=recompute)
        )
        found.update(candidates(trial, ranks, rates)[1])
    return min(found, key=lambda layout: (_distance(wanted, layout), str(layout)), default=None)


def _distance(one: Layout, other: Layout) -> float:
    """One for each change, and more for a large one or one that costs speed."""
    total = 0.0
    for name in ("data", "tensor", "pipeline", "micro_batch", "interleave", "expert"):
        ratio = getattr(one, name) / getattr(other, name)
        total += (ratio != 1) + abs(math.log2(ratio)) / 4
    total += (one.sequence != other.sequence) / 2
    total += (one.sharding != other.sharding) * (3 if other.sharding == "full" else 1)
    return total + (one.recompute != other.recompute) * (3 if other.recompute == "full" else 1)
