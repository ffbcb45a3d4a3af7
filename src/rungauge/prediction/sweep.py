"""Predicts every combination of the clusters, rank counts and what-ifs that were asked for."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from rungauge import units
from rungauge.analysis.collectives import bus_factor
from rungauge.analysis.step_program.program import Program
from rungauge.errors import RungaugeError
from rungauge.prediction import assumptions, cluster_files, placement, sources
from rungauge.prediction.calibration import fitting, measurements
from rungauge.prediction.cluster import Cluster, Network, Node
from rungauge.prediction.cluster_files import Loaded
from rungauge.prediction.request import Request
from rungauge.prediction.simulation import Setting
from rungauge.prediction.sources import Choices, Predictor
from rungauge.progress import Progress
from rungauge.run.predictions import Forecast

DEFAULT_CLUSTER = "dgx-h100"
_PRESET_RANKS = (8, 64, 512)
_ABOUT_THE_CLUSTER = (
    *("cluster", "ranks", "topology", "bandwidth", "placement", "algorithm", "fail", "calibrate"),
)
# How options show in a prediction's label. The others have fields of their own.
_LABELS: dict[str, Callable[[Any], str]] = {
    "collective": str,
    "size": units.format_size,
    "bandwidth": units.format_bandwidth,
    "placement": str,
    "algorithm": str,
    "bucket_size": lambda size: f"buckets of {units.format_size(size)}",
    "compression": "compressed {:g}×".format,
    "servers": lambda count: units.counted(count, "server"),
    "staleness": "staleness {}".format,
    "speed": "{:g}× the speed".format,
    "straggler": "one rank {:g}× slower".format,
}


def own_cluster(program: Program) -> tuple[Loaded, list[measurements.Measurement]]:
    """The machines that ran the program, with rates for calibration to lower."""
    if not (measured := measurements.of_program(program)):
        raise RungaugeError("--replay needs a run of several ranks that communicate. Leave it out.")
    rate = 4 * max(max(m.size, 1) * bus_factor(m.kind, m.ranks) / m.seconds for m in measured)
    node = Node(accelerators=-(-program.world // program.nodes), link=rate)
    cluster = Cluster(program.nodes, node, Network(bandwidth=rate), "its own cluster")
    return Loaded(
        cluster, ["The cluster is calibrated on the run's own collectives."], False
    ), measured


def _clusters(request: Request, program: Program | None, forecast: Forecast) -> Iterator[Loaded]:
    measured = [found for path in request.calibrate for found in measurements.read(path)]
    if request.replay and program:
        if request.cluster:
            raise RungaugeError("--replay uses the run's own cluster. Leave out --cluster.")
        own, recorded = own_cluster(program)
        loaded, measured = [own], measured or recorded
    else:
        fallback = next(iter(request.bandwidth), None)
        loaded = [
            cluster_files.read(name, fallback) for name in request.cluster or (DEFAULT_CLUSTER,)
        ]
        if not request.cluster:
            loaded[0].notes.append(
                f"No --cluster was named, so this is the preset {DEFAULT_CLUSTER}."
            )
    names = [own.cluster.name for own in loaded]
    for at, (cluster, notes, elastic) in enumerate(loaded):
        if names.count(cluster.name) > 1:
            cluster = replace(cluster, name=f"{cluster.name} ({at + 1})")
        if measured:
            cluster, fits, found = fitting.calibrate(cluster, measured)
            forecast.calibration, notes = forecast.calibration or fits, notes + found
        yield Loaded(cluster, notes + [assumptions.UNCALIBRATED] * (not measured), elastic)


def _changed(loaded: Loaded, ranks: int | None, choices: Choices) -> Cluster:
    cluster = loaded.cluster
    if loaded.elastic and ranks:
        cluster = replace(cluster, nodes=-(-ranks // cluster.node.accelerators))
    if "bandwidth" in choices:
        cluster = cluster_files.with_bandwidth(cluster, choices["bandwidth"])
    if "topology" in choices:
        cluster = cluster_files.with_topology(cluster, choices["topology"])
    if ranks:
        placement.check_room(ranks, cluster)
    return cluster


def _rank_counts(loaded: Loaded, predictor: Predictor, request: Request) -> tuple[int | None, ...]:
    if request.ranks or predictor.sets_ranks:
        return request.ranks or (None,)
    return (
        _PRESET_RANKS
        if loaded.elastic
        else (max(loaded.cluster.devices - predictor.other_ranks, 1),)
    )


def forecast(
    name: str, predictor: Predictor, request: Request, program: Program | None, progress: Progress
) -> Forecast:
    request.allow((*_ABOUT_THE_CLUSTER, *predictor.options), predictor.what)
    result = Forecast(
        source=name, predictions=[], measured_step_s=program.measured_s if program else None
    )
    swept = {n: v for n in ("topology", "architecture", *_LABELS) if (v := getattr(request, n))}
    every = (
        sources.applicable(dict(zip(swept, own, strict=True)))
        for own in itertools.product(*swept.values())
    )
    distinct = list({tuple(choices.items()): choices for choices in every}.values())
    # Every cluster is built first, so that a request which cannot be met is refused at once.
    cases = [
        (loaded, _changed(loaded, ranks and ranks + predictor.other_ranks, choices), ranks, choices)
        for loaded in _clusters(request, program, result)
        for choices in distinct
        for ranks in _rank_counts(loaded, predictor, request)
    ]
    notes: dict[str, list[str]] = {"job": [], "cluster": []}
    networks: dict[tuple[str, str], tuple[int, str]] = {}
    for done, (loaded, cluster, ranks, choices) in enumerate(cases):
        progress(f"Predicting on {cluster.name}", done / len(cases))
        setting = Setting(
            choices.get("placement", "packed"), choices.get("algorithm"), request.fail
        )
        prediction, timeline, assumed = predictor.predict(cluster, ranks, setting, choices)
        labels = [show(choices[option]) for option, show in _LABELS.items() if option in choices]
        labels += [f"{', '.join(request.fail)} failed"] * bool(request.fail)
        labels += ["shared network"] * bool(request.alongside)
        prediction.label = ", ".join(filter(None, (prediction.label, *labels)))
        # The timeline is of the first case, at its largest scale.
        if (
            loaded is cases[0][0]
            and choices is distinct[0]
            and prediction.ranks >= max((p.ranks for p in result.predictions), default=0)
        ):
            result.shown, result.timeline = done, timeline
        result.predictions.append(prediction)
        notes["job"] += assumed
        notes["cluster"] += assumptions.of_cluster(cluster, setting) + loaded.notes
        key, told = (
            (cluster.name, prediction.network),
            (prediction.ranks, prediction.network_detail),
        )
        networks[key] = max(networks.get(key, told), told)
    described = [
        f"At {units.counted(ranks, 'rank')}, {own} is {detail}."
        for (own, _), (ranks, detail) in networks.items()
    ]
    result.assumptions = list(
        dict.fromkeys((*notes["job"], *described, *notes["cluster"], assumptions.ENGINE))
    )
    return result
