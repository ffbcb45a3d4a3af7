"""Uses the corners of PyTorch that hooks disturb, on the step whose shapes are recorded."""

import copy
import inspect
import pickle
import traceback
import warnings

import torch


class Failing(torch.nn.Module):
    def forward(self):
        warnings.warn("from the caller", stacklevel=4)
        raise ValueError


model = torch.nn.Linear(3, 3)
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)
for _ in range(4):
    torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged).sin()
    torch.eye(3).to_sparse().mul(2)
    torch.empty(2, 3, device="meta").sum()
    torch.vmap(torch.sin)(torch.ones(1, 2, 1, 2, 1, 2, 1))
    torch.func.grad(lambda x: model(x).sum())(torch.ones(3))
    torch.fx.symbolic_trace(model)
    optimizer.step(lambda: (loss := model(torch.ones(3)).square().sum(), loss.backward())[0])
print(len(pickle.dumps(copy.deepcopy(model).state_dict())), sorted(vars(model)))
print(inspect.signature(model.__call__), len(optimizer.state_dict()))
with warnings.catch_warnings(record=True) as caught:
    try:
        Failing()()
    except ValueError as error:
        print([frame.name for frame in traceback.extract_tb(error.__traceback__)])
print(caught[0].filename, caught[0].lineno)
