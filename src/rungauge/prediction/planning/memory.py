"""The peak memory of a layout's fullest device."""

from rungauge.prediction.planning.accelerators import Accelerator
from rungauge.prediction.planning.blocks import Blocks, blocks
from rungauge.prediction.planning.job import Job, Opaque
from rungauge.prediction.planning.layouts import Chunk, micro_batches, stages
from rungauge.prediction.planning.schedule import warm_up
from rungauge.run.planned import Layout, Memory

_RUNTIME_BYTES = 2 * 2**30  # The driver's context, library workspaces and communication buffers.
_FRAGMENTATION = 0.05  # What the allocator holds beyond the tensors, as a share of them.


def memory(job: Job, layout: Layout, device: Accelerator) -> Memory:
    parts = blocks(job.model, job.training, layout, device)
    passes = micro_batches(job, layout) * layout.interleave
    # Of stages that hold the same, the earliest has the most micro-batches in flight.
    earliest: dict[tuple[Chunk, ...], int] = {}
    for stage, chunks in enumerate(stages(job.model, layout.pipeline, layout.interleave)):
        earliest.setdefault(chunks, stage)
    return max(
        (
            _stage(job, layout, parts, chunks, min(warm_up(layout, stage) + 1, passes))
            for chunks, stage in earliest.items()
        ),
        key=lambda held: held.total_bytes,
    )


def held_parameters(
    layout: Layout, parts: Blocks, chunks: tuple[Chunk, ...]
) -> tuple[float, float, float]:
    """A device's shared and expert parameters, and its part of both once they are sharded."""
    counts = [sum(column) for column in zip(*chunks, strict=True)]
    shared = sum(part.whole.parameters * count for part, count in zip(parts, counts, strict=True))
    routed = parts.sparse.whole.expert_parameters * counts[2]
    return shared, routed, (shared + routed * layout.expert) / layout.data


def _stage(
    job: Job, layout: Layout, parts: Blocks, chunks: tuple[Chunk, ...], in_flight: int
) -> Memory:
    shared, routed, shard = held_parameters(layout, parts, chunks)
    whole, value_bytes = shared + routed, job.training.value_bytes
    present = [part for index, part in enumerate(parts) if any(chunk[index] for chunk in chunks)]
    largest = max(part.whole.parameters + part.whole.expert_parameters for part in present)
    master = 4 if value_bytes < 4 else 0
    # Adam keeps two moments and the master weights in fp32, where gradients are summed too.
    optimizer = (8 + master) * (whole if layout.sharding == "none" else shard)
    weights, gradients = value_bytes * whole, 4 * whole
    if layout.sharding in ("gradients", "full"):
        gradients = min(gradients, 4 * shard + value_bytes * largest)
    if layout.sharding == "full":  # One block is in use and the next is on its way.
        weights = min(weights, (4 - master) * shard + 2 * value_bytes * largest)

    layers = max(c[1] * parts.dense.kept_bytes + c[2] * parts.sparse.kept_bytes for c in chunks)
    # The head's backward pass follows its forward at once, and ends before any recomputation.
    passing = max(part.whole.saved_bytes - part.kept_bytes for part in present)
    passing = max(passing, chunks[-1][3] * parts.head.kept_bytes)
    activations = None if isinstance(job.model, Opaque) else round(in_flight * layers + passing)
    state = round(weights), round(gradients), round(optimizer)
    tensors = sum(state) + (activations or 0)
    runtime = _RUNTIME_BYTES + round(_FRAGMENTATION * tensors)
    return Memory(*state, activations, runtime, tensors + runtime)
