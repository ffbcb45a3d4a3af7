import io
import os
import subprocess
import sys
from functools import partial

import pytest
import rig
import torch
from torch import nn
from torch.testing import assert_close

from rungauge import RungaugeError
from rungauge.methods.precision import SGD, AdamW

CASES = [
    (AdamW, {"lr": 0.01, "weight_decay": 0.5}),
    (AdamW, {"lr": 0.01, "betas": (0.5, 0.8), "eps": 0.1, "amsgrad": True, "maximize": True}),
    (SGD, {"lr": 0.01, "weight_decay": 0.5, "maximize": True}),
    (SGD, {"lr": 0.01, "momentum": 0.9, "dampening": 0.5}),
    (SGD, {"lr": 0.01, "momentum": 0.9, "nesterov": True}),
]


def parameter(*shape, dtype=torch.bfloat16):
    own = nn.Parameter(torch.ones(shape, dtype=dtype))
    own.grad = torch.ones_like(own)
    return own


def steps(optimizer, numbers):
    for number in numbers:
        random = torch.Generator().manual_seed(number)
        for group in optimizer.param_groups:
            for own in group["params"]:
                own.grad = torch.randn(own.shape, generator=random).to(own)
        optimizer.step()


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_the_mean_of_many_follows_pytorch_in_float64(kind, options):
    many, exact = parameter(4001, 5), parameter(5, dtype=torch.float64)
    optimizers = kind([many], **options), getattr(torch.optim, kind.__name__)([exact], **options)
    cycle = partial(torch.optim.lr_scheduler.OneCycleLR, max_lr=0.02, total_steps=31)
    schedulers = [cycle(own, cycle_momentum=kind is AdamW) for own in optimizers]
    for _ in range(30):
        many.grad[:] = exact.grad[:] = torch.randn(5).bfloat16()
        for own in (*optimizers, *schedulers):
            own.step()
    assert_close(many.double().mean(0), exact, rtol=0, atol=1.5e-3)
    for name, state in optimizers[0].state[many].items():
        if name != "step":
            assert state.dtype == torch.bfloat16
            assert_close(
                state.double().mean(0), optimizers[1].state[exact][name], rtol=5e-3, atol=2e-3
            )


def test_tiny_updates_and_slow_decay_are_not_lost():
    own, other = parameter(5000), parameter(5000)
    adam, sgd = AdamW([own]), SGD([other], lr=1e-4)
    for _ in range(500):
        adam.step()
        sgd.step()
        own.grad.zero_()
    assert adam.state[own]["exp_avg_sq"].double().mean() == pytest.approx(1e-3 * 0.999**499, 0.01)
    assert other.double().mean().item() == pytest.approx(0.95, abs=1e-3)


@pytest.mark.parametrize(("kind", "options"), [CASES[0], CASES[3]])
def test_resuming_is_exact_at_any_thread_count(kind, options, threads):
    def build(**more):
        own = [parameter(300_007), parameter(3, dtype=torch.float32), parameter(0), parameter(7, 9)]
        return own, kind([{"params": own[:3]}, {"params": own[3:], "lr": 0.1}], **options, **more)

    unbroken, optimizer = build(seed=7)
    steps(optimizer, range(2))
    torch.save((unbroken, optimizer.state_dict()), saved := io.BytesIO())
    steps(optimizer, range(2, 4))

    threads(2)
    resumed, optimizer = build()
    weights, state = torch.load(io.BytesIO(saved.getvalue()))
    for own, value in zip(resumed, weights, strict=True):
        own.data.copy_(value)
    optimizer.load_state_dict(state)
    steps(optimizer, range(2, 4))
    assert_close(resumed, unbroken, rtol=0, atol=0)


def test_it_takes_over_from_pytorchs_state():
    own = parameter(99, dtype=torch.float32)
    steps(theirs := torch.optim.AdamW([own]), range(5))
    copy = nn.Parameter(own.detach().clone())
    (ours := AdamW([copy])).load_state_dict(theirs.state_dict())
    steps(ours, [5])
    steps(theirs, [5])
    assert_close(copy, own, rtol=0, atol=2e-5)


def test_any_strides():
    whole = torch.ones(4, 6, 5, 10, dtype=torch.bfloat16)
    last = torch.ones(4, 6, 5, 5).bfloat16().contiguous(memory_format=torch.channels_last)
    gradient = torch.randint(-8, 8, last.shape).bfloat16()
    for view in (whole[..., ::2], last):
        own = nn.Parameter(view)
        own.grad = gradient
        SGD([own], lr=0.5, momentum=0.5).step()
        assert view.equal(1 - gradient / 2)
    assert (whole[..., 1::2] == 1).all()


def test_closures_nans_and_autograds_version_check():
    own = parameter(40)
    own.grad[:2] = torch.tensor([torch.nan, torch.inf])
    loss = (own * own).sum()
    assert AdamW([own]).step(torch.is_grad_enabled) is True
    assert own.isnan().tolist() == [True] * 2 + [False] * 38
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_replicas_stay_identical(start):
    job = [sys.executable, rig.PROGRAMS / "bf16_replicas.py"]
    output, errors = start(job).communicate()
    assert output.split() == ["True", "True"], errors


def test_a_refused_step_changes_nothing():
    sound, other = parameter(8), parameter(8)
    (optimizer := AdamW([sound, other], lr=0.5)).step()
    before = sound.clone()
    optimizer.state[other]["exp_avg"] = torch.zeros(4, dtype=torch.bfloat16)
    with pytest.raises(RungaugeError, match=r"exp_avg is \(4,\)"):
        optimizer.step()
    assert sound.equal(before)
    assert optimizer.state[sound]["step"] == 1


def test_refusals():
    sparse, freed = parameter(4), parameter(4)
    sparse.grad = sparse.grad.to_sparse()
    freed.untyped_storage().resize_(0)
    for call, message in [
        (lambda: AdamW([parameter(4)], lr=-1), "lr is -1"),
        (lambda: AdamW([{"params": [parameter(4)], "betas": (0.9, 1)}]), "beta is 1"),
        (lambda: SGD([parameter(4)], nesterov=True), "momentum"),
        (SGD([parameter(4, dtype=torch.float16)]).step, "float16"),
        (SGD([sparse]).step, "sparse"),
        (SGD([freed]).step, "freed"),
    ]:
        with pytest.raises(RungaugeError, match=message):
            call()


def test_the_gpu_kernels_in_tritons_interpreter():
    job = rig.python("triton_steps.py", "cpu")
    subprocess.run(job, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.gpu
def test_the_gpu_kernels_on_a_gpu():
    subprocess.run(rig.python("triton_steps.py", "cuda"), check=True)
    own = nn.Parameter(torch.ones(100_000, dtype=torch.bfloat16, device="cuda"))
    own.grad = torch.ones_like(own)
    AdamW([own], weight_decay=0).step()
    assert own.double().mean().item() == pytest.approx(0.999, abs=5e-5)
