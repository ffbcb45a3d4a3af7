"""What a layout sends, and between whom."""

from collections import Counter, defaultdict
from typing import NamedTuple

from rungauge.prediction.cluster import SEND
from rungauge.prediction.planning.accelerators import Accelerator
from rungauge.prediction.planning.blocks import blocks
from rungauge.prediction.planning.job import Job, Transformer
from rungauge.prediction.planning.kernels import Work
from rungauge.prediction.planning.layouts import micro_batches, stages
from rungauge.prediction.planning.memory import held_parameters
from rungauge.run.planned import Layout


class Pattern(NamedTuple):
    """One operation that all groups of a kind perform at once. `size` is a whole buffer's bytes."""

    operation: str
    group: str
    size: float


Transfers = list[tuple[Pattern, float]]  # Patterns, one after another, and how often each.


class Traffic:
    """The transfers of one device."""

    def __init__(self, job: Job, layout: Layout, device: Accelerator) -> None:
        parts = blocks(job.model, job.training, layout, device)
        self.job, self.layout, self.parts = job, layout, parts
        # Whether the data group's transfers go block by block, beside the passes.
        self.gathers_early = job.overlap or layout.sharding == "full"
        self.reduces_early = self.gathers_early or layout.sharding == "gradients"
        self.activation_bytes = self.tied_bytes = self.routed_bytes = 0.0
        if isinstance(model := job.model, Transformer):
            values = layout.micro_batch * model.sequence * model.hidden
            self.activation_bytes = values * job.training.value_bytes
            self.routed_bytes = self.activation_bytes * model.experts_per_token
            self.routed_bytes /= layout.tensor if layout.sequence else 1
            if model.tied_embeddings:
                self.tied_bytes = parts.head.whole.parameters * job.training.gradient_bytes

    def tensor(self, work: Work) -> Transfers:
        if not work.tensor_sums:
            return []
        steps = ("all-gather", "reduce-scatter") if self.layout.sequence else ("all-reduce",)
        return [(Pattern(s, "tensor", self.activation_bytes), work.tensor_sums) for s in steps]

    def expert(self, work: Work) -> Transfers:
        if not work.exchanges:
            return []
        return [(Pattern("all-to-all", "expert", self.routed_bytes), work.exchanges)]

    def handover(self, backward: bool) -> Transfers:
        """Each rank of a tensor group sends its slice, and the next stage joins the slices."""
        layout = self.layout
        if layout.pipeline == 1:
            return []
        pairs = "previous" if backward else "next"
        sent = [(Pattern(SEND, pairs, self.activation_bytes / layout.tensor), 1.0)]
        if layout.tensor > 1 and not layout.sequence:
            sent.append((Pattern("all-gather", "tensor", self.activation_bytes), 1))
        return sent

    def tie(self) -> Transfers:
        """The first and last stages each hold a copy of tied embeddings."""
        if self.layout.pipeline == 1 or not self.tied_bytes:
            return []
        return [(Pattern("all-reduce", "ends", self.tied_bytes), 1)]

    def gather(self, shared: float, routed: float) -> Transfers:
        return self._data("all-gather", shared, routed, self.job.training.value_bytes)

    def reduce(self, shared: float, routed: float) -> Transfers:
        operation = "all-reduce" if self.layout.sharding == "none" else "reduce-scatter"
        return self._data(operation, shared, routed, self.job.training.gradient_bytes)

    def _data(self, operation: str, shared: float, routed: float, value_bytes: int) -> Transfers:
        """An expert's weights are shared only by the ranks that hold that expert."""
        layout = self.layout
        sets = (("data", shared, layout.data), ("replica", routed, layout.data // layout.expert))
        return [
            (Pattern(operation, group, parameters * value_bytes), 1)
            for group, parameters, members in sets
            if parameters and members > 1
        ]

    def step(self) -> dict[Pattern, float]:
        """Every pattern of a step, and how often the average stage takes part in it."""
        layout, count = self.layout, micro_batches(self.job, self.layout)
        gathers = {"none": 0, "full": 2 * count}.get(layout.sharding, 1)
        reductions = count if layout.sharding in ("gradients", "full") else 1
        repeated = [(self.handover(False) + self.handover(True), float(count * layout.interleave))]
        repeated.append((self.tie(), 1))
        for chunks, alike in Counter(
            stages(self.job.model, layout.pipeline, layout.interleave)
        ).items():
            share = alike / layout.pipeline
            whole = [(*held_parameters(layout, self.parts, chunks)[:2], share)]
            pieces = []
            for part, layers in zip(self.parts, map(sum, zip(*chunks, strict=True)), strict=True):
                work = part.whole.forward + part.again + part.whole.backward
                repeated.append((self.tensor(work) + self.expert(work), count * layers * share))
                pieces.append((part.whole.parameters, part.whole.expert_parameters, layers * share))
            for shared, routed, times in pieces if self.gathers_early else whole:
                repeated.append((self.gather(shared, routed), gathers * times))
            for shared, routed, times in pieces if self.reduces_early else whole:
                repeated.append((self.reduce(shared, routed), reductions * times))
        total: dict[Pattern, float] = defaultdict(float)
        for transfers, times in repeated:
            for pattern, each in transfers:
                total[pattern] += each * times
        return {pattern: times for pattern, times in total.items() if times}
