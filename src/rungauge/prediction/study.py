"""The optical study: four architectures on two optical networks and an electrical one."""

import itertools

from rungauge import units
from rungauge.errors import RungaugeError
from rungauge.prediction import architectures, assumptions, jobs
from rungauge.prediction.architectures import Exchange
from rungauge.prediction.cluster import Cluster, Network
from rungauge.prediction.cluster_files import check
from rungauge.prediction.request import Request
from rungauge.prediction.simulation import Setting
from rungauge.prediction.training import Job
from rungauge.prediction.workloads import description
from rungauge.progress import Progress
from rungauge.run.predictions import STUDY, Forecast

_NETWORKS = ("fat-tree", "hybrid-optical", "hyper-flex-lion")
_ARCHITECTURES = ("ddp", "ring", "parameter-server", "peer-to-peer")
_SIZES = (25 * 10**6, 100 * 10**6, 400 * 10**6)
_RACKS = (4, 8, 16)
_RACK_NODES = 4
_COMPUTE_S = 0.25
_BANDWIDTH = 12.5e9
_OVERSUBSCRIPTION = 4.0


def cluster(topology: str, racks: int, bandwidth: float) -> Cluster:
    """Every rack has as many ports as there are racks, at the same rate on all three networks."""
    network = Network(
        topology,
        bandwidth,
        5e-6,
        rack_nodes=_RACK_NODES,
        oversubscription=_OVERSUBSCRIPTION,
        ports=racks,
    )
    return Cluster(racks * _RACK_NODES, network=network, name=topology)


def optical(request: Request, progress: Progress) -> Forecast:
    request.allow(("ranks", "size", "architecture", "bandwidth"), "the optical study")
    if len(request.bandwidth) > 1 or any(
        n % _RACK_NODES or not 8 <= n <= 256 for n in request.ranks
    ):
        raise RungaugeError(
            f"The study has racks of {_RACK_NODES} ranks, and one bandwidth. Give --ranks "
            f"multiples of {_RACK_NODES} from 8 to 256, and one --bandwidth."
        )
    [bandwidth] = request.bandwidth or (_BANDWIDTH,)
    chosen, sizes = request.architecture or _ARCHITECTURES, request.size or _SIZES
    racks = [ranks // _RACK_NODES for ranks in request.ranks] or _RACKS
    cases = list(itertools.product(sizes, chosen, racks, _NETWORKS))
    result = Forecast(source=STUDY, predictions=[])
    for done, (size, architecture, count, topology) in enumerate(cases):
        progress(f"Predicting {architecture} on {topology}", done / len(cases))
        program = description.program(description.Described([size], _COMPUTE_S))
        check(machine := cluster(topology, count, bandwidth))
        job = Job(program, machine.nodes, Exchange(architecture))
        prediction, timeline = jobs.training(job, (), machine, Setting())
        prediction.label = f"{units.format_size(size)} of gradients"
        result.predictions.append(prediction)
        if architecture == chosen[0]:
            result.shown, result.timeline = done, timeline
    result.assumptions = [
        "The acceleration ratio is the time on one node over the time on the cluster, for the same "
        f"total work. Every model computes for {units.format_seconds(_COMPUTE_S)} a step.",
        f"A rack has {_RACK_NODES} nodes of one device, linked at "
        f"{units.format_bandwidth(bandwidth)}. Its ports, one for each rack in the cluster, carry "
        f"1/{_OVERSUBSCRIPTION:g} of that in all.",
        "On the fat-tree every port leads to a non-blocking packet core. On the hybrid half of "
        "them do, and the rest are circuits, joined in pairs. On Hyper-FleX-LION each is a "
        "wavelength.",
        "Circuits are set up once for the job's traffic, and racks relay for each other.",
        *(architectures.ASSUMPTIONS[name] for name in chosen),
        assumptions.INDEPENDENT,
        assumptions.ENGINE,
    ]
    return result
