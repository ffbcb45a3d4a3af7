"""Asks a worker in each environment what it finds there."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from rungauge.benchmarking.children import Nursery
from rungauge.benchmarking.options import Env
from rungauge.benchmarking.talks import Silence, Start, Talk
from rungauge.errors import RungaugeError
from rungauge.formats import nvidia_smi
from rungauge.launch import secrets
from rungauge.run.benchmark import Environment

_PATIENCE_S = 600  # A container's image may first be pulled.


class Device(Struct):
    name: str
    precisions: list[str]  # Those with hardware; the last is the one to train in.


class Survey(Struct):
    facts: dict[str, str] = {}
    cpus: int | None = None
    cpu_quota: float | None = None
    hypervisor: str | None = None
    container: str | None = None
    mps: bool | None = None
    nvidia_smi: str | None = None
    packages: list[str] = []
    devices: dict[str, Device] = {}
    threads: int = 1


def survey(nursery: Nursery, env: Env, start: Start, with_torch: bool) -> Survey:
    """A command's environment need not have a Python, and then stays unknown."""
    where = f" under --env {env.name}" * bool(env.prefix)
    try:
        with Talk(nursery, [start]) as talk:
            found = msgspec.convert(next(talk.messages(_PATIENCE_S))[1], Survey)
            talk.wait(5)
    except Silence as error:
        if not with_torch:
            return Survey()
        choose = f"{env.name}=PATH" if env.prefix else "PATH"
        raise RungaugeError(
            f"{env.python} does not work{where}. {error} "
            f"Check {'the prefix, or ' * bool(env.prefix)}--python {choose}."
        ) from None
    if with_torch and not found.devices:
        raise RungaugeError(
            f"Workloads need PyTorch, which {env.python} lacks{where}. "
            "Run `pip install torch`, or name another interpreter with --python."
        )
    return found


def environment(env: Env, found: Survey, variables: Mapping[str, str]) -> Environment:
    described = Environment(
        name=env.name,
        command=secrets.redact(env.prefix, variables),
        facts=found.facts
        | {n: v for n, v in secrets.settings(variables).items() if "SLURM" not in n},
        **{
            name: getattr(found, name)
            for name in ("cpus", "cpu_quota", "hypervisor", "container", "mps")
        },
    )
    with suppress(ValueError):
        described.accelerators, versions = nvidia_smi.read(found.nvidia_smi or "")
        described.facts |= versions
    return described
