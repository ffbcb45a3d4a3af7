"""Benchmark runs with planted samples."""

from pathlib import Path

import rig

import rungauge
from rungauge.run import documents, folder
from rungauge.run.benchmark import BENCH, Benchmark, Case, Sample

OWN = str(rig.PROGRAMS / "own_models.py")


def case(**fields):
    return Case(**{"workload": "resnet50", "mode": "train", "batch": 8} | fields)


def document(steps, **fields):
    """`steps` gives each case's step time in each round, or a list of them for its tenants."""
    samples = [
        Sample(
            case=index,
            round=round_,
            tenant=tenant,
            steps=10,
            elapsed_s=10 * step_s,
            samples=own.batch * (1 if own.scaling == "strong" else own.devices),
            batch=own.batch,
        )
        for index, (own, rounds) in enumerate(steps.items())
        for round_, times in enumerate(rounds)
        for tenant, step_s in enumerate(times if isinstance(times, list) else [times])
    ]
    return Benchmark(cases=list(steps), samples=samples, **fields)


def stored(name, **nodes):
    manifest = documents.manifest(BENCH, ["rungauge", "bench"])
    for node, held in nodes.items():
        share = folder.claim(Path(name), manifest, node, force=False)
        documents.store(share, documents.recorder(node, 1), held)
    return Path(name)


def summary(*workloads, **options):
    return rungauge.summary(rungauge.bench(workloads, **options))
