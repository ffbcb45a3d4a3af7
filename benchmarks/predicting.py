"""The speed and the accuracy of `rungauge predict`. With --quick, everything is tiny.

`simgrid` needs g++ and Debian's libsimgrid-dev. `exact`, `h100` and `traces` need RUNGAUGE_CORPUS.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import harness
import numpy as np

import rungauge
from rungauge.prediction import engine
from rungauge.prediction.arrays import offsets
from rungauge.prediction.calibration import fitting, measurements
from rungauge.prediction.cluster import SEND, Cluster, Network, Node
from rungauge.prediction.networks import Interconnect
from rungauge.prediction.simulation import simulate
from rungauge.prediction.work import Work
from rungauge.reporting import drawing, sheets

QUICK = "--quick" in sys.argv
NONE = np.zeros(0, np.int64)
MODELS = ("perceptron", "convolutional", "transformer")


def corpus(name):
    return Path(os.environ["RUNGAUGE_CORPUS"], name)


def predicted(*source, **options):
    return rungauge.summary(rungauge.predict(*source, output="predicted", force=True, **options))


def ring(hosts):
    """Every message of an all-reduce, each after its sender's last and the one that it received."""
    flow = np.arange(2 * (hosts - 1) * hosts)
    later, source = flow[hosts:], flow % hosts
    earlier = np.append(
        later - hosts, later - hosts - source[hosts:] + (source[hosts:] - 1) % hosts
    )
    sizes = np.full(len(flow), 2.0**30 // hosts)
    return hosts, source, (source + 1) % hosts, 0 * sizes, sizes, np.tile(later, 2), earlier


def scattered(hosts, count, seconds):
    random = np.random.default_rng(1)
    source = random.integers(0, hosts, count)
    target = (source + random.integers(1, hosts, count)) % hosts
    sizes = np.rint(10 ** random.uniform(6, 8, count))
    return hosts, source, target, np.sort(random.uniform(0, seconds, count)), sizes, NONE, NONE


def all_to_all(hosts):
    source, target = np.nonzero(1 - np.eye(hosts))
    sizes = np.rint(np.random.default_rng(1).uniform(1e6, 1e7, len(source)))
    return hosts, source, target, 0 * sizes, sizes, NONE, NONE


def on_fat_tree(hosts, source, target, start, sizes, later, earlier):
    """The engine's input, on three levels with ECMP, and the same as text for SimGrid."""
    side = round((hosts / 4) ** (1 / 3) + 0.5)
    network = Network("fat-tree", 12.5e9, routing="ecmp", rack_nodes=side, pod_racks=side)
    wired = Interconnect(Cluster(hosts, network=network))
    pairs, route = np.unique(source * hosts + target, return_inverse=True)
    hops = wired.route(*np.divmod(pairs, hosts))
    hops = hops.take(np.argsort(hops.row, kind="stable"))
    first = offsets(np.bincount(hops.row))
    routes = engine.Routes(wired.wiring.links.capacity, first, hops.link, hops.share)
    graph = engine.connect(start, 0 * start, sizes, route, later, earlier)

    def lines(until):
        yield hosts, len(routes.capacity), len(pairs), len(sizes), until
        yield routes.capacity
        for pair, links in zip(pairs, np.split(hops.link, first[1:-1]), strict=True):
            yield *divmod(pair, hosts), len(links), *links
        followers, bounds = graph.followers.tolist(), graph.first_follower.tolist()
        columns = (route.tolist(), start.tolist(), sizes.tolist(), graph.waits_for.tolist())
        for at, row in enumerate(zip(*columns, strict=True)):
            yield *row, bounds[at + 1] - bounds[at], *followers[bounds[at] : bounds[at + 1]]

    return graph, routes, lines


def simgrid(rounds):
    """CPU time of simulating alone. Cases too long for SimGrid stop at the same moment."""
    source = harness.PROGRAMS / "simgrid_flows.cpp"
    subprocess.run(["g++", "-O2", "-std=c++17", source, "-o", "peer", "-lsimgrid"], check=True)
    scale = 8 if QUICK else 1
    cases = {
        "ring, 128 hosts": (partial(ring, 128 // scale), None, 10),
        "ring, 1,024 hosts": (partial(ring, 1024 // scale), None, 100),
        "10,000 random flows, light load": (partial(scattered, 1024, 10_000 // scale, 1), None, 10),
        "the same, heavy load, first 2,000 finishes": (
            partial(scattered, 1024, 10_000 // scale, 0.01 / scale),
            2000 // scale,
            100,
        ),
        "unequal all-to-all, 128 hosts, first 500 finishes": (
            partial(all_to_all, 128 // scale),
            500 // scale,
            10,
        ),
    }
    for name, (make, finishes, target) in cases.items():
        graph, routes, lines = on_fat_tree(*make())
        run = partial(engine.run, graph, routes, kernel=engine.compiled())
        until = _moment_of(finishes, run) if finishes else 1.001 * run().finish.max()
        with open("flows.txt", "w") as file:
            file.writelines(" ".join(map(str, line)) + "\n" for line in lines(until))

        def ours(run=run, until=until):
            began = time.process_time()
            run(until=until)
            return time.process_time() - began

        def theirs():
            return harness.figure(harness.run("./peer", "flows.txt", "finishes"), "seconds")

        times = harness.rounds({"ours": ours, "theirs": theirs}, rounds)
        apart = np.nanmax(np.abs(np.fromfile("finishes") / run(until=until).finish - 1))
        ratio = harness.spread(
            [t / o for o, t in zip(times["ours"], times["theirs"], strict=True)], "×", 0
        )
        own, peer = (statistics.median(times[side]) * 1e3 for side in ("ours", "theirs"))
        harness.row(
            name, f"{target}×", f"{own:.3g} ms: {ratio}", f"{peer:,.1f} ms, {apart:.0e} apart"
        )


def _moment_of(finishes, run):
    until = 1e-4
    while np.isfinite(found := run(until=until).finish).sum() <= finishes:
        until *= 1.3
    return np.sort(found)[finishes - 1 : finishes + 1].mean()


def scale(rounds):
    """The whole command, for 1.3 GB of gradients in 51 buckets."""
    Path("step.toml").write_text('[step]\ncompute = "300 ms"\ngradients = "1.3 GB"\n')
    for ranks, target in ((1024, "1.5 s"), (16_384, "10 s"), (100_000, "60 s, 4 GB"))[
        : 1 if QUICK else 3
    ]:
        Path("cluster.toml").write_text(
            f'nodes = {ranks // 8}\n[node]\naccelerators = 8\nlink = "450 GB/s"\n[network]\n'
            'topology = "fat-tree"\nbandwidth = "3200 Gbit/s"\nlatency = "5 us"\nnics = 8\n'
            'routing = "ecmp"\npod_racks = 16\noversubscription = 2\n'
        )

        def once(source):
            words = ["predict", source, "--cluster", "cluster.toml", "-o", "predicted", "--force"]
            began = time.perf_counter()
            child = subprocess.Popen([harness.BIN / "rungauge", *words], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
            return time.perf_counter() - began, usage.ru_maxrss / 1e3

        sources = {"a step file": "step.toml", "a recorded run": _recorded(MODELS[0])}
        found = harness.rounds({name: partial(once, s) for name, s in sources.items()}, rounds)
        for name, pairs in found.items():
            seconds, megabytes = zip(*pairs, strict=True)
            told = f"{harness.spread(seconds, ' s', 2)}, {max(megabytes):.0f} MB"
            harness.row(f"{ranks:,} ranks, from {name}", target, told, "")


def _recorded(model):
    if not Path(model).exists():
        job = [*harness.DDP[:-1], harness.PROGRAMS / "ddp_models.py", model, 10 if QUICK else 100]
        harness.run(*harness.profile("-o", model), *job)
    return model


def _replayed(name, run):
    summary = predicted(run, replay=True)
    step_s = summary.predictions[0].step_s
    told = f"{step_s * 1e3:.2f} ms, {step_s / summary.measured_step_s - 1:+.1%}"
    harness.row(f"replay of {name}", "3%", told, f"measured {summary.measured_step_s * 1e3:.2f} ms")


def replay(rounds):
    for model in MODELS[: 1 if QUICK else 3] * rounds:
        _replayed(model, _recorded(model))
        shutil.rmtree(model)


def traces(_):
    for name in ("a100_ddp_rank0", "dlrm_8_ranks", "two_of_128_ranks"):
        _replayed(
            name, rungauge.import_run(list(corpus("traces/kineto").glob(f"{name}*")), output=name)
        )


def exact(_):
    for path in sorted(corpus("networks/flows").iterdir()):
        reference = [flow["finish"] for flow in json.loads(path.read_text())["flows"]]
        error = np.abs(np.divide(predicted(path).finish_s, reference) - 1).max()
        harness.row(f"finish times of {path.name}", "1e-6", f"{error:.0e}", "SimGrid's")


def _time_of(measured, cluster):
    each = measured.ranks // measured.nodes
    ranks = np.arange(measured.ranks)
    work, devices = Work(cluster.devices), ranks // each * 8 + ranks % each
    if measured.kind == SEND:
        work.send(devices, np.roll(devices, -1), measured.size)
    else:
        work.collective(measured.kind, devices, measured.size)
    return simulate(work, cluster).end_s


def h100(_):
    """The cluster has only the datasheet's rates, and no tested layout is in its calibration."""
    stated = Cluster(10, Node(accelerators=8, link=450e9), Network("switch", 400e9, 5e-6))
    logs = {path.stem: measurements.read(path) for path in corpus("networks/nccl").glob("h100_*")}
    splits = [{"h100_10node_4gpu", "h100_2node_8gpu"}, *({name} for name in sorted(logs))]
    for tested in splits:
        known = [own for name in sorted(logs.keys() - tested) for own in logs[name]]
        cluster = fitting.calibrate(stated, known).cluster
        held_out = [own for name in tested for own in logs[name]]
        errors = [(own.kind, abs(_time_of(own, cluster) / own.seconds - 1)) for own in held_out]
        name = f"{' and '.join(sorted(tested))} ({len(errors)} rows), from the others"
        harness.row(name, "10%", _mean_errors(errors), "")


def _mean_errors(errors):
    collectives = [error for kind, error in errors if kind != SEND]
    return f"{np.mean([e for _, e in errors]):.1%}; without sendrecv {np.mean(collectives):.1%}"


def pictures(_):
    """Of the optical study, for the docs."""
    for chart in sheets.of_runs([predicted(study="optical")]).charts:
        name = re.sub(r"\W+", "-", chart.title.lower())
        if name in ("ring", "peer-to-peer") or name.startswith("circuits-ring"):
            (harness.ROOT / "docs" / "optical" / f"{name}.svg").write_text(drawing.svg(chart))


if __name__ == "__main__":
    sys.argv = [word for word in sys.argv if word != "--quick"]
    harness.main(__doc__, simgrid, scale, replay, on_request=(exact, h100, traces, pictures))
