"""many_ops.py STEPS OPERATORS: prints each step's number once it has ended."""

import sys

import torch

steps, operators = map(int, sys.argv[1:])
weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight])
x = torch.ones(1)
for step in range(steps):
    for _ in range(operators):
        x.neg_()
    optimizer.step()
    print(step, flush=True)
