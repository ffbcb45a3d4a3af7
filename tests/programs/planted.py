"""A model, data and an optimizer that each sleep for a known time."""

import time

import torch

DATA_S, FORWARD_S, BACKWARD_S, OPTIMIZER_S, OTHER_S = 0.010, 0.020, 0.030, 0.015, 0.005


class SlowIdentity(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        time.sleep(FORWARD_S)
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        time.sleep(BACKWARD_S)
        return gradient


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(7, 3)

    def forward(self, x):
        return SlowIdentity.apply(self.linear(x))


class Optimizer(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self, closure=None):
        loss = closure and torch.enable_grad()(closure)()
        time.sleep(OPTIMIZER_S)
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad, alpha=0.01)
        return loss


class Batches(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(DATA_S)
        return torch.full((5, 7), index / self.count)


def loader(count, **options):
    return torch.utils.data.DataLoader(Batches(count), batch_size=None, **options)


def train(model, batches, optimizers=None, accumulate=1):
    optimizers = optimizers or [Optimizer(model.parameters())]
    for index, batch in enumerate(batches, 1):
        with torch.profiler.record_function("my range"):
            loss = model(batch).square().mean()
        loss.backward()
        if index % accumulate == 0:
            for optimizer in optimizers:
                optimizer.step()
            model.zero_grad()
            time.sleep(OTHER_S)
    return loss.item()
