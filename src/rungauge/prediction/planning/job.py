"""A training job, in the shape of its file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rungauge.run.planned import Recompute, Sharding

Layers = Annotated[int, Meta(ge=1, le=4096)]
Count = Annotated[int, Meta(ge=1, le=2**27)]
Extra = Annotated[int, Meta(ge=0, le=2**27)]
Positive = Annotated[float, Meta(gt=0, le=1e18)]
Share = Annotated[float, Meta(ge=0.001, le=1)]
Precision = Literal["fp32", "tf32", "fp16", "bf16", "fp8"]
Stack = Literal["megatron", "pytorch"]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Transformer(Table, frozen=True, cache_hash=True):
    """The defaults are GPT-3's. A width of 0 stands for its usual value."""

    layers: Layers
    hidden: Count
    heads: Count
    sequence: Count
    vocabulary: Count = 51200
    kv_heads: Extra = 0
    head_size: Extra = 0
    feed_forward: Extra = 0
    gated: bool = False
    rotary: bool = False
    causal: bool = True
    window: Extra = 0
    dropout: bool = True
    tied_embeddings: bool = True
    padded_vocabulary: bool = True
    experts: Count = 1
    experts_per_token: Count = 1
    expert_feed_forward: Extra = 0
    shared_feed_forward: Extra = 0
    dense_layers: Extra = 0
    # Latent attention, as in DeepSeek-V2.
    kv_rank: Extra = 0
    query_rank: Extra = 0
    rotary_size: Extra = 0
    value_size: Extra = 0

    @property
    def key_heads(self) -> int:
        return self.kv_heads or self.heads

    @property
    def key_width(self) -> int:
        return self.head_size or self.hidden // self.heads

    @property
    def value_width(self) -> int:
        return self.value_size or self.key_width

    @property
    def mlp_width(self) -> int:
        return self.feed_forward or 4 * self.hidden

    @property
    def expert_width(self) -> int:
        return self.expert_feed_forward or self.mlp_width

    @property
    def sparse_layers(self) -> int:
        return self.layers - self.dense_layers if self.experts > 1 else 0


class Opaque(Table, frozen=True):
    """Any network, known only by its size and its measured speed on one device."""

    parameters: Positive


class Training(Table, frozen=True, cache_hash=True):
    global_batch: Count
    micro_batch: Count | None = None
    precision: Precision = "bf16"
    gradients: Literal["fp32", "fp16", "bf16"] | None = None
    recompute: Recompute | None = None
    attention: Literal["standard", "flash"] = "flash"
    stack: Stack = "megatron"  # In a file, see `job_files.stack`.
    tokens: float | str | None = None
    price: Positive | None = None

    @property
    def value_bytes(self) -> int:
        """Of an activation or a working weight. Under fp8 only the products' inputs are smaller."""
        return 4 if self.precision in ("fp32", "tf32") else 2

    @property
    def gradient_bytes(self) -> int:
        """On the wire. Sums in bf16 lose too much, so frameworks reduce those in fp32."""
        return 2 if (self.gradients or self.precision) == "fp16" or self.gradients == "bf16" else 4


class Parallel(Table, frozen=True):
    """What is None is left to the planner."""

    data: Count | None = None
    tensor: Count | None = None
    pipeline: Count | None = None
    interleave: Count | None = None
    expert: Count | None = None
    sequence: bool | None = None
    sharding: Sharding | None = None
    overlap: bool | None = None
    uneven: bool | None = None


class Compute(Table, frozen=True):
    """The user's own measurements and constants."""

    samples_per_second: Positive | None = None
    measured_layers: Layers | None = None
    measured_batch: Count | None = None
    workload: str | None = None
    matmul: Share | None = None
    attention: Share | None = None
    memory: Share | None = None


class Job(Struct, frozen=True):
    model: Transformer | Opaque
    training: Training
    parallel: Parallel = Parallel()
    compute: Compute = Compute()

    @property
    def overlap(self) -> bool:
        """Whether gradients are reduced during the backward pass, as PyTorch does unasked."""
        chosen = self.parallel.overlap
        return self.training.stack == "pytorch" if chosen is None else chosen
