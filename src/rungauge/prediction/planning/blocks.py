"""A model as one device sees it: an embedding, layers and a head, operation by operation."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from rungauge.prediction.planning.accelerators import ACCELERATORS, Accelerator
from rungauge.prediction.planning.job import Opaque, Training, Transformer
from rungauge.prediction.planning.kernels import Kernels, Operation, Work
from rungauge.run.planned import Layout

_BUCKET_BYTES = 25 * 2**20  # DistributedDataParallel's default.
# The bytes that the loss moves for each logit, and its kernels, forward and then backward.
# Megatron's works through an fp32 copy in several passes; a fused one reads the logits once.
_LOSS = {"megatron": ((22, 20), (6, 10)), "pytorch": ((2, 2), (4, 2))}
_LOGIT_BYTES = 6


class Block(NamedTuple):
    whole: Operation
    again: Work = Work()  # Recomputed before the backward pass.
    kept_bytes: float = 0  # Held from the forward pass until then.


class Blocks(NamedTuple):
    embedding: Block
    dense: Block
    sparse: Block
    head: Block


class _Builder:
    def __init__(
        self, model: Transformer, training: Training, layout: Layout, device: Accelerator
    ) -> None:
        self.model, self.training, self.layout = model, training, layout
        self.kernels = Kernels(device, training)
        self.tokens = layout.micro_batch * model.sequence
        # Outside the split products every rank of a tensor group repeats the same work, unless
        # the sequence is split as well.
        self.own_tokens = self.tokens / (layout.tensor if layout.sequence else 1)
        self.residual = self.own_tokens * model.hidden
        self.vocabulary = max(1, model.vocabulary // layout.tensor)
        if model.padded_vocabulary:
            self.vocabulary = 8 * math.ceil(model.vocabulary / layout.tensor / 8)
        self.mask = 1 / training.value_bytes  # A dropout mask takes a byte for each value.

    def tensor_sum(self, forward: float, backward: float) -> Operation:
        if self.layout.tensor == 1:
            return Operation()
        return Operation(Work(tensor_sums=forward), Work(tensor_sums=backward))

    def norm(self) -> Operation:
        """It saves its input for itself, and its output for the product that follows."""
        values = self.residual
        norm = self.kernels.pointwise(2 * values, 5 * values, saved=2 * values)
        return replace(norm, parameters=self.model.hidden)

    def branch(self, body: Operation, copies: int = 1) -> Operation:
        """A norm, a body whose partial results the tensor group sums, and the residual sum."""
        values, mask = self.residual, self.mask * self.residual
        join = self.kernels.pointwise(3 * values, 3 * values)
        if self.model.dropout:
            join += self.kernels.pointwise(mask, 2 * values + mask, saved=mask)
        return self.norm() + body + self.tensor_sum(copies, copies) + join

    def projections(self) -> Operation:
        model, linear, tokens = self.model, self.kernels.linear, self.tokens
        heads, key_heads = model.heads / self.layout.tensor, model.key_heads / self.layout.tensor
        queries, outputs = heads * model.key_width, heads * model.value_width
        keys = key_heads * (model.key_width + model.value_width)
        if model.kv_rank:
            latent = model.query_rank + model.kv_rank + model.rotary_size
            inward = (
                linear(self.own_tokens, model.hidden, latent)
                + linear(tokens, model.query_rank or model.hidden, queries)
                + linear(tokens, model.kv_rank, keys - key_heads * model.rotary_size)
            )
        else:
            inward = linear(tokens, model.hidden, queries + keys)
        if model.rotary:
            turned = 2 * tokens * (heads + key_heads) * (model.rotary_size or model.key_width)
            inward += self.kernels.pointwise(turned, turned)
        # Heads are merged again on the way out, and their gradients on the way back.
        merging = self.kernels.pointwise(
            2 * tokens * outputs, 2 * tokens * (queries + keys), tokens * (queries + keys + outputs)
        )
        return inward + merging + linear(tokens, outputs, model.hidden)

    def attention(self) -> Operation:
        """From queries, keys and values to the heads' outputs."""
        model, kernels = self.model, self.kernels
        length, peak = model.sequence, kernels.attention_peak
        count = self.layout.micro_batch * model.heads / self.layout.tensor
        if self.training.attention == "flash":
            flops = 2 * count * length**2 * (model.key_width + model.value_width)
            reach = min(model.window or length, length) / length
            busy_s = flops * (reach - reach**2 / 2 if model.causal else reach) / peak
            # The backward pass works out the scores again, so it has five products for two.
            forward = Work(attention_s=busy_s, launches=1, flops=flops)
            return Operation(forward, Work(attention_s=2.5 * busy_s, launches=3, flops=2 * flops))
        scores = count * length**2
        scoring = kernels.product(length, model.key_width, length, count, peak)
        mixing = kernels.product(length, length, model.value_width, count, peak)
        core = Operation(scoring + mixing, scoring + mixing + scoring + mixing)
        # Softmax reads and writes the scores, and reads its output too on the way back.
        dropped, launches = model.dropout * (2 + self.mask), 1 + model.dropout
        forward, backward = (
            Work(scores_s=(moved + dropped) * scores * kernels.value_s, launches=launches)
            for moved in (2, 3)
        )
        saved = scores * (1 + model.dropout * (1 + self.mask))
        return core + Operation(forward, backward, saved * kernels.value_bytes)

    def mlp(self, tokens: float, width: int, experts: int = 0) -> Operation:
        inner, inputs = width / self.layout.tensor, 1 + self.model.gated
        values = tokens * inner * (experts or 1)
        moved = (inputs + 1) * values
        return (
            self.kernels.linear(tokens, self.model.hidden, inputs * inner, experts)
            + self.kernels.pointwise(moved, moved + inputs * values, saved=moved)
            + self.kernels.linear(tokens, inner, self.model.hidden, experts)
        )

    def mixture(self) -> Operation:
        """The router is taken to spread tokens evenly over the experts."""
        model, chosen = self.model, self.model.experts_per_token
        local = model.experts // self.layout.expert
        moved = 2 * chosen * self.residual
        sorting = self.kernels.pointwise(moved, moved, saved=chosen * self.residual)
        body = self.kernels.linear(self.own_tokens, model.hidden, model.experts) + sorting + sorting
        body += self.mlp(self.tokens * chosen / local, model.expert_width, local)
        if model.shared_feed_forward:
            body += self.mlp(self.tokens, model.shared_feed_forward)
        if self.layout.expert > 1:
            body += Operation(Work(exchanges=2), Work(exchanges=2))
        return self.branch(body, chosen + bool(model.shared_feed_forward))

    def layer(self, second_half: Operation) -> Block:
        core = self.attention()
        whole = self.branch(self.projections() + core) + second_half
        if self.layout.recompute == "full":
            return Block(whole, whole.forward, self.residual * self.training.value_bytes)
        if self.layout.recompute == "selective" and self.training.attention == "standard":
            return Block(whole, core.forward, whole.saved_bytes - core.saved_bytes)
        return Block(whole, Work(), whole.saved_bytes)

    def embedding(self) -> Block:
        model, values = self.model, self.tokens * self.model.hidden
        table = (self.vocabulary + (0 if model.rotary else model.sequence)) * model.hidden
        stream = self.kernels.stream
        lookup = Operation(stream(5 * values, 6), stream(3 * values + 5 * table, 6), 0, table)
        return Block(lookup + self.tensor_sum(1, 0))

    def head(self) -> Block:
        logits = self.tokens * self.vocabulary / self.training.value_bytes
        forward, backward = (
            self.kernels.stream(moved * logits, launches)
            for moved, launches in _LOSS[self.training.stack]
        )
        loss = Operation(forward, backward, _LOGIT_BYTES * self.tokens * self.vocabulary)
        output = self.kernels.linear(self.tokens, self.model.hidden, self.vocabulary)
        if self.model.tied_embeddings and self.layout.pipeline == 1:
            output = replace(output, parameters=0)
        whole = self.norm() + output + self.tensor_sum(0, 1) + loss
        return Block(whole, Work(), whole.saved_bytes)


