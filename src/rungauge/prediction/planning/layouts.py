"""Which layouts are possible, and what each puts where."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from rungauge.prediction.planning.blocks import depth
from rungauge.prediction.planning.job import Job, Opaque, Transformer
from rungauge.run.planned import Layout

Chunk = tuple[int, int, int, int]  # How many there are of each of `Blocks`.
MOST_PASSES = 4_000_000


def micro_batches(job: Job, layout: Layout) -> int:
    """How many gradients each pipeline accumulates in a step."""
    return job.training.global_batch // (layout.data * layout.micro_batch)


def fault(job: Job, layout: Layout) -> str | None:
    """Why the job cannot be laid out so."""
    batch, parts = job.training.global_batch, layout.pipeline * layout.interleave
    if reason := _model_fault(job, layout):
        return reason
    if batch % (layout.data * layout.micro_batch):
        return (
            f"the global batch of {batch:,} is not a multiple of "
            f"data {layout.data} × micro-batch {layout.micro_batch}"
        )
    count = micro_batches(job, layout)
    if layout.interleave > 1 and layout.pipeline == 1:
        return f"interleave {layout.interleave} needs a pipeline of at least 2 stages"
    if layout.interleave > 1 and count % layout.pipeline:
        return (
            f"interleaving needs the {count} micro-batches of a step "
            f"to be a multiple of pipeline {layout.pipeline}"
        )
    if 2 * count * parts > MOST_PASSES:
        return f"a step has {2 * count * parts:,} passes, and the limit is {MOST_PASSES:,}"
    return None


def _model_fault(job: Job, layout: Layout) -> str | None:
    model, parts = job.model, layout.pipeline * layout.interleave
    if isinstance(model, Opaque):
        if layout.tensor * parts * layout.expert > 1 or layout.recompute != "none":
            return "a model given only by its parameters can be neither split nor recomputed"
        return None
    shared = {
        "attention heads": model.heads,
        "key-value heads": model.key_heads,
        "feed-forward units": model.mlp_width,
        "units of an expert": model.expert_width,
        "tokens of a sequence": model.sequence if layout.sequence else 0,
    }
    for what, count in shared.items():
        if count % layout.tensor:
            return f"tensor {layout.tensor} does not divide the {count:,} {what}"
    stages = f"pipeline {layout.pipeline}"
    stages += f" × interleave {layout.interleave}" * (layout.interleave > 1)
    if parts > model.layers:
        return f"{stages} is more than the {model.layers} layers"
    if model.layers % parts and not job.parallel.uneven:
        return f"{stages} does not divide the {model.layers} layers (parallel.uneven allows that)"
    if model.experts % layout.expert:
        held = f"the {model.experts} experts" if model.experts > 1 else "a model without experts"
        return f"expert {layout.expert} does not divide {held}"
    if layout.data % layout.expert:
        return f"expert {layout.expert} does not divide data {layout.data}"
    return None


@lru_cache(maxsize=1024)
def stages(model: Transformer | Opaque, pipeline: int, interleave: int) -> list[tuple[Chunk, ...]]:
    """Each stage's chunks. Chunk k of the model lies on stage k modulo `pipeline`.

    Where layers do not divide evenly, the ends get fewer: they have the head and the embedding.
    """
    layers, parts = depth(model), pipeline * interleave
    dense = layers - (model.sparse_layers if isinstance(model, Transformer) else 0)
    each, spare = divmod(layers, parts)
    first_longer = (parts - spare) // 2
    chunks: list[Chunk] = []
    for index in range(parts):
        count = each + (first_longer <= index < first_longer + spare)
        plain = min(count, dense)
        dense -= plain
        chunks.append((int(index == 0), plain, count - plain, int(index == parts - 1)))
    return [tuple(chunks[stage::pipeline]) for stage in range(pipeline)]


def groups(layout: Layout, kind: str) -> NDArray[np.int64]:
    """One row of ranks for each group of a kind.

    As in Megatron, tensor groups are the most closely placed, then expert, data and pipeline.
    """
    shape = (layout.pipeline, layout.data // layout.expert, layout.expert, layout.tensor)
    axes = {"pipeline": [0], "data": [1, 2], "replica": [1], "expert": [2], "tensor": [3]}[kind]
    ranks = np.arange(layout.ranks).reshape(shape)
    members = int(np.prod([shape[axis] for axis in axes]))
    return np.moveaxis(ranks, axes, range(-len(axes), 0)).reshape(-1, members)
