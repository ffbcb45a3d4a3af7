"""Small clusters and jobs whose predictions can be worked out by hand."""

from pathlib import Path

import rungauge


def write(name, text):
    Path(name).write_text(text)
    return Path(name)


def cluster(nodes=8, network="", node="", name="cluster.toml"):
    """Nodes send 1 GB a second, with no latency."""
    text = f'nodes = {nodes}\n[node]\n{node}\n[network]\nbandwidth = "8 Gbit/s"\n{network}\n'
    return write(name, text)


def step(gradients='"100 MB"', name="step.toml"):
    times = 'forward = "100 ms"\nbackward = "200 ms"\noptimizer = "10 ms"'
    return write(name, f"[step]\n{times}\ngradients = {gradients}\n")


def predicted(*source, **options):
    return rungauge.summary(rungauge.predict(*source, output="predicted", force=True, **options))


def step_times(*source, **options):
    return [own.step_s for own in predicted(*source, **options).predictions]
