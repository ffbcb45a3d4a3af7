"""Limited precision beside memcpy, qtorch and PyTorch's fused AdamW, and Gupta et al.'s experiment.

Needs `pip install qtorch ninja`, a C++ compiler for qtorch, and Debian's dataset-fashion-mnist.
"""

import ctypes
from functools import partial

import torch
from harness import main, row
from linear_problems import fashion_mnist
from method_timing import QUICK, THREADS, first_call, gain, ms, race
from torch import nn

from rungauge.methods.precision import SGD, AdamW, FixedPoint, emulate, quantize

ELEMENTS = 1 << (18 if QUICK else 25)


def rounding(count):
    """qtorch has one thread, and no `out`."""
    from qtorch.quant import fixed_point_quantize, float_quantize

    torch.set_num_threads(1)
    x, out = torch.randn(ELEMENTS), torch.zeros(ELEMENTS)
    for name, format, peer in (
        ("bf16", "bf16", partial(float_quantize, x, 8, 7, "stochastic")),
        ("fixed point", FixedPoint(8, 8), partial(fixed_point_quantize, x, 16, 8)),
    ):
        calls = {
            "ours": partial(quantize, x, format, out=out),
            "fresh": partial(quantize, x, format),
            "memcpy": partial(ctypes.memmove, out.data_ptr(), x.data_ptr(), x.nbytes),
            "qtorch": peer,
        }
        times = race(calls, count)
        for ours, key, target in (
            ("ours", "memcpy", "0.7×"),
            ("ours", "qtorch", "20×"),
            ("fresh", "qtorch", ""),
        ):
            label = f"round to {name}" + ", without `out`" * (ours == "fresh")
            figure = f"{ms(times[ours])}, {gain(times[ours], times[key])}"
            row(label, target, figure, f"{key} {ms(times[key])}")


def adamw(count):
    def optimizer(kind, dtype, tensors, **options):
        parameters = [torch.randn(ELEMENTS // tensors, dtype=dtype) for _ in range(tensors)]
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        return kind(parameters, **options)

    def bytes_each(own):
        tensors = [t for p, state in own.state.items() for t in (p, p.grad, *state.values())]
        return sum(t.nbytes for t in tensors if torch.is_tensor(t)) / ELEMENTS

    for tensors in (8, 256):
        ours = optimizer(AdamW, torch.bfloat16, tensors)
        peer = optimizer(torch.optim.AdamW, torch.float32, tensors, fused=True)
        for threads in THREADS:
            torch.set_num_threads(threads)
            times = race({"ours": ours.step, "peer": peer.step}, count, 0.15)
            figure = f"{ms(times['ours'])}, {gain(times['ours'], times['peer'])}"
            row(f"AdamW, {tensors} tensors, {threads} threads", "2×", figure, ms(times["peer"]))
    row("bytes for each parameter", "half", f"{bytes_each(ours):.0f}", f"{bytes_each(peer):.0f}")


def accuracy(_):
    """The paper's network, two hidden layers of 1,000 ReLUs, by SGD on batches of 100."""
    torch.set_num_threads(THREADS[-1])
    (images, labels), test = (map(torch.as_tensor, fashion_mnist(p)) for p in ("train", "t10k"))
    (test_images, test_labels), steps = test, 5 if QUICK else 1800

    def score(format=None, rounding=None, dtype=torch.float32, kind=torch.optim.SGD):
        torch.manual_seed(0)
        hidden = [nn.Linear(784, 1000), nn.ReLU(), nn.Linear(1000, 1000), nn.ReLU()]
        model = nn.Sequential(*hidden, nn.Linear(1000, 10))
        for name, parameter in model.named_parameters():
            nn.init.normal_(parameter, std=0.01 * name.endswith("weight"))
        # The mean's 1/100 is in the rate, so that each image's error keeps its own size.
        optimizer = kind(model.to(dtype).parameters(), lr=0.1 / 100)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        if format:
            emulate(model, optimizer, format, rounding)
        for batch in torch.randint(len(images), (steps, 100)):
            optimizer.zero_grad()
            logits = model(images[batch].to(dtype)).float()
            nn.functional.cross_entropy(logits, labels[batch], reduction="sum").backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            return f"{(model(test_images.to(dtype)).argmax(1) == test_labels).float().mean():.2%}"

    row("accuracy, float32", "", score(), "")
    for format in (FixedPoint(8, 8), FixedPoint(6, 10)):
        both = score(format, "stochastic"), f"nearest {score(format, 'nearest')}"
        row(f"accuracy, {format}", "within 0.5 points", *both)
    both = score(dtype=torch.bfloat16, kind=SGD), f"torch.optim {score(dtype=torch.bfloat16)}"
    row("accuracy, bf16 model and SGD", "within 0.5 points", *both)


def compiling(_):
    setup = "import torch; from rungauge.methods.precision import *; x = torch.ones(9)"
    first_call("quantize", setup, "quantize(x, 'bf16')")
    setup += "; p = x.bfloat16(); p.grad = p.clone(); optimizer = AdamW([p])"
    first_call("AdamW", setup, "optimizer.step()")


if __name__ == "__main__":
    main(__doc__, rounding, adamw, compiling, on_request=[accuracy])
