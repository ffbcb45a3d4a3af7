"""Which measurements a prediction resembles, and how it differs from them."""

from rungauge.prediction.cluster import Cluster
from rungauge.prediction.planning.accelerators import Accelerator
from rungauge.prediction.planning.blocks import size
from rungauge.prediction.planning.constants import Check, fitted
from rungauge.prediction.planning.job import Job, Opaque
from rungauge.run.planned import Accuracy, Layout

_MARGIN = 1.1
# Tables that differ in these are of another kind of job. The rest are details.
_KINDS = ("a measured speed", "several nodes", "one node", "full sharding")


def extent(job: Job, layout: Layout) -> dict[str, float]:
    figures = {
        "parameters": size(job.model).parameters,
        "devices": layout.ranks,
        "tensor": layout.tensor,
        "pipeline": layout.pipeline,
        "micro-batch": layout.micro_batch,
    }
    return {
        **figures,
        **({} if isinstance(job.model, Opaque) else {"sequence": job.model.sequence}),
    }


def features(job: Job, layout: Layout, cluster: Cluster, device: Accelerator) -> set[str]:
    model, training, several = job.model, job.training, layout.ranks > cluster.node.accelerators
    topology = cluster.network.topology
    blocking = cluster.network.oversubscription > 1
    found = {
        device.name or "an unnamed accelerator": True,
        f"the {training.stack} stack": True,
        "16-bit arithmetic" if training.precision in ("fp16", "bf16") else training.precision: True,
        "several nodes" if several else "one node": True,
        f"a {topology} network": several and topology not in ("fat-tree", "switch"),
        "an oversubscribed network": several and blocking,
        "interleaving": layout.interleave > 1,
        "sequence parallelism": layout.sequence,
        "expert parallelism": layout.expert > 1,
        f"{layout.sharding} sharding": layout.sharding != "none",
        "overlapped gradient reduction": job.overlap and layout.data > 1,
        "a measured speed": isinstance(model, Opaque),
    }
    if not isinstance(model, Opaque):
        found |= {
            f"{training.attention} attention": True,
            f"{layout.recompute.replace('none', 'no')} recomputation": True,
            "grouped-query attention": model.key_heads < model.heads,
            "latent attention": model.kv_rank > 0,
            "windowed attention": 0 < model.window < model.sequence,
            "a gated MLP": model.gated,
            "experts": model.experts > 1,
        }
    return {feature for feature, present in found.items() if present}


def _beyond(check: Check, figures: dict[str, float]) -> list[str]:
    return [
        f"{name} {_short(value)} (measured: {_between(low, high)})"
        for name, value in figures.items()
        for low, high in [check.ranges.get(name, (value, value))]
        if not low / _MARGIN <= value <= high * _MARGIN
    ]


def _between(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(map(_short, (low, high))))


def _short(value: float) -> str:
    if value < 1e6:
        return f"{value:,.0f}"
    return f"{value / 1e9:,.4g}B" if value >= 1e9 else f"{value / 1e6:.3g}M"


def accuracy(job: Job, layout: Layout, cluster: Cluster, device: Accelerator) -> Accuracy:
    """From the table that is most like the job; of two alike, the one with the larger error."""
    own, figures = features(job, layout, cluster, device), extent(job, layout)

    def outside(check: Check) -> list[str]:
        return sorted(own.difference(check.features)) + _beyond(check, figures)

    def unlikeness(check: Check) -> tuple[bool, bool, int, float]:
        missing = outside(check)
        weight = len(missing) + 2 * sum(kind in missing for kind in _KINDS)
        opaque = isinstance(job.model, Opaque) != (_KINDS[0] in check.features)
        return opaque, check.stack != job.training.stack, weight, -check.mean_error

    check = min(fitted().checks, key=unlikeness)
    return Accuracy(check.kind, check.mean_error, check.worst_error, check.rows, outside(check))
