"""Trains a float32 model as if its numbers were narrower.

Each layer computes in float32, which stands for the paper's wide accumulator, and is rounded once.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from rungauge.methods.arguments import ArgumentError, one_of, whole
from rungauge.methods.precision import formats, noise
from rungauge.methods.precision.formats import Format, FormatLike
from rungauge.methods.precision.rounding import ROUNDINGS, quantize


class _Rounded(torch.autograd.Function):
    """Rounds a value on its way forward, and its error on the way back."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, of_value: Any, of_error: Any) -> Any:
        ctx.of_error = of_error
        return of_value(value)

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> Any:
        # Through the same function, so that a second derivative passes.
        rounded: Any = _Rounded
        return rounded.apply(error, ctx.of_error, ctx.of_error), None, None


@dataclass
class _Rounder:
    """Has its own random stream, so that dropout and shuffling go as they would without it."""

    format: Format
    rounding: str
    stream: int
    calls: int = 0

    def __call__(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        self.calls += 1
        return quantize(x, self.format, self.rounding, out, seed=self.stream + self.calls)


class Emulation:
    """The hooks that `emulate` placed. `remove()`, or leaving a `with` block, takes them off."""

    def __init__(self, model: nn.Module, optimizer: Optimizer | None, *rounders: _Rounder) -> None:
        self._weights, self._activations, self._errors, self._updates = rounders
        self._before: list[tuple[Tensor, Tensor]] = []
        for parameter in model.parameters():
            if parameter.is_floating_point():
                self._weights(parameter, parameter)
        self._handles, self._active = [], True
        for module in model.modules():
            weighted = next(module.parameters(recurse=False), None) is not None
            if weighted:
                self._handles.append(module.register_forward_pre_hook(self._round_inputs))
            if weighted or module is model or next(module.children(), None) is None:
                self._handles.append(module.register_forward_hook(self._round_outputs))
        if optimizer:
            own = set(model.parameters())
            self._handles.append(optimizer.register_step_pre_hook(partial(self._remember, own)))
            self._handles.append(optimizer.register_step_post_hook(self._round_updates))

    def __deepcopy__(self, _: object) -> Self:
        """A copy of the model copies its hooks, which must end when these do."""
        return self

    def remove(self) -> None:
        self._active = False
        for handle in self._handles:
            handle.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def _round(self, value: Tensor) -> Any:
        if not (self._active and value.is_floating_point()) or value.is_nested:
            return value
        rounded: Any = _Rounded
        return rounded.apply(value, self._activations, self._errors)

    def _round_inputs(self, _: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """They may come from bare functions, such as a residual sum. Masks are left alone."""
        data = inputs[0] if inputs else None
        first = self._round(data) if isinstance(data, Tensor) else None

        def rounded(value: Tensor) -> Any:
            return first if value is data else self._round(value) if value.requires_grad else value

        return tuple(tree_map_only(Tensor, rounded, inputs))

    def _round_outputs(self, _: nn.Module, _inputs: object, outputs: Any) -> Any:
        return tree_map_only(Tensor, self._round, outputs)

    def _remember(self, own: set[nn.Parameter], optimizer: Optimizer, *_: object) -> None:
        stepped = (p for group in optimizer.param_groups for p in group["params"])
        self._before = [(p, p.detach().clone()) for p in stepped if p in own and p.requires_grad]

    @torch.no_grad()
    def _round_updates(self, *_: object) -> None:
        for parameter, before in self._before:
            update = parameter.sub_(before)
            self._weights(self._updates(update, update).add_(before), parameter)
        self._before = []


def emulate(
    model: nn.Module,
    optimizer: Optimizer | None,
    format: FormatLike,
    rounding: str = "stochastic",
    *,
    activations: FormatLike | None = None,
    errors: FormatLike | None = None,
    updates: FormatLike | None = None,
    seed: int = 0,
) -> Emulation:
    """Rounds the model's weights now, and from now on its activations, errors and updates.

    Each is in `format` unless it is given its own. For inference, `optimizer` is None.
    """
    if not isinstance(model, nn.Module) or not isinstance(optimizer, Optimizer | None):
        raise ArgumentError(
            f"emulate was given a {type(model).__name__} and a {type(optimizer).__name__}. "
            "Call emulate(model, optimizer, format), with None for no optimizer."
        )
    if any(nn.parameter.is_lazy(parameter) for parameter in model.parameters()):
        raise ArgumentError("The model has lazy parameters. Run it once before emulating it.")
    one_of("rounding", rounding, ROUNDINGS)
    seed = whole("seed", seed, 0)
    chosen = [format if own is None else own for own in (format, activations, errors, updates)]
    rounders = [
        _Rounder(formats.resolve(own), rounding, noise.key(seed, stream))
        for stream, own in enumerate(chosen)
    ]
    return Emulation(model, optimizer, *rounders)
