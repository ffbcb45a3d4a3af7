"""Trains a small network for as many steps as its argument says."""

import sys

import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
inputs, labels = torch.randn(128, 256), torch.randint(10, (128,))
for _ in range(int(sys.argv[1])):
    model.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 1e-4 * weight.grad