def depth(model: Transformer | Opaque) -> int:
    """An opaque model counts as one layer for each bucket of gradients."""
    if isinstance(model, Opaque):
        return min(math.ceil(4 * model.parameters / _BUCKET_BYTES), 4096)
    return model.layers


def blocks(
    model: Transformer | Opaque, training: Training, layout: Layout, device: Accelerator
) -> Blocks:
    # Leave out what cannot change a block, so that a search builds few of them.
    essence = Layout(
        tensor=layout.tensor,
        pipeline=min(layout.pipeline, 2),
        micro_batch=layout.micro_batch,
        expert=layout.expert,
        sequence=layout.sequence,
        recompute=layout.recompute,
    )
    return _blocks(model, training, essence, device)


@lru_cache(maxsize=4096)
def _blocks(
    model: Transformer | Opaque, training: Training, layout: Layout, device: Accelerator
) -> Blocks:
    nothing = Block(Operation())
    if isinstance(model, Opaque):
        # Only the ratio of the two passes matters: the measured speed sets their scale.
        forward, backward = (Work(matmul_s=share * layout.micro_batch) for share in (1, 2))
        layer = Operation(forward, backward, parameters=model.parameters / depth(model))
        return Blocks(nothing, Block(layer), nothing, nothing)
    build = _Builder(model, training, layout, device)
    return Blocks(
        build.embedding(),
        build.layer(build.branch(build.mlp(build.tokens, model.mlp_width))),
        build.layer(build.mixture()) if model.sparse_layers else nothing,
        build.head(),
    )


class Size(NamedTuple):
    parameters: int
    active_parameters: int  # Those that one token meets.
    flops: float | None  # For one sample, forward and backward, with attention unmasked.


@lru_cache(maxsize=64)
def size(model: Transformer | Opaque) -> Size:
    """Biases are not counted."""
    if isinstance(model, Opaque):
        return Size(round(model.parameters), round(model.parameters), None)
    parts = blocks(model, Training(1), Layout(), ACCELERATORS["a100-80gb"])
    counts = (1, model.layers - model.sparse_layers, model.sparse_layers, 1)
    counted = [(part.whole, count) for part, count in zip(parts, counts, strict=True)]
    shared = sum(part.parameters * count for part, count in counted)
    routed = sum(part.expert_parameters * count for part, count in counted)
    return Size(
        round(shared + routed),
        round(shared + routed * model.experts_per_token / model.experts),
        sum((part.forward.flops + part.backward.flops) * count for part, count in counted),
    )
