"""Sizes against published closed forms: Narayanan et al. 2021 and Korthikanti et al. 2022."""

import pytest
from msgspec.structs import replace

from rungauge.errors import RungaugeError
from rungauge.prediction.planning.accelerators import ACCELERATORS, accelerator
from rungauge.prediction.planning.blocks import blocks, size
from rungauge.prediction.planning.constants import constants
from rungauge.prediction.planning.job import Job, Training, Transformer
from rungauge.prediction.planning.memory import memory
from rungauge.run.planned import Layout

A100 = ACCELERATORS["a100-80gb"]
L, H, A, S, V = 96, 12288, 96, 2048, 51200
GPT3 = Transformer(L, H, A, S, V)
STANDARD = Training(64, precision="fp16", attention="standard")


def test_parameters_and_operations_of_gpt3():
    assert size(GPT3).parameters == 12 * L * H**2 + (2 * L + 1) * H + (V + S) * H
    assert size(GPT3).flops == pytest.approx(72 * S * L * H**2 * (1 + S / 6 / H + V / 12 / L / H))


@pytest.mark.parametrize(
    ("sequence", "recompute", "factor"),
    [
        (False, "none", 10 + 24 / 8 + 5 * A * S / H / 8),
        (True, "none", 34 / 8 + 5 * A * S / H / 8),
        (False, "selective", 10 + 24 / 8),
        (True, "selective", 34 / 8),
        (False, "full", 2),
    ],
)
def test_a_layers_activations(sequence, recompute, factor):
    layout = Layout(tensor=8, micro_batch=2, sequence=sequence, recompute=recompute)
    assert blocks(GPT3, STANDARD, layout, A100).dense.kept_bytes == pytest.approx(
        S * 2 * H * factor
    )


@pytest.mark.parametrize(("interleave", "layers"), [(1, L), (3, L * (1 + 7 / 24))])
def test_the_first_stage_holds_a_whole_models_activations(interleave, layers):
    layout = Layout(1, 8, 8, interleave=interleave, sequence=True, recompute="selective")
    scores = 5 * A * S * S / 8
    held = memory(Job(GPT3, STANDARD), layout, A100).activations_bytes
    assert held == pytest.approx(layers * 34 * S * H / 8 + scores)


@pytest.mark.parametrize(
    ("sharding", "each"),
    [("none", 18), ("optimizer", 6 + 12 / 16), ("gradients", 2 + 16 / 16), ("full", 16 / 16)],
)
def test_bytes_for_each_parameter(sharding, each):
    held = memory(Job(GPT3, STANDARD), Layout(data=16, sharding=sharding), A100)
    state = held.weights_bytes + held.gradients_bytes + held.optimizer_bytes
    working_layers = {"gradients": 1, "full": 3}.get(sharding, 0) * 2 * 12 * H**2
    assert state == pytest.approx(each * size(GPT3).parameters + working_layers, rel=1e-4)


def test_expert_parallelism_divides_the_experts_but_not_their_work():
    model = Transformer(4, 1024, 8, 4096, experts=8, experts_per_token=2)
    whole, split = (
        blocks(model, STANDARD, Layout(data=8, expert=expert), A100).sparse.whole
        for expert in (1, 4)
    )
    assert whole.expert_parameters == 8 * 8 * 1024**2 == 4 * split.expert_parameters
    assert whole.forward.flops == split.forward.flops
    assert (whole.forward.exchanges, split.forward.exchanges) == (0, 2)


def test_flash_attention_skips_masked_scores():
    def busy(**changes):
        layer = blocks(replace(GPT3, **changes), Training(1), Layout(), A100).dense
        return layer.whole.forward.attention_s

    assert busy(causal=False) == pytest.approx(4 * S**2 * H / 312e12)
    assert busy() == busy(causal=False) / 2
    visible = sum(min(place + 0.5, 256) for place in range(S)) / S**2
    assert busy(window=256) == pytest.approx(busy(causal=False) * visible)


@pytest.mark.parametrize("stack", ["megatron", "pytorch"])
def test_newer_accelerators_are_faster_and_none_passes_its_peak(stack):
    devices = [accelerator(name) for name in ("V100 32GB", "a100_40gb", "H100", "b200")]
    rates = [own.peak("fp16") * constants(stack, own.family).matmul for own in devices]
    assert rates == sorted(rates)
    assert all(0.3 < constants(stack, own.family).matmul <= 1 for own in ACCELERATORS.values())


def test_unknown_accelerators_and_precisions_are_named():
    with pytest.raises(RungaugeError, match="Did you mean a100-40gb or a100-80gb"):
        accelerator("a100")
    with pytest.raises(RungaugeError, match="v100-32gb has no bf16"):
        accelerator("v100-32gb").peak("bf16")
