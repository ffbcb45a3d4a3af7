"""Convolution's forward and backward passes, beside PyTorch in the faster of its two layouts.

The network needs `pip install nibabel` and Debian's mricron-data.
"""

import copy
import statistics
import sys
from functools import partial

import torch
from harness import ROOT, main, row
from method_timing import QUICK, THREADS, first_call, gain, ms, race
from torch import nn

from rungauge.methods.convolution import accelerate, algorithms
from rungauge.methods.convolution.shape import Axis, Shape

sys.path.append(str(ROOT / "examples"))
LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
SHAPES = [(4, 12)] if QUICK else [(8, 32), (16, 32), (32, 32), (8, 64), (16, 48)]


def contest(label, target, model, x, step, count):
    """Both sides get both layouts. `step(model, x)` returns the tensors to compare."""
    calls, models = {}, {}
    for side, prepare in (("torch", lambda own: own), ("ours", accelerate)):
        for layout in (torch.contiguous_format, LAST[x.ndim]):
            own = models[side, layout] = prepare(copy.deepcopy(model).to(memory_format=layout))
            given = x.detach().contiguous(memory_format=layout).requires_grad_(x.requires_grad)
            calls[side, layout] = partial(step, own, given)
    times = race(calls, count)
    peer, ours = (
        min((key for key in times if key[0] == side), key=lambda key: statistics.median(times[key]))
        for side in ("torch", "ours")
    )
    pairs = zip(calls[ours](), calls[peer](), strict=True)
    error = max(float((a - b).norm() / b.norm()) for a, b in pairs)
    chosen = dict.fromkeys(m.chosen for m in models[ours].modules() if hasattr(m, "chosen"))
    figure = f"{ms(times[ours])}, {gain(times[ours], times[peer])}"
    row(label, target, f"{figure}, error {error:.0e} ({'; '.join(chosen)})", ms(times[peer]))


def passes(layer, x):
    output = layer(x)
    return output.detach(), *torch.autograd.grad(output, [x, layer.weight], x.detach())


def layers(kernels, count, shapes=SHAPES, kind=nn.Conv3d, batch=1):
    torch.set_num_threads(THREADS[-1])
    for kernel in kernels:
        target = "3×" if kernel >= 9 else "2×" if kernel >= 7 else "0.95×"
        for channels, side in shapes:
            layer = kind(channels, channels, kernel, padding=kernel // 2)
            sides = [side] * len(layer.kernel_size)
            x = torch.randn(batch, channels, *sides, requires_grad=True)
            label = f"kernel {kernel}, {'×'.join(map(str, x.shape))}"
            contest(label, target if kind is nn.Conv3d else "0.95×", layer, x, passes, count)


def small(count):
    layers((3, 5), count)
    layers((3, 7, 15, 31), count, [(4, 16) if QUICK else (16, 128)], nn.Conv2d, batch=4)


def large(count):
    layers((7, 9), min(count, 5))


def huge(count):
    layers((11,), min(count, 3))


def schedules(count):
    """Each algorithm by itself, which shows where the task graph beats parallel loops."""
    torch.set_num_threads(THREADS[-1])
    for channels, side in [(3, 32), *SHAPES]:
        layer = nn.Conv3d(channels, channels, 7, padding=3)
        x = torch.randn(1, channels, side, side, side, requires_grad=True)
        shape = Shape(1, channels, channels, 1, (Axis(side, 7, 1, 3, 1),) * 3)

        def both(convolve, layer=layer, x=x):
            torch.autograd.grad(convolve(x, layer.weight, None), [x, layer.weight], x.detach())

        offered = algorithms.available(shape, True, False, 1 << 30)
        times = race(
            {name: partial(both, own) for name, (own, _) in offered.items()}, min(count, 5)
        )
        row(f"{channels}×{side}³", "", "; ".join(f"{n} {ms(t)}" for n, t in times.items()), "")


def network(count):
    """A training step of the example's network, but for the optimizer, on a whole head."""
    import segment_mri

    torch.set_num_threads(THREADS[-1])
    head, brain = segment_mri.volumes(12 if QUICK else 3)

    def step(model, x):
        loss = nn.functional.binary_cross_entropy_with_logits(logits := model(x), brain)
        return logits.detach(), torch.autograd.grad(loss, list(model.parameters()))[0]

    label = f"network on an MRI of {'×'.join(map(str, head.shape[2:]))}"
    contest(label, "", segment_mri.network(), head, step, min(count, 5))


def compiling(_):
    setup = "import torch; from rungauge.methods.convolution import Conv3d"
    setup += "; x = torch.ones(1, 16, 32, 32, 32, requires_grad=True)"
    first_call("with tuning", setup, "Conv3d(16, 16, 7, padding=3)(x).sum().backward()")


if __name__ == "__main__":
    main(__doc__, large, compiling, on_request=[small, huge, network, schedules])
