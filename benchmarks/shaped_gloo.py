"""Predicts DDP on slow networks from a profile over loopback, and then runs it on them.

Each rank gets a network namespace on a bridge, with a token bucket on both ends of its link. All of
it lives inside one `unshare`, so it needs no root and touches no interface of the machine.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import harness

import rungauge

PROGRAM = harness.PROGRAMS / "ddp_models.py"
MODELS = ("perceptron", "convolutional", "transformer")
MEGABITS = (100, 300, 1000)
PAYLOAD = 1448 / 1514  # Of a full TCP frame, as the token bucket counts it.


def shell(line, *prefix):
    subprocess.run([*prefix, *line.split()], check=True)


def inside(model, ranks, megabits, steps):
    """Runs in a network namespace of its own, which holds the bridge."""
    shape = f"root tbf rate {megabits}mbit burst 128kb latency 50ms"
    shell("ip link add name switch up type bridge")
    with ExitStack() as stack:
        jobs = []
        for rank in range(int(ranks)):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            holder = stack.enter_context(
                subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; cat"], **pipes)
            )
            holder.stdout.readline()
            enter = ["nsenter", f"--target={holder.pid}", "--net"]
            shell(f"ip link add port{rank} up master switch type veth peer eth0 netns {holder.pid}")
            shell(f"tc qdisc add dev port{rank} {shape}")
            shell(f"ip address add 192.0.2.{rank + 1}/24 dev eth0", *enter)
            shell("ip link set eth0 up", *enter)
            shell("ip link set lo up", *enter)
            shell(f"tc qdisc add dev eth0 {shape}", *enter)
            variables = f"MASTER_ADDR=192.0.2.1 MASTER_PORT=29500 RANK={rank} WORLD_SIZE={ranks}"
            jobs.append(
                [*enter, "env", *variables.split(), "GLOO_SOCKET_IFNAME=eth0", sys.executable]
            )
        running = [subprocess.Popen([*job, PROGRAM, model, steps]) for job in jobs]
        sys.exit(max(abs(job.wait()) for job in running))


def measured(*case):
    words = ["unshare", "--map-root-user", "--net", sys.executable, __file__, "--inside", *case]
    return harness.figure(harness.run(*words), "step")


def predicted(model, ranks, megabits):
    Path("cluster.toml").write_text(
        f'nodes = {ranks}\n[network]\nbandwidth = "{megabits * PAYLOAD} Mbit/s"\n'
    )
    # The namespaces share this machine's cores, as real nodes would not.
    speed = f"{min(1, len(os.sched_getaffinity(0)) / ranks):f}"
    run = rungauge.predict(model, "cluster.toml", speed=speed, output="predicted", force=True)
    return rungauge.summary(run).predictions[0].step_s


def main(quick):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    harness.row("model", "ranks", "Mbit/s", "measured", "predicted", "error")
    harness.row(*["---"] * 6)
    errors = []
    for model in MODELS[: 1 if quick else None]:
        harness.run(*harness.profile("-o", model), *harness.DDP[:-1], PROGRAM, model, 60)
        for case in [(3, 1000)] if quick else itertools.product((2, 3, 4), MEGABITS):
            real, guess = measured(model, *case, max(4, case[1] // 50)), predicted(model, *case)
            errors.append(abs(guess / real - 1))
            harness.row(
                model,
                *case,
                f"{real * 1e3:.0f} ms",
                f"{guess * 1e3:.0f} ms",
                f"{guess / real - 1:+.1%}",
            )
    print(
        f"\nMean error {statistics.mean(errors):.1%} (target 5%), worst {max(errors):.1%} (target "
        "10%)."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="One case.")
    parser.add_argument("--inside", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        inside(*arguments.inside)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(arguments.quick)
