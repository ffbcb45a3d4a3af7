import itertools

import pytest
import torch
from torch import nn

from rungauge import RungaugeError
from rungauge.methods.convolution import accelerate, sliding_window


def test_it_equals_the_network_on_every_window():
    model = nn.Sequential(
        nn.Sequential(nn.Conv3d(1, 3, 3), nn.ReLU(), nn.MaxPool3d((1, 2, 2))),
        nn.Conv3d(3, 2, 2, stride=(2, 1, 1), dilation=(1, 1, 2)),
        nn.MaxPool3d(2),
        nn.Conv3d(2, 2, (1, 2, 2)),
    )
    window, x = (6, 12, 14), torch.randn(1, 1, 8, 16, 19)
    corners = list(itertools.product(range(3), range(5), range(6)))
    crops = [x[(..., *(slice(a, a + n) for a, n in zip(c, window, strict=True)))] for c in corners]
    each = model(torch.cat(crops)).flatten(1).T.reshape(1, 2, 3, 5, 6)
    dense = accelerate(sliding_window(model), algorithm="tiled")(x)
    torch.testing.assert_close(dense, each)
    gradients = [torch.autograd.grad(y.square().sum(), model.parameters()) for y in (dense, each)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    assert (type(model[1]), model[1].stride) == (nn.Conv3d, (2, 1, 1))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Conv2d(1, 1, 3, padding="same"), "pads"),
        (nn.MaxPool2d(2, padding=1), "pads"),
        (nn.GroupNorm(1, 1), "GroupNorm"),
    ],
)
def test_what_would_differ_is_refused(layer, message):
    with pytest.raises(RungaugeError, match=message):
        sliding_window(nn.Sequential(layer))
