import copy
import pickle
import tracemalloc

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from rungauge import RungaugeError
from rungauge.methods.convolution import Conv2d, Conv3d, accelerate, algorithms, tiled, tuning
from rungauge.methods.convolution.shape import Axis, Shape

SPECTRAL = ["fft", "tiled"]


def passes(layer, x, call=lambda layer, x: layer(x)):
    output = call(layer, x)
    error = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    wanted = [own for own in (x, *layer.parameters()) if own.requires_grad]
    return output, *torch.autograd.grad(output, wanted, error)


def check(layer, x, tolerance=1e-5, **how):
    """Against PyTorch's own layer in float64."""
    exact = copy.deepcopy(layer).double()
    exact.__class__ = nn.Conv3d if isinstance(layer, nn.Conv3d) else nn.Conv2d
    expected = passes(exact, x.detach().double().requires_grad_(x.requires_grad))
    for found, own in zip(passes(layer, x, **how), expected, strict=True):
        assert found.shape == own.shape
        assert (found - own).abs().max() <= tolerance * max(own.abs().max(), 1)


@pytest.mark.parametrize("algorithm", SPECTRAL)
@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_any_arguments(algorithm, random):
    torch.manual_seed(random.getrandbits(32))
    count, groups = random.choice([2, 3]), random.choice([1, 1, 2, 3])
    kernel, stride, dilation, padding = (
        [random.choice(choices) for _ in range(count)]
        for choices in (range(1, 7), (1, 1, 2, 3), (1, 1, 2, 3), (0, 0, 1, 2, 5))
    )
    sizes = [
        max((k - 1) * d + 1, 6) + random.randrange(5) for k, d in zip(kernel, dilation, strict=True)
    ]
    sizes[random.randrange(count)] += random.choice([0, 27, 60])
    if random.random() < 0.3:
        stride, padding = 1, random.choice(["same", "valid"])
    mode = random.choice(["zeros"] * 4 + ["reflect", "replicate", "circular"])
    channels = [groups * random.randint(1, 3) for _ in range(2)]
    layer = (Conv2d if count == 2 else Conv3d)(
        *channels, kernel, stride, padding, dilation, groups, random.random() < 0.5, mode,
        algorithm=algorithm,
    )  # fmt: skip
    batch = random.choice([(), (1,), (2,)])
    x = torch.randn(*batch, channels[0], *sizes, requires_grad=random.random() < 0.8)
    layer.weight.requires_grad_(not x.requires_grad or random.random() < 0.8)
    check(layer, x)
    assert layer.chosen.startswith(algorithm)


@pytest.mark.parametrize("limit", [1 << 30, 1 << 20])
def test_every_algorithm_agrees_and_keeps_to_its_limit(limit, threads, monkeypatch):
    monkeypatch.setattr(tiled, "_WAVE_BYTES", 0)
    monkeypatch.setattr(tiled, "_WAVE_TILES", 5)
    layer, x = nn.Conv3d(2, 3, 5, padding=2), torch.randn(2, 2, 17, 30, 41, requires_grad=True)
    shape = Shape(2, 2, 3, 1, tuple(Axis(size, 5, 1, 2, 1) for size in x.shape[2:]))
    expected, found = passes(layer, x), {}
    threads(3)
    for name, (convolve, _) in algorithms.available(shape, True, False, limit).items():
        found[name] = passes(layer, x, lambda own, x, f=convolve: f(x, own.weight, own.bias))
        for ours, theirs in zip(found[name], expected, strict=True):
            assert (ours - theirs).norm() < 1e-5 * theirs.norm(), name
        if not name.startswith("direct"):
            spectra = convolve(x, layer.weight, None).grad_fn.saved_tensors[2:]
            assert 0 < sum(own.nbytes for own in spectra) <= limit
    assert ("fft" in found) == (limit > 1 << 20)
    assert all(map(torch.equal, found["tiled"], found["tiled, tasks"]))


@pytest.mark.parametrize("algorithm", SPECTRAL)
def test_a_layer_used_twice_and_a_graph_used_twice(algorithm):
    layer = Conv2d(2, 2, 5, padding=2, algorithm=algorithm)
    x = torch.randn(1, 2, 20, 20, requires_grad=True)
    loss = layer(layer(x)).square().sum()
    [first] = torch.autograd.grad(loss, layer.weight, retain_graph=True)
    layer(2 * x).sum().backward()  # It would overwrite spectra that were given back too soon.
    assert torch.autograd.grad(loss, layer.weight)[0].equal(first)
    layer.algorithm = "direct"
    [direct] = torch.autograd.grad(layer(layer(x)).square().sum(), layer.weight)
    assert (first - direct).norm() < 1e-5 * direct.norm()


def test_later_steps_need_no_new_memory():
    layer, x = Conv3d(8, 8, 5, algorithm="tiled"), torch.randn(1, 8, 12, 12, 32, requires_grad=True)
    layer(x).sum().backward()
    layer(x).sum().backward()
    tracemalloc.start()
    layer(x).sum().backward()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000  # The kernels' spectra alone take at least twice that.


