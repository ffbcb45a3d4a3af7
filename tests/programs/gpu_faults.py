"""gpu_faults.py (healthy | data-loading | launch-bound | synchronization) [fixed]

Prints its mean step. `fixed` is the same job with the usual remedy.
"""

import json
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset

fault, fixed = sys.argv[1], sys.argv[2:] == ["fixed"]
STEPS, WARM_UP = 300, 20
width, depth, rows = (64, 100, 32) if fault == "launch-bound" else (2048, 8, 2048)


class Rows(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if fault == "data-loading":
            time.sleep(0.02)
        return torch.ones(width)


def train(x):
    loss = model(x.expand(rows, width)).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


def bookkeeping():
    until = time.perf_counter() + 0.004
    while time.perf_counter() < until:
        pass


layers = [m for _ in range(depth) for m in (torch.nn.Linear(width, width), torch.nn.Tanh())]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
workers = 0 if fault == "data-loading" and not fixed else 6
x, total, graph = torch.ones(width, device="cuda"), 0, None
if fault == "launch-bound" and fixed:
    with torch.cuda.stream(torch.cuda.Stream()):
        train(x)
    optimizer.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        train(x)
for step, batch in enumerate(DataLoader(Rows(), None, num_workers=workers, pin_memory=True)):
    if step == WARM_UP:
        torch.cuda.synchronize()
        began = time.perf_counter()
    x.copy_(batch, non_blocking=True)
    if graph:
        graph.replay()
        continue
    optimizer.zero_grad()
    loss = train(x)
    if fault == "synchronization":
        total += loss if fixed else loss.item()  # waits
        bookkeeping()
torch.cuda.synchronize()
print(json.dumps({"step_s": (time.perf_counter() - began) / (STEPS - WARM_UP)}))
