"""A pooling network's output at every position of a sliding window, in one pass.

Pooling becomes filtering, which keeps every offset, and later layers are dilated to match.
"""

import copy
from collections.abc import Iterator
from typing import Any

from torch import nn

from rungauge.methods.arguments import ArgumentError
from rungauge.methods.convolution.shape import Sizes

_POINTWISE = (
    *(nn.Identity, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU),
    *(nn.Mish, nn.Sigmoid, nn.Tanh, nn.Softplus, nn.Hardtanh, nn.Hardswish, nn.Hardsigmoid),
    *(nn.Dropout, nn.Dropout2d, nn.Dropout3d, nn.BatchNorm2d, nn.BatchNorm3d),
)


class MaxFilter2d(nn.MaxPool2d):
    """The maximum of a window at every position."""

    def __init__(self, kernel_size: Any, dilation: Any = 1) -> None:
        super().__init__(kernel_size, stride=1, dilation=dilation)


class MaxFilter3d(nn.MaxPool3d):
    """The maximum of a window at every position."""

    def __init__(self, kernel_size: Any, dilation: Any = 1) -> None:
        super().__init__(kernel_size, stride=1, dilation=dilation)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    if type(module).forward is nn.Sequential.forward:
        assert isinstance(module, nn.Sequential)
        for child in module:
            yield from _layers(child)
    else:
        yield module


def _times(left: Sizes, right: Sizes, count: int) -> tuple[int, ...]:
    first, second = ((own,) * count if isinstance(own, int) else own for own in (left, right))
    return tuple(a * b for a, b in zip(first, second, strict=True))


def _dilated(layer: Any, spacing: tuple[int, ...]) -> nn.Module:
    count = len(spacing)
    padded = layer.padding != "valid" and (
        layer.padding == "same" or any(_times(layer.padding, 1, count))
    )
    if padded or getattr(layer, "ceil_mode", False):
        raise ArgumentError(
            f"{layer} pads each window, which one pass over them all cannot do. Use no padding."
        )
    dilation = _times(layer.dilation, spacing, count)
    if isinstance(layer, nn.MaxPool2d | nn.MaxPool3d):
        return (MaxFilter2d if count == 2 else MaxFilter3d)(layer.kernel_size, dilation)
    dense: nn.Conv2d = copy.copy(layer)  # It shares the parameters.
    dense.stride, dense.dilation = (1,) * count, dilation
    return dense


def sliding_window(model: nn.Module) -> nn.Sequential:
    """A network whose output at each position is `model`'s for the window that starts there.

    `model` is a Sequential of unpadded convolutions, max-pooling and pointwise layers. The two
    share their parameters, so training either trains both.
    """
    layers = []
    spacing: Sizes = 1
    for layer in _layers(model):
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.Conv3d | nn.MaxPool3d):
            count = 2 if isinstance(layer, nn.Conv2d | nn.MaxPool2d) else 3
            layers.append(_dilated(layer, _times(spacing, 1, count)))
            spacing = _times(spacing, layer.stride, count)
        elif isinstance(layer, _POINTWISE) or (
            isinstance(layer, nn.Softmax | nn.LogSoftmax) and layer.dim == 1
        ):
            layers.append(layer)
        else:
            raise ArgumentError(
                f"sliding_window cannot slide a {type(layer).__name__}. Give it a Sequential of "
                "convolutions, max-pooling and pointwise layers; a Linear can be a convolution."
            )
    dense = nn.Sequential(*layers)
    dense.training = model.training
    return dense
