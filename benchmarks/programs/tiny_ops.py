"""tiny_ops.py STEPS: trains 100 narrow layers, about 5,000 operators a step."""

import resource
import sys
import time

import torch

torch.set_num_threads(1)
layers = [layer for _ in range(100) for layer in (torch.nn.Linear(8, 8), torch.nn.Tanh())]
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.ones(4, 8)
began = time.perf_counter()
for _ in range(int(sys.argv[1])):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
print("loop", time.perf_counter() - began)
print("peak", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
print("ended", time.time())
