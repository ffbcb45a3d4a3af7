"""From a job's file to its prediction."""

from pathlib import Path

from msgspec.structs import replace

from rungauge.errors import RungaugeError
from rungauge.prediction import results
from rungauge.prediction.cluster import Cluster
from rungauge.prediction.networks.optical import reconfiguration_s
from rungauge.prediction.planning import choosing, job_files, measured, search, step
from rungauge.prediction.planning.accuracy import accuracy
from rungauge.prediction.planning.blocks import size
from rungauge.prediction.planning.costs import Costs, Rates
from rungauge.prediction.planning.job import Job, Opaque
from rungauge.prediction.planning.memory import memory
from rungauge.prediction.planning.network import Network
from rungauge.prediction.planning.options import PlanOptions
from rungauge.prediction.planning.transfers import Traffic
from rungauge.prediction.simulation import Setting
from rungauge.run.planned import Layout, Plan, Ranked, Search
from rungauge.run.predictions import Prediction, Span


def plan(
    path: Path,
    cluster: Cluster,
    ranks: int | None,
    setting: Setting,
    options: PlanOptions,
    speed: float = 1,
    straggler: float = 1,
) -> tuple[Prediction, list[Span], list[str]]:
    """The prediction, its timeline and its assumptions."""
    job, notes = job_files.read(path, options.settings, ranks or cluster.devices or 1)
    job = _with_budget(job, options, cluster)
    run = None if options.compute_from is None else Path(options.compute_from)
    rates, sources = measured.rates(job, cluster, run)
    rates = rates._replace(scale=rates.scale / speed, straggler=straggler)
    job, ranks, sizing = choosing.sized(job, ranks, cluster, options.search)
    if not cluster.nodes:
        cluster = replace(cluster, nodes=-(-ranks // cluster.node.accelerators))
    network, found = Network(cluster, setting), None
    if options.search or choosing.is_open(job):
        job, possible, fitting, eased = choosing.fitting(job, ranks, rates, cluster, options.search)
        notes += eased
        best = search.fastest(
            job, fitting, rates, network, search.MOST_RANKED if options.search else 1
        )
        layout = best[0][2]
        notes.append("The layout is the fastest of those that fit in memory.")
        if options.search:
            ranked = [
                Ranked(
                    own,
                    seconds,
                    memory(job, own, rates.device).total_bytes,
                    _utilisation(job, own, rates, seconds),
                    *step.limit(breakdown),
                )
                for seconds, breakdown, own in best
            ]
            found = Search(possible, len(fitting), ranked)
    else:
        layout = choosing.stated(job, ranks, rates, cluster)
    prediction, timeline = _predict(job, layout, rates, network, found)
    assert prediction.plan
    if sources and (share := prediction.plan.utilisation or 0) > speed:
        raise RungaugeError(
            f"At the measured speed, this model would reach {share:.0%} of the peak of "
            f"{rates.device.name}. Give a measurement of this very model, on that accelerator."
        )
    if sources and not isinstance(job.model, Opaque):
        prediction.plan.accuracy.outside.append("compute from your own measurement")
    return prediction, timeline, [*notes, *sizing, *sources, *_assumptions(job, layout, rates)]


def _with_budget(job: Job, options: PlanOptions, cluster: Cluster) -> Job:
    training = job.training
    given = training.tokens if options.tokens is None else options.tokens
    tokens = None if given is None else job_files.amount(given, "The token budget")
    prices = (options.price, training.price, cluster.node.price)
    price = next((price for price in prices if price is not None), None)
    if price is not None and not 0 <= price <= 1e9:
        raise RungaugeError(f"--price {price} is not a price. Give that of one accelerator-hour.")
    if tokens and isinstance(job.model, Opaque):
        raise RungaugeError("A model given only by its parameters has no tokens. Drop the budget.")
    return replace(job, training=replace(training, tokens=tokens, price=price))


def _utilisation(job: Job, layout: Layout, rates: Rates, step_s: float) -> float | None:
    """Model FLOPs utilisation. It needs the model's shape and the device's datasheet."""
    flops = size(job.model).flops
    if flops is None or not rates.device.name:
        return None
    peak = rates.device.peak(job.training.precision) * layout.ranks
    return flops * job.training.global_batch / step_s / peak


def _recomputed_share(job: Job, traffic: Traffic) -> float:
    """Operations that are done again, for each that the model needs."""
    model, parts = job.model, traffic.parts
    if isinstance(model, Opaque):
        return 0
    counts = (1, model.layers - model.sparse_layers, model.sparse_layers, 1)
    counted = list(zip(parts, counts, strict=True))
    needed = sum(n * (part.whole.forward.flops + part.whole.backward.flops) for part, n in counted)
    return sum(n * part.again.flops for part, n in counted) / needed


def _predict(
    job: Job, layout: Layout, rates: Rates, network: Network, found: Search | None
) -> tuple[Prediction, list[Span]]:
    cluster, training, traffic = network.cluster, job.training, Traffic(job, layout, rates.device)
    outcome, seconds = network.rehearse(layout, traffic.step())
    done = step.simulate(Costs(traffic, rates, seconds))
    step_s, spent = done.seconds, done.breakdown
    if outcome.circuits and cluster.network.reconfigure == "step":
        dark_s = reconfiguration_s(cluster) or 0
        step_s, spent = step_s + dark_s, replace(spent, data_s=spent.data_s + dark_s)

    prediction = results.describe(outcome, cluster, "planned", step_s)
    prediction.compute_s = spent.compute_s + spent.recompute_s + spent.launch_s + spent.optimizer_s
    exposed_s = spent.tensor_s + spent.expert_s + spent.pipeline_s + spent.data_s
    prediction.exposed_communication_s = exposed_s
    samples_per_s = training.global_batch / step_s
    tokens_per_s = None if isinstance(job.model, Opaque) else samples_per_s * job.model.sequence
    tokens = None if training.tokens is None else float(training.tokens)
    hours = tokens / tokens_per_s / 3600 if tokens and tokens_per_s else None
    utilisation = _utilisation(job, layout, rates, step_s)
    prediction.plan = Plan(
        accelerator=rates.device.name or None,
        stack=training.stack,
        parameters=size(job.model).parameters,
        active_parameters=size(job.model).active_parameters,
        global_batch=training.global_batch,
        layout=layout,
        samples_per_s=samples_per_s,
        tokens_per_s=tokens_per_s,
        utilisation=utilisation,
        hardware_utilisation=utilisation and utilisation * (1 + _recomputed_share(job, traffic)),
        memory=memory(job, layout, rates.device),
        capacity_bytes=rates.device.memory_bytes,
        breakdown=spent,
        limit=step.limit(spent)[0],
        accuracy=accuracy(job, layout, cluster, rates.device),
        tokens=tokens,
        days=hours and hours / 24,
        accelerator_hours=hours and hours * layout.ranks,
        cost=None
        if hours is None or training.price is None
        else hours * layout.ranks * training.price,
        search=found,
    )
    return prediction, done.timeline(layout)


def _assumptions(job: Job, layout: Layout, rates: Rates) -> list[str]:
    model, training = job.model, job.training
    attention = "" if isinstance(model, Opaque) else f"{training.attention} attention, "
    notes = [
        f"Training uses the {training.stack} stack, {training.precision}, {attention}Adam, and "
        f"gradients of {8 * training.gradient_bytes} bits on the wire."
    ]
    if layout.ranks > 1:
        notes.append(
            "All groups of a kind share the network at once; different kinds take turns on it."
        )
    if isinstance(model, Opaque):
        notes.append("Memory leaves out activations, which the model's size does not tell.")
    elif model.experts > 1:
        notes.append("The router spreads tokens evenly over the experts.")
    if rates.device.memory_bytes is None:
        notes.append("The device's memory is unknown, so any layout fits; node.memory sets it.")
    if training.tokens:
        notes.append("Days and cost leave out checkpoints, evaluation, failures and restarts.")
    return notes
