"""Trains one of three models with DDP over gloo, and prints its mean step."""

import sys
import time

import torch
import torch.distributed as dist
from torch import nn


def perceptron():
    layers = [layer for _ in range(4) for layer in (nn.Linear(768, 768), nn.ReLU())]
    return nn.Sequential(*layers), (64, 768)


def convolutional():
    layers = []
    for inputs, outputs in ((3, 32), (32, 64), (64, 128), (128, 256), (256, 256)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers), (16, 3, 32, 32)


def transformer():
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, 2), (4, 32, 256)


def main(name, steps):
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    model, shape = globals()[name]()
    model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=2)
    optimizer, batch = torch.optim.SGD(model.parameters(), 1e-4), torch.randn(shape)
    ends = []
    for _ in range(3 + int(steps)):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        ends.append(time.perf_counter())
    if dist.get_rank() == 0:
        print(f"step {(ends[-1] - ends[2]) / int(steps):.6f}")
    dist.destroy_process_group()


main(*sys.argv[1:])
