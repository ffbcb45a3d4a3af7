"""How data-parallel ranks exchange their gradients, as changes to a step's calls."""

from collections.abc import Callable
from typing import NamedTuple

from rungauge.analysis.step_program import buckets
from rungauge.analysis.step_program.program import Call, Step

# Kinds of call that only architectures make.
RING, PUSH, PEERS = "ring all-reduce", "push", "exchange"


class Exchange(NamedTuple):
    architecture: str = "ddp"
    bucket_size: float | None = None
    compression: float = 1.0
    servers: int | None = None
    staleness: int = 0


def _after_backward(kind: str) -> Callable[[Step, Exchange], list[Call]]:
    def calls(step: Step, _: Exchange) -> list[Call]:
        gradients, join, others = buckets.reduced(step)
        return [*others, Call(kind, None, 0, float(gradients.sizes.sum()), join, join, True)]

    return calls


ARCHITECTURES: dict[str, Callable[[Step, Exchange], list[Call]]] = {
    "ddp": lambda step, exchange: buckets.bucketed(step, exchange.bucket_size),
    "ring": _after_backward(RING),
    "parameter-server": _after_backward(PUSH),
    "sharded-server": _after_backward(PUSH),
    "peer-to-peer": _after_backward(PEERS),
}

ASSUMPTIONS = {
    "ddp": "ddp all-reduces each bucket of gradients as soon as it is ready.",
    "ring": "ring all-reduces all gradients round one ring, after backward.",
    "parameter-server": "parameter-server pushes gradients after backward, and then pulls "
    "parameters. Servers share ranks' devices, and their own work takes no time.",
    "sharded-server": "sharded-server is a parameter server with a shard on every node.",
    "peer-to-peer": "peer-to-peer sends every rank's gradients to every other, after backward.",
}


def calls(step: Step, exchange: Exchange) -> list[Call]:
    """In order of their launches."""
    return sorted(
        ARCHITECTURES[exchange.architecture](step, exchange), key=lambda call: call.launch
    )
