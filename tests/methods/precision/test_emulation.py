import copy

import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

from rungauge import RungaugeError
from rungauge.methods.precision import FixedPoint, emulate, sweep


def nearest(x, fraction_bits):
    return (x * 2**fraction_bits).round() / 2**fraction_bits


def test_one_step_by_hand():
    layer, x, error = nn.Linear(5, 3, bias=False), torch.randn(4, 5), torch.randn(4, 3)
    weight, optimizer = nearest(layer.weight.detach(), 8), torch.optim.SGD(layer.parameters(), 0.25)
    own = {"activations": FixedPoint(8, 4), "errors": FixedPoint(8, 3), "updates": FixedPoint(8, 6)}
    with emulate(layer, optimizer, FixedPoint(8, 8), "nearest", **own):
        output = layer(x.requires_grad_())
        output.backward(error)
        optimizer.step()
    assert output.equal(nearest(nearest(x, 4) @ weight.T, 4))
    assert x.grad.equal(nearest(nearest(error, 3) @ weight, 3))
    assert layer.weight.equal(weight + nearest(-0.25 * nearest(error, 3).T @ nearest(x, 4), 6))
    assert layer(x).equal(x @ layer.weight.T)


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.recurrent = nn.Embedding(9, 8), nn.LSTM(8, 8)
        self.attention, self.relu = nn.TransformerEncoderLayer(8, 2, 16, 0), nn.ReLU(inplace=True)

    def forward(self, words):
        mask = nn.Transformer.generate_square_subsequent_mask(len(words))
        states, _ = self.recurrent(self.words(words))
        return {"states": self.relu(self.attention(states, mask)) * 0.3}


def test_any_module():
    model, words = Assorted(), torch.randint(9, (5, 2))
    optimizer, exact = torch.optim.Adam(model.parameters()), model(words)["states"]
    state = torch.get_rng_state()
    emulate(model, optimizer, FixedPoint(4, 10))
    states = model(words)["states"]
    states.sum().backward()
    optimizer.step()
    assert 0 < (states - exact).abs().max() < 0.02
    assert all(own.equal(nearest(own, 10)) for own in (states, *model.parameters()))
    assert torch.get_rng_state().equal(state)


def test_stochastic_rounding_trains_where_nearest_fails():
    images, labels = map(torch.as_tensor, load_digits(return_X_y=True))
    images = images.float() / 16

    def build():
        model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
        return model, torch.optim.SGD(model.parameters(), 0.004)

    def train(model, optimizer):
        for batch in torch.randint(len(images), (200, 32)):
            optimizer.zero_grad()
            F.cross_entropy(model(images[batch]), labels[batch], reduction="sum").backward()
            optimizer.step()
        return (model(images).argmax(1) == labels).float().mean()

    formats = [FixedPoint(6, 10), FixedPoint(6, 6), FixedPoint(1, 1)]
    found = sweep(build, train, formats, tolerance=0.1)
    assert found.baseline > 0.8
    assert [trial.keeps_accuracy for trial in found.trials] == [False, True, True]
    assert found.narrowest == FixedPoint(6, 6)
    assert sweep(build, train, formats[1:2], "nearest", tolerance=0.1).narrowest is None


def test_refusals():
    with pytest.raises(RungaugeError, match="None for no optimizer"):
        emulate(nn.ReLU(), "bf16", "nearest")
    with pytest.raises(RungaugeError, match="lazy"):
        emulate(nn.LazyLinear(3), None, "bf16")
    with pytest.raises(RungaugeError, match="'bf15'"):
        sweep(None, None, ["bf15"])


def test_second_derivatives_layouts_and_copies_survive():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), torch.randn(5, 3, requires_grad=True)

    def penalty_gradient():
        [slope] = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), model[0].weight)[0]

    expected = penalty_gradient()
    with emulate(model, None, "fp16"):
        torch.testing.assert_close(penalty_gradient(), expected, rtol=0.02, atol=0.02)
        best = copy.deepcopy(model)
    assert torch.equal(best(x), model(x))
    convolution = nn.Conv2d(2, 4, 1).to(memory_format=torch.channels_last)
    with emulate(convolution, None, "bf16"):
        image = torch.randn(1, 2, 3, 3).contiguous(memory_format=torch.channels_last)
        assert convolution(image).permute(0, 2, 3, 1).view(-1, 4).shape == (9, 4)
