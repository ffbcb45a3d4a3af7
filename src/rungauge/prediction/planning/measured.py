"""Compute rates: an accelerator's fitted ones, or those that the user measured."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rungauge import units
from rungauge.errors import RungaugeError
from rungauge.prediction.cluster import Cluster
from rungauge.prediction.planning.accelerators import ACCELERATORS, Accelerator, accelerator
from rungauge.prediction.planning.constants import Constants, constants
from rungauge.prediction.planning.costs import Costs, Rates
from rungauge.prediction.planning.job import Job, Opaque, Transformer
from rungauge.prediction.planning.transfers import Traffic
from rungauge.run import predictions
from rungauge.run.benchmark import BENCH
from rungauge.run.planned import Layout

if TYPE_CHECKING:
    from rungauge.analysis.benchmarks.results import Result
    from rungauge.analysis.summary import Summary


def rates(job: Job, cluster: Cluster, run: Path | None = None) -> tuple[Rates, list[str]]:
    """The rates, and where they came from."""
    summary, compute = run and _summary(run), job.compute
    speed, batch = compute.samples_per_second, compute.measured_batch or job.training.micro_batch
    if summary and speed:
        raise RungaugeError("Give either --compute-from or compute.samples_per_second, not both.")
    if summary and summary.source == BENCH and not compute.workload:
        found, note = _from_ceilings(job, cluster, summary)
        return _overridden(job, found), [note]
    if summary and summary.source == BENCH:
        result = _best(summary, "train", str(compute.workload), job.training.precision)
        speed, batch = result.samples_per_s, result.batch_used or result.batch
    elif summary and batch:
        speed = batch / _compute_s(summary)
    found = _overridden(job, _from_datasheet(job, cluster, measured=bool(speed or summary)))
    if not (speed or summary):
        if isinstance(job.model, Opaque):
            raise RungaugeError(
                "A model given only by its parameters needs its speed on one device. "
                "Set compute.samples_per_second, or give --compute-from a run."
            )
        return found, []
    if not (speed and batch):
        raise RungaugeError(
            "The measurement's batch is unknown. Set compute.measured_batch to the samples that "
            "one device took in a step."
        )
    note = f"Compute is scaled to the measured {speed:.4g} samples a second at batch {batch}."
    return scaled(job, found, speed, batch), [note]


def scaled(job: Job, rates: Rates, samples_per_s: float, batch: int) -> Rates:
    """Rates that give back the speed of the model, perhaps cut to fewer layers, on one device."""
    model = job.model
    if isinstance(model, Transformer) and (layers := job.compute.measured_layers):
        model = replace(model, layers=layers, dense_layers=min(model.dense_layers, layers))
    layout = Layout(micro_batch=batch, recompute=job.training.recompute or "none")
    traffic = Traffic(replace(job, model=model), layout, rates.device)
    modelled_s = float(Costs(traffic, rates, {}).table().sum())
    return rates._replace(scale=batch / samples_per_s / modelled_s)


def _summary(run: Path) -> "Summary":
    from rungauge.analysis import stored
    from rungauge.run.reader import Run

    opened = Run(run)
    if opened.manifest.source == predictions.SOURCE:
        raise RungaugeError(f"{run} is a prediction. Give --compute-from a bench or profile run.")
    return stored.summary(opened)


def _named(cluster: Cluster) -> Accelerator | None:
    return accelerator(cluster.node.accelerator) if cluster.node.accelerator else None


def _rates(device: Accelerator, chosen: Constants, cluster: Cluster) -> Rates:
    if cluster.node.memory:
        device = replace(device, memory_bytes=round(cluster.node.memory))
    return Rates(device, chosen, node_devices=cluster.node.accelerators)


def _from_datasheet(job: Job, cluster: Cluster, measured: bool) -> Rates:
    if device := _named(cluster):
        return _rates(device, constants(job.training.stack, device.family), cluster)
    if not measured:
        raise RungaugeError(
            f"{cluster.name} names no accelerator. Set node.accelerator to one of "
            f"{', '.join(ACCELERATORS)}, or give --compute-from a bench or profile run."
        )
    # A measured speed sets the scale, so any device will do for the proportions.
    device = replace(ACCELERATORS["h100-80gb"], name="", family="", memory_bytes=None)
    return _rates(device, Constants(), cluster)


def _overridden(job: Job, rates: Rates) -> Rates:
    own = {name: getattr(job.compute, name) for name in ("matmul", "attention", "memory")}
    chosen = replace(rates.constants, **{name: share for name, share in own.items() if share})
    return rates._replace(constants=chosen)


def _best(summary: "Summary", mode: str, workload: str, precision: str | None = None) -> "Result":
    """The fastest case on one device. Sweeps hold the CPU, or other batches, beside it."""
    found = [
        result
        for result in summary.results
        if (result.mode, result.workload, result.status) == (mode, workload, "ok")
        and (result.devices, result.tenants) == (1, 1)
        and precision in (None, result.precision)
    ]
    if not found:
        command = "ceilings" if mode == "ceiling" else workload
        raise RungaugeError(
            f"{summary.run} has no {f'{precision} ' if precision else ''}{workload} result on one "
            f"device. Measure it with `rungauge bench {command}`, or change training.precision."
        )
    return max(found, key=lambda r: r.samples_per_s or r.flops_per_s or r.bytes_per_s or 0)


def _from_ceilings(job: Job, cluster: Cluster, summary: "Summary") -> tuple[Rates, str]:
    if isinstance(job.model, Opaque):
        raise RungaugeError(f"Set compute.workload to the model in {summary.run} that is meant.")
    precision = job.training.precision
    flops = _best(summary, "ceiling", "matmul", precision).flops_per_s
    bandwidth = _best(summary, "ceiling", "memory").bytes_per_s
    assert flops
    assert bandwidth
    if device := _named(cluster):
        chosen = constants(job.training.stack, device.family)
    else:
        seen = [a for s in summary.settings for e in s.environments for a in e.accelerators]
        peaks = ((precision, flops), ("bf16", flops))
        device = Accelerator("", "", seen[0].memory_bytes if seen else None, bandwidth, 0, peaks)
        chosen = Constants()
    matmul, memory = flops / device.peak(precision), bandwidth / device.bytes_per_s
    # Kernels that were not measured keep their ratio to those that were.
    chosen = replace(
        chosen,
        matmul=matmul,
        attention=chosen.attention * matmul / chosen.matmul,
        memory=memory,
        scores=chosen.scores * memory / chosen.memory,
    )
    note = (
        f"Products reach {flops / 1e12:.3g} TFLOP/s and memory {units.format_size(bandwidth)}/s, "
        f"as in {Path(summary.run).name}."
    )
    return _rates(device, chosen, cluster), note


def _compute_s(summary: "Summary") -> float:
    """A rank's step, less what it waited for other ranks and for data."""
    steps = [
        rank.step_s
        - ((own.communication_s or 0) + (own.data_s or 0) if (own := rank.phases) else 0)
        for rank in summary.ranks
        if rank.step_s
    ]
    if not steps or max(steps) <= 0:
        raise RungaugeError(
            f"{summary.run} has no timed training steps. Give --compute-from a profile of a "
            "training job, or a bench run."
        )
    return sum(steps) / len(steps)