def test_second_derivatives():
    layer = Conv2d(1, 2, 3, stride=2, padding=1, algorithm="fft").double()
    x = torch.randn(1, 1, 5, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(layer._conv_forward, (x, layer.weight, layer.bias))


@pytest.mark.parametrize("algorithm", ["auto", *SPECTRAL])
def test_autocast_layouts_checkpoints_and_inference(algorithm):
    layer = Conv3d(3, 4, 5, algorithm=algorithm)
    x = torch.randn(2, 3, 8, 9, 10, requires_grad=True)
    with torch.autocast("cpu"):
        assert layer(x).dtype == layer(x.bfloat16()).dtype == torch.bfloat16
        check(layer, x, tolerance=0.02)
    check(layer, x, call=lambda layer, x: checkpoint(layer, x, use_reentrant=False))
    last = x.contiguous(memory_format=torch.channels_last_3d)
    assert layer(last).is_contiguous(memory_format=torch.channels_last_3d)
    assert layer(x).relu_().is_contiguous()
    with torch.inference_mode():
        inferred = layer(x.clone())
    torch.testing.assert_close(inferred, layer(x))
    torch.testing.assert_close(torch.func.vmap(layer)(x), layer(x))
    assert layer(x[:0]).shape == (0, 4, 4, 5, 6)


def test_accelerate_changes_nothing_else():
    class Own(nn.Conv2d):
        pass

    model = nn.Sequential(nn.Conv2d(1, 2, 7), nn.Sequential(nn.ReLU(), Own(2, 2, 1)))
    x, calls = torch.randn(1, 1, 20, 20), []
    before, parameters, names = model(x), list(model.parameters()), list(model.state_dict())
    hook = model[0].register_forward_hook(lambda *_: calls.append(1))
    assert accelerate(model, algorithm="tiled") is model
    torch.testing.assert_close(model(x), before)
    assert (type(model[0]), type(model[1][1]), calls) == (Conv2d, Own, [1])
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert list(model.state_dict()) == names
    hook.remove()
    assert pickle.loads(pickle.dumps(model[0]))(x).equal(model[0](x))


def test_the_fastest_is_chosen_once(monkeypatch):
    timed = []

    def seconds(convolve, _):
        timed.append(convolve)
        return 0.001 if isinstance(convolve.args[0], tiled.Tiled) else 0.01

    monkeypatch.setattr(tuning, "_seconds", seconds)
    monkeypatch.setattr(tuning, "_choices", {})
    layer = Conv3d(4, 4, 7)
    layer(torch.randn(1, 4, 20, 20, 32))
    assert layer.chosen.startswith("tiled")
    assert layer.weight.grad is None
    timed.clear()
    layer(torch.randn(1, 4, 20, 20, 31))
    assert not timed
    layer.memory_limit = 0
    layer(torch.randn(1, 4, 20, 20, 32))
    assert layer.chosen == "direct"


@pytest.mark.parametrize("algorithm", SPECTRAL)
def test_bad_inputs_get_pytorchs_own_errors(algorithm):
    layer, sound = Conv3d(2, 2, 5, algorithm=algorithm), torch.ones(1, 2, 8, 8, 8)
    for x in (sound[:, :1], sound[..., :4], sound[0, 0], sound.double(), sound.long()):
        with pytest.raises(RuntimeError):
            layer(x)
    layer.bias = nn.Parameter(torch.ones(3))
    with pytest.raises(RuntimeError, match="bias"):
        layer(sound)


def test_refusals():
    with pytest.raises(RungaugeError, match="algorithm is 'winograd'"):
        Conv2d(1, 1, 3, algorithm="winograd")
    with pytest.raises(RungaugeError, match="'1GB'"):
        accelerate(nn.ReLU(), memory_limit="1GB")
    with pytest.raises(RungaugeError, match="memory_limit=100"):
        Conv2d(1, 1, 3, algorithm="tiled", memory_limit=100)(torch.ones(1, 9, 9))


@pytest.mark.gpu
@pytest.mark.parametrize("algorithm", ["auto", "fft"])
def test_on_a_gpu(algorithm):
    layer = Conv3d(4, 6, 7, padding=3, groups=2, algorithm=algorithm, device="cuda")
    x = torch.randn(2, 4, 19, 20, 21, device="cuda", requires_grad=True)
    check(layer, x, tolerance=1e-4 if algorithm == "fft" else 1e-2)  # cuDNN may use TF32.


def test_a_vectorised_jacobian():
    plain, x = nn.Conv2d(1, 2, 3), torch.randn(1, 1, 5, 5)
    ours = accelerate(copy.deepcopy(plain), algorithm="fft")
    found, expected = (
        torch.autograd.functional.jacobian(f, x, vectorize=True) for f in (ours, plain)
    )
    torch.testing.assert_close(found, expected)
