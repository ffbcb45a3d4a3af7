"""A hand-written training loop. For each line of its input, a new process prints its rate."""

import os
import sys
import time

import torch
import torch._dynamo

from rungauge.benchmarking.worker.models import MODELS


def samples_per_second(name, batch=16, seconds=1.0):
    model, inputs, labels, _ = MODELS[name](batch, True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step():
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(5):
        step()
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        steps += 1
    return steps * batch / elapsed


for line in sys.stdin:
    if not os.fork():
        torch.set_num_threads(1)
        print(samples_per_second(line.strip()), flush=True)
        os._exit(0)
    os.wait()
