"""Starts a case's ranks through torchrun, on this node or on several."""

import os
import random
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rungauge.benchmarking import slurm
from rungauge.benchmarking.options import Plan
from rungauge.errors import RungaugeError


class Hosts(NamedTuple):
    names: Sequence[str] = ()
    address: str = ""  # Of the first, where the ranks meet.
    reach: Callable[[str, list[str]], list[str]] = lambda name, words: words


def _by_ssh(name: str, words: list[str]) -> list[str]:
    there = f"cd {shlex.quote(os.getcwd())}; exec {shlex.join(words)}"
    return ["ssh", "-o", "BatchMode=yes", name, there]


def _by_srun(name: str, words: list[str]) -> list[str]:
    return ["srun", "--overlap", "--cpu-bind=none", "-N1", "-n1", f"--nodelist={name}", *words]


def available(plan: Plan) -> Hosts:
    if (wanted := max(plan.nodes, default=1)) == 1:
        return Hosts()
    found = Hosts()
    if plan.hosts:
        found = Hosts(plan.hosts, plan.hosts[0].rpartition("@")[2], _by_ssh)
    elif allocated := os.environ.get("SLURM_JOB_NODELIST"):
        names = slurm.ask("scontrol", "show", "hostnames", allocated).split()
        found = Hosts(
            names, slurm.ask("sinfo", "-h", "-n", names[0], "-o", "%o").split()[0], _by_srun
        )
    if len(found.names) < wanted:
        raise RungaugeError(
            f"--nodes {wanted} needs that many nodes, and there are {len(found.names) or 1}. "
            "Add --slurm, run it inside an allocation, or list them with --hosts."
        )
    return found


def launchers(python: str, ranks: int, nodes: int, hosts: Hosts) -> list[list[str]]:
    """For each node, the words that go before a rank's command."""
    torchrun = [python, "-m", "torch.distributed.run", f"--nproc-per-node={ranks // nodes}"]
    if nodes == 1:
        here = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return [[*torchrun, *here, "--no-python"]]
    # Below the ports that the kernel hands out by itself.
    meeting = [f"--master-addr={hosts.address}", f"--master-port={random.randrange(20000, 32000)}"]
    return [
        [*torchrun, f"--nnodes={nodes}", f"--node-rank={index}", *meeting, "--no-python"]
        for index in range(nodes)
    ]
