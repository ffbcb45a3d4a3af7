"""Settles a job's device count and layout, or says why it cannot and what would work."""

from msgspec import structs
from msgspec.structs import replace

from rungauge.errors import RungaugeError
from rungauge.prediction.cluster import MOST_DEVICES, Cluster
from rungauge.prediction.placement import check_room
from rungauge.prediction.planning import search
from rungauge.prediction.planning.costs import Rates
from rungauge.prediction.planning.job import Job, Opaque
from rungauge.prediction.planning.layouts import fault
from rungauge.prediction.planning.memory import memory
from rungauge.run.planned import Layout
from rungauge.units import counted, format_size

_TRIED_COUNTS = 12


def is_open(job: Job) -> bool:
    """Whether the job leaves its layout to the planner."""
    given = job.parallel
    return not (given.data or given.tensor or given.pipeline or isinstance(job.model, Opaque))


def sized(
    job: Job, ranks: int | None, cluster: Cluster, searching: bool
) -> tuple[Job, int, list[str]]:
    """A count that is asked for sets the data degree. Otherwise a stated degree sets the count."""
    given = job.parallel
    stated = (given.data or 0) * (given.tensor or 1) * (given.pipeline or 1)
    if ranks is not None:
        if cluster.nodes:
            check_room(ranks, cluster)
        if searching or stated in (0, ranks):
            return job, ranks, []
        note = "The data degree follows --ranks, and the global batch stays the same."
        return (
            replace(job, parallel=replace(given, data=None, tensor=given.tensor or 1)),
            ranks,
            [note],
        )
    if not cluster.nodes:
        if not 0 < stated <= MOST_DEVICES:
            raise RungaugeError(f"{cluster.name} has no size of its own. Give one with --ranks.")
        return job, stated, []
    if searching or not 0 < stated < cluster.devices:
        return job, cluster.devices, []
    note = f"The layout uses {stated:,} of the cluster's {cluster.devices:,} devices."
    return job, stated, [note]


def stated(job: Job, ranks: int, rates: Rates, cluster: Cluster) -> Layout:
    """The job's own layout, with the plainest choice for whatever it leaves out."""
    given, training = job.parallel, job.training
    tensor, pipeline = given.tensor or 1, given.pipeline or 1
    layout = Layout(
        data=given.data or max(1, ranks // (tensor * pipeline)),
        tensor=tensor,
        pipeline=pipeline,
        micro_batch=training.micro_batch or 1,
        interleave=given.interleave or 1,
        expert=given.expert or 1,
        sequence=bool(given.sequence) and tensor > 1,
        sharding=given.sharding or "none",
        recompute=training.recompute or "none",
    )
    if layout.ranks != ranks:
        problem = f"is impossible: it takes {layout.ranks:,} devices, and there are {ranks:,}"
    elif reason := fault(job, layout):
        problem = f"is impossible: {reason}"
    elif not search.fits(job, layout, rates.device):
        problem = f"does not fit in memory: {_needs(job, layout, rates)}"
    else:
        return layout
    raise RungaugeError(
        f"The layout {layout} {problem}. {_remedy(job, layout, ranks, rates, cluster)}"
    )


def fitting(
    job: Job, ranks: int, rates: Rates, cluster: Cluster, searching: bool
) -> tuple[Job, int, list[Layout], list[str]]:
    """The job, how many of its layouts are possible, those that fit, and what had to give.

    What the job leaves unsaid takes its less usual value only if nothing fits otherwise.
    """
    given = job.parallel
    tries = [(given, list[str]())]
    if given.uneven is None:
        tries.append((replace(given, uneven=True), ["Only stages of unequal depth fit."]))
    if given.sharding is None:
        tries.append((replace(given, sharding="full"), ["Only fully sharded layouts fit."]))
    counts = []
    for parallel, notes in tries:
        trial = replace(job, parallel=parallel)
        possible, found = search.candidates(
            search.freed(trial) if searching else trial, ranks, rates
        )
        if found:
            return trial, possible, found, notes
        counts.append(possible)
    raise _nothing_fits(search.freed(job) if searching else job, ranks, counts[0], rates, cluster)


def _nothing_fits(
    job: Job, ranks: int, possible: int, rates: Rates, cluster: Cluster
) -> RungaugeError:
    given, devices = job.parallel, counted(ranks, "device")
    wanted = Layout(
        data=ranks,
        micro_batch=job.training.micro_batch or 1,
        sharding=given.sharding or "none",
        recompute=job.training.recompute or "none",
    )
    if possible:
        capacity = format_size(rates.device.memory_bytes or 0)
        problem = f"None of this job's {possible:,} layouts on {devices} fits in {capacity}"
    else:
        problem = (
            f"No layout divides the model and the global batch of {job.training.global_batch:,} "
            f"over {devices}"
        )
    return RungaugeError(f"{problem}. {_remedy(job, wanted, ranks, rates, cluster)}")


def _needs(job: Job, layout: Layout, rates: Rates) -> str:
    held = structs.asdict(memory(job, layout, rates.device))
    total = format_size(held.pop("total_bytes"))
    parts = ", ".join(
        f"{name.removesuffix('_bytes')} {format_size(size)}" for name, size in held.items() if size
    )
    return f"a device needs {total} ({parts}) and has {format_size(rates.device.memory_bytes or 0)}"


def _remedy(job: Job, wanted: Layout, ranks: int, rates: Rates, cluster: Cluster) -> str:
    """On the same devices if any layout works there, or else on the closest count that does."""
    others = [1 << power for power in range(MOST_DEVICES.bit_length())]
    others.sort(key=lambda count: (max(count / ranks, ranks / count), count))
    for count in list(dict.fromkeys([ranks, *others]))[:_TRIED_COUNTS]:
        if not (layout := search.nearest(job, wanted, count, rates)):
            continue
        advice = f"The nearest that works is {layout}"
        nodes = counted(-(-count // cluster.node.accelerators), "node")
        return f"{advice}." if count == ranks else f"{advice}, with --ranks {count} on {nodes}."
    return "Nothing near it works either: shorten the sequence, or use devices with more memory."
