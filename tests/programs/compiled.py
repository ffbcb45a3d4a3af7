"""Compiles the model or the whole step, and prints the loss and what the compiler saw."""

import json
import sys

import torch
from torch._dynamo.utils import counters

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(7, 9), torch.nn.ReLU(), torch.nn.Linear(9, 1))
optimizer = torch.optim.Adam(model.parameters())


def step(x):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss


if sys.argv[1] == "model":
    model = torch.compile(model, fullgraph=True, backend="aot_eager")
else:
    step = torch.compile(step, backend="aot_eager")
losses = [step(torch.ones(5, 7)).item() for _ in range(8)]
print(json.dumps({"losses": losses, "graphs": counters["stats"]["unique_graphs"]}))
