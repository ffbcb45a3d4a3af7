import torch


def hook(_):
    if step in (7, 9):
        with torch.profiler.record_function("late"):
            pass


weight = torch.ones(1, requires_grad=True)
weight.register_hook(hook)
optimizer = torch.optim.SGD([weight])
for step in range(10):  # noqa: B007
    weight.sum().backward()
    optimizer.step()
