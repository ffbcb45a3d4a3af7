"""Work that one of `rungauge.methods` does faster."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rungauge.analysis import sources
from rungauge.analysis.findings.finding import WORTH_FIXING, Finding, placed
from rungauge.analysis.study import Study
from rungauge.run.records import Phase
from rungauge.units import format_seconds

Sizes = tuple[int, ...]

_OPTIMIZER_GAIN = 2
_BRIEFEST_OPTIMIZER_S = 0.002  # Less is the cost of calls, which narrower numbers do not lower.
_KERNEL_GAINS = ((9**3, 5), (7**3, 3))  # From this many taps.

# Ours have the same names as PyTorch's, but call none of these operators.
_TORCH_OPTIMIZER = r"""
SELECT regexp_extract(s.name, '#(\w+)', 1), bool_or(contains(o.name, '_fused_'))
FROM _spans s JOIN _operators o ON o.parent = s.id
WHERE regexp_full_match(s.name, 'Optimizer\.step#(AdamW?|SGD)\.step') AND s.process = $1
  AND o.process = $1 AND regexp_full_match(o.name, 'aten::((_foreach_)?add(cdiv)?|_fused_\w+)_')
GROUP BY 1 ORDER BY count(*) DESC LIMIT 1"""

_CONVOLUTIONS = """
SELECT name, inputs, step, duration_ns FROM _operators
WHERE name IN ('aten::conv2d', 'aten::conv3d', 'aten::convolution_backward') AND process = ?
  AND inputs IS NOT NULL AND step IS NOT NULL AND duration_ns IS NOT NULL"""
_ACCELERATED = "SELECT 1 FROM _name WHERE contains(text, 'rungauge/methods/convolution/') LIMIT 1"


def optimizer_step(study: Study) -> Iterator[Finding]:
    if (grid := study.grid) is None:
        return
    by_rank = grid.phases[:, :, Phase.OPTIMIZER].mean(axis=1)
    spent_s, part = float(by_rank.min()), grid.parts[int(by_rank.argmin())]
    saving_s = spent_s * (1 - 1 / _OPTIMIZER_GAIN)
    if saving_s < WORTH_FIXING * study.span_s or spent_s < _BRIEFEST_OPTIMIZER_S:
        return
    for name, fused in study.run.rows(_TORCH_OPTIMIZER, [part.process])[1]:
        line = sources.hottest(
            sources.during(study.run, part.process, part.host.covers[Phase.OPTIMIZER - 1])
        )
        ours = "SGD" if name == "SGD" else "AdamW"
        yield Finding(
            id="optimizer-step",
            message=f"{name} takes {format_seconds(spent_s)} of each step{placed(line, ', ')}.",
            advice=f"Convert the model to bfloat16 and use rungauge.methods.precision.{ours}, "
            "which moves half the bytes in one pass and rounds stochastically to keep the accuracy."
            + " Its weight decay is decoupled, unlike Adam's." * (name == "Adam")
            + f" To stay in float32, pass fused=True to {name}." * (not fused),
            saving_s=saving_s,
            share=saving_s / study.span_s,
            source=line.place,
        )


class _Call(NamedTuple):
    tensors: list[Sizes]  # The error if it is a backward call, then the input and the weight.
    step: int
    duration_ns: int


def _calls(study: Study, process: int) -> Iterator[_Call]:
    for name, inputs, step, duration_ns in study.run.rows(_CONVOLUTIONS, [process])[1]:
        shapes = [tuple(map(int, own.split(","))) for own in re.findall(r"\[(\d[\d,]*)", inputs)]
        if len(shapes) >= (wanted := 3 if name.endswith("backward") else 2):
            yield _Call(shapes[:wanted], step, duration_ns)


def _gain(error: Sizes, x: Sizes, weight: Sizes) -> int:
    """Spectra give every position, so a stride divides the taps that they save."""
    axes = zip(x[2:], weight[2:], error[2:], strict=False)
    strides = (max(round((size - taps) / max(outputs - 1, 1)), 1) for size, taps, outputs in axes)
    taps = math.prod(weight[2:]) / math.prod(strides) * (math.prod(error[2:]) > 1)
    return next((gain for least, gain in _KERNEL_GAINS if taps >= least), 1)


def large_kernels(study: Study) -> Iterator[Finding]:
    """Only on the CPU, where the gain is measured, and only in the steps that have shapes."""
    part = next(iter(study.steppers), None)
    if part is None or part.work or not part.series:
        return
    durations = dict(zip(part.series.numbers.tolist(), part.series.durations.tolist(), strict=True))
    run, calls = study.run, [call for call in _calls(study, part.process) if call.step in durations]
    # A transposed convolution has the same backward operator, but another forward one.
    plain = {own[-1] for own, _, _ in calls if len(own) == 2}
    gains = {own[-1]: _gain(*own) for own, _, _ in calls if len(own) == 3 and own[-1] in plain}
    whole_ns = max(sum(durations[step] for step in {call.step for call in calls}), 1)
    shares: dict[Sizes, float] = defaultdict(float)
    for (*_, weight), _step, duration_ns in calls:
        if gains.get(weight, 1) > 1:
            shares[weight] += duration_ns / whole_ns
    share = sum(own * (1 - 1 / gains[weight]) for weight, own in shares.items())
    if share < WORTH_FIXING or run.query(_ACCELERATED):
        return
    line = sources.hottest(
        sources.under(run, r"torch/nn/modules/conv\.py:")
        or sources.during(run, part.process, part.host.covers[Phase.BACKWARD - 1])
    )
    costliest = sorted(shares, key=shares.__getitem__, reverse=True)[:3]
    kernels = " and ".join(dict.fromkeys("×".join(map(str, own[2:])) for own in costliest))
    yield Finding(
        id="large-kernels",
        message=f"Convolutions with {kernels} kernels take "
        f"{format_seconds(sum(shares.values()) * study.span_s)} of each step{placed(line, ', ')}.",
        advice="Call rungauge.methods.convolution.accelerate(model), which computes them through "
        "their spectra wherever that measures faster.",
        saving_s=share * study.span_s,
        share=share,
        source=line.place,
    )
