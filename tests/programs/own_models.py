"""Models for `bench`, each with a planted truth or a planted fault."""

import os
import signal
import time

import torch
from torch import nn


def _linear(batch=4):
    return nn.Linear(8, 2), torch.randn(batch, 8)


def classifier(batch_size=6):
    return *_linear(batch_size), torch.randint(2, (batch_size,))


def lazy():
    return nn.LazyLinear(3), torch.randn(4, 8)


def paced(batch):
    """Twenty milliseconds a step, after a first and three more that are slow."""
    pauses = iter([0.3, 0.1, 0.1, 0.1])
    return lambda: time.sleep(next(pauses, 0.02))


def tiring():
    began = time.monotonic()
    return lambda: time.sleep(0.01 if time.monotonic() < began + 1.2 else 0.02)


def queued():
    """Tenants take turns at one lock, as they would at one device."""
    import fcntl

    lock = os.open("lock", os.O_CREAT)

    def step():
        fcntl.flock(lock, fcntl.LOCK_EX)
        time.sleep(0.02)
        fcntl.flock(lock, fcntl.LOCK_UN)
        time.sleep(0.002)

    return step


def hungry(batch):
    return lambda: torch.empty(batch * 10**7, dtype=torch.uint8).numel()


def diverges():
    return *_linear(), lambda output: output.sum() * float("inf")


def stands_still():
    model, inputs = _linear()
    nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
    return model, inputs, lambda output: output.sum() * 0


def half_frozen():
    frozen = nn.Linear(8, 8).requires_grad_(False)
    return nn.Sequential(frozen, nn.Linear(8, 8)), torch.randn(4, 8)


def raises():
    raise ValueError("planted <b>fault</b>")


def dies():
    os.kill(os.getpid(), signal.SIGSEGV)


def hangs():
    time.sleep(600)


def too_large():
    return nn.Linear(10**6, 10**6), torch.zeros(1)


def returns_nothing():
    pass
