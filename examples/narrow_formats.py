"""Finds the narrowest format that trains a digit classifier, then trains it in real bf16."""

import torch
from sklearn.datasets import load_digits
from torch import nn

from rungauge.methods.precision import AdamW, sweep

images, labels = map(torch.as_tensor, load_digits(return_X_y=True))
images = images.float() / 16


def network():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


def build():
    model = network()
    return model, torch.optim.SGD(model.parameters(), lr=0.005)


def train(model, optimizer):
    """Trains on the even images, and returns the accuracy on the odd ones."""
    inputs = images.to(next(model.parameters()).dtype)
    for batch in 2 * torch.randint(len(images) // 2, (600, 32)):
        optimizer.zero_grad()
        logits = model(inputs[batch]).float()
        nn.functional.cross_entropy(logits, labels[batch], reduction="sum").backward()
        optimizer.step()
    return (model(inputs[1::2]).argmax(1) == labels[1::2]).float().mean().item()


found = sweep(build, train)
print(f"{found.baseline:.1%}  float32")
for trial in found.trials:
    print(f"{trial.score:.1%}  {trial.format}")
print("Narrowest:", found.narrowest)

model = network().bfloat16()
print(f"{train(model, AdamW(model.parameters())):.1%}  bf16 weights, with AdamW")
