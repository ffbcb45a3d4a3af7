"""remediable.py [fixed]: a job with large kernels and a heavy optimizer, or with our remedies."""

import sys

import torch
from torch import nn

torch.set_num_threads(1)
convolutions = nn.Sequential(
    nn.Conv3d(4, 8, 7, padding=3),
    nn.Conv3d(8, 1, 8, stride=8),  # Large too, but it only cuts its input into patches.
)
table, x = nn.Parameter(torch.ones(4_000_000)), torch.ones(1, 4, 24, 24, 24)
optimizer_class = torch.optim.AdamW
if sys.argv[1:] == ["fixed"]:
    from rungauge.methods.convolution import accelerate
    from rungauge.methods.precision import AdamW as optimizer_class

    accelerate(convolutions, algorithm="direct")
optimizer = optimizer_class([table, *convolutions.parameters()])
table.grad = torch.ones_like(table)

for _ in range(12):
    convolutions(x).sum().backward()  # large-kernels
    optimizer.step()  # optimizer-step
