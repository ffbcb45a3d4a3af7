"""The user's own model, named as `file.py:function`."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from . import devices, training
from .models import Task
from .wire import Fields, Invalid
from .work import Work

_DEFAULT_BATCH = 32


def _function(workload: str) -> Callable[..., Any]:
    path, _, name = workload.rpartition(":")
    sys.argv = [path]  # A script may parse its arguments as it is imported.
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    spec = importlib.util.spec_from_file_location("rungauge_model", path)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    found: Callable[..., Any] = getattr(module, name)
    return found


def _own_step(step: Callable[[], object], case: Fields, device: torch.device, batch: int) -> Work:
    """Its first call shows which optimizers it has, and so which weights should move."""
    dtype, weights = devices.DTYPES[case["precision"]], []
    step = torch.compile(step) if case["compiled"] else step
    step = torch.autocast(device.type, dtype)(step) if dtype.itemsize == 2 else step
    last: list[object] = [None]

    def notice(optimizer: torch.optim.Optimizer, *_: object) -> None:
        weights.append(
            training.Watch(w for group in optimizer.param_groups for w in group["params"])
        )
        hook.remove()

    def keep() -> None:
        last[0] = step()

    def check() -> str | None:
        training.check_finite(last[0], "loss")
        if case["mode"] == "infer":
            return None
        return weights[0].check() if weights else "It has no optimizer, so no weights were checked."

    hook = register_optimizer_step_pre_hook(notice)
    return Work(keep, batch, count_flops=lambda: training.count_flops(step), check=check)


def work(case: Fields, device: torch.device, batch: int | None) -> Work:
    function = _function(case["workload"])
    parameters = inspect.signature(function).parameters
    offered: Fields = {"device": device, "mode": case["mode"]}
    for name in {"batch", "batch_size"} & parameters.keys():
        default = parameters[name].default
        offered[name] = batch = batch or (default if isinstance(default, int) else _DEFAULT_BATCH)
    made = function(**{name: value for name, value in offered.items() if name in parameters})
    if callable(made) and not isinstance(made, nn.Module):
        return _own_step(made, case, device, batch or 1)
    if not (
        isinstance(made, (tuple, list)) and 2 <= len(made) <= 4 and isinstance(made[0], nn.Module)
    ):
        raise Invalid(
            f"It returned {type(made).__name__}. Return (model, inputs), with a target or a loss "
            "function or both after them; or a function that takes one step."
        )
    model, inputs, *rest = made
    loss = rest.pop() if rest and callable(rest[-1]) else None
    batch = batch or next((len(tensor) for tensor in training.tensors(inputs) if tensor.ndim), 1)
    return training.work(
        Task(model, inputs, rest[0] if rest else None, loss), case, device, batch, False
    )
