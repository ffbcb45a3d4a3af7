"""What a run stores of a planned training job."""

from typing import Literal

from msgspec import Struct

Sharding = Literal["none", "optimizer", "gradients", "full"]
Recompute = Literal["none", "selective", "full"]


class Layout(Struct, frozen=True):
    """How a job is spread over devices. Expert groups are carved out of the data groups."""

    data: int = 1
    tensor: int = 1
    pipeline: int = 1
    micro_batch: int = 1
    interleave: int = 1
    expert: int = 1
    sequence: bool = False
    sharding: Sharding = "none"
    recompute: Recompute = "none"

    @property
    def ranks(self) -> int:
        return self.data * self.tensor * self.pipeline

    def __str__(self) -> str:
        words = [f"data {self.data} × tensor {self.tensor} × pipeline {self.pipeline}"]
        words += [f"interleave {self.interleave}"] * (self.interleave > 1)
        words += [f"expert {self.expert}"] * (self.expert > 1)
        words += ["sequence parallel"] * self.sequence
        words += [f"micro-batch {self.micro_batch}"]
        words += [f"{self.sharding} sharding"] * (self.sharding != "none")
        words += [f"{self.recompute} recomputation"] * (self.recompute != "none")
        return ", ".join(words)


class Memory(Struct, frozen=True):
    """Bytes on the fullest device. Activations are unknown for a model given only by its size."""

    weights_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int | None
    runtime_bytes: int
    total_bytes: int


class Breakdown(Struct, frozen=True):
    """One step of the busiest pipeline stage. The parts sum to the step."""

    compute_s: float
    recompute_s: float
    launch_s: float
    tensor_s: float
    expert_s: float
    pipeline_s: float
    data_s: float
    optimizer_s: float
    straggler_s: float
    bubble_s: float


LIMITS = {
    "compute_s": "compute",
    "recompute_s": "recomputation",
    "launch_s": "kernel launches",
    "tensor_s": "tensor communication",
    "expert_s": "expert communication",
    "pipeline_s": "pipeline communication",
    "data_s": "data communication",
    "optimizer_s": "optimizer",
    "straggler_s": "slowest node",
    "bubble_s": "pipeline bubble",
}


class Accuracy(Struct, frozen=True):
    """The error measured on jobs of this kind, and how this job differs from all of those."""

    kind: str
    mean_error: float
    worst_error: float
    rows: int
    outside: list[str]


class Ranked(Struct, frozen=True):
    layout: Layout
    step_s: float
    memory_bytes: int
    utilisation: float | None
    limit: str
    limit_s: float


class Search(Struct, frozen=True):
    """`possible` layouts divide the job evenly, `fitting` fit in memory, and the best are timed."""

    possible: int
    fitting: int
    layouts: list[Ranked]


class Plan(Struct, frozen=True):
    accelerator: str | None
    stack: str
    parameters: int
    active_parameters: int
    global_batch: int
    layout: Layout
    samples_per_s: float
    tokens_per_s: float | None
    utilisation: float | None
    hardware_utilisation: float | None
    memory: Memory
    capacity_bytes: int | None
    breakdown: Breakdown
    limit: str
    accuracy: Accuracy
    tokens: float | None
    days: float | None
    accelerator_hours: float | None
    cost: float | None
    search: Search | None
