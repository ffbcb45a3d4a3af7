"""Trains a small CNN on scikit-learn's handwritten digits. It knows nothing of rungauge.

torchrun --standalone --nproc-per-node 2 examples/train_digits.py
"""

import argparse
import time

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, DistributedSampler

HELD_OUT = 297


class Digits(Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return jitter(self.images[index]), self.labels[index]


def jitter(image):
    rows, columns = torch.randint(-1, 2, (2,)).tolist()
    return image.roll((rows, columns), (1, 2)) + 0.05 * torch.randn_like(image)


def network():
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 256),
        nn.ReLU(),
        nn.Linear(256, 10),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    epochs = parser.parse_args().epochs

    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    images = functional.interpolate(images, scale_factor=2, mode="bilinear")
    labels = torch.tensor(digits.target)

    data = Digits(images[:-HELD_OUT], labels[:-HELD_OUT])
    sampler = DistributedSampler(data)
    loader = DataLoader(data, 32, sampler=sampler, num_workers=2, persistent_workers=True)
    model = nn.parallel.DistributedDataParallel(network())
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)

    started = time.perf_counter()
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        for batch, targets in loader:
            optimizer.zero_grad()
            functional.cross_entropy(model(batch), targets).backward()
            optimizer.step()
    seconds = time.perf_counter() - started

    if dist.get_rank() == 0:
        with torch.no_grad():
            guesses = model.module(images[-HELD_OUT:]).argmax(1)
        accuracy = (guesses == labels[-HELD_OUT:]).float().mean()
        print(f"accuracy {accuracy:.1%} after {epochs} epochs in {seconds:.3f} s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
