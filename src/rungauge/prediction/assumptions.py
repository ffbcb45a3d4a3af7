"""Says what a prediction took for granted about its cluster."""

from rungauge.prediction.cluster import Cluster
from rungauge.prediction.networks import OPTICAL
from rungauge.prediction.networks.optical import reconfiguration_s
from rungauge.prediction.placement import PLACEMENTS
from rungauge.prediction.simulation import Setting
from rungauge.units import counted, format_bandwidth, format_seconds, format_size

ENGINE = "Connections share links max-min fairly, with no packets, losses or congestion control."
INDEPENDENT = "Communication does not slow compute."
UNCALIBRATED = "Links reach their stated rates, which real ones do not quite: see --calibrate."


def _latency(seconds: float) -> str:
    return f"{format_seconds(seconds)} of latency" if seconds else "no latency"


def of_cluster(cluster: Cluster, setting: Setting) -> list[str]:
    node, network, notes = cluster.node, cluster.network, []
    if node.link and node.accelerators > 1:
        notes.append(
            f"{cluster.name} has {node.accelerators} accelerators a node, each linked at "
            f"{format_size(node.link)}/s with {_latency(node.latency)}."
        )
    if network.bandwidth:
        notes.append(
            f"A node of {cluster.name} sends and receives {format_bandwidth(network.bandwidth)} of "
            f"payload through {counted(cluster.nics, 'NIC')}, with {_latency(network.latency)}."
        )
    if network.oversubscription > 1 and network.topology in ("switch", "torus", "grid"):
        notes.append(f"A {network.topology} has no racks, so it is not oversubscribed.")
    if (delay := reconfiguration_s(cluster)) is not None:
        when = "as each step begins" if network.reconfigure == "step" else "once, before the job"
        notes.append(
            f"The circuits of a {network.topology} are chosen for the job's traffic and set up "
            f"{when}, in {format_seconds(delay)}."
        )
    if network.topology in OPTICAL and network.relay:
        notes.append("Racks relay for each other wherever that relieves the busiest link.")
    if setting.failures:
        notes.append(f"Traffic avoids or shares what is left of {', '.join(setting.failures)}.")
    return [*notes, PLACEMENTS[setting.placement]]
