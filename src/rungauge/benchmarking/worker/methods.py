"""rungauge's training methods as workloads, each beside what it replaces.

`METHODS` maps a workload's name to its variants, the baseline first. A builder gets the device and
whether the preset is small, and returns the `Work` of one step. The planner reads this table, so
builders import what they need themselves, `rungauge.methods` by its full name.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .work import Work


class Method(NamedTuple):
    variants: dict[str, Callable[[Any, bool], Work]]
    packages: tuple[str, ...] = ()  # What it needs beyond PyTorch and rungauge: "sklearn".
    cpu_only: bool = False


def _adamw(ours: bool, device: Any, small: bool) -> Work:
    import torch

    from rungauge.methods.precision import AdamW

    count, dtype = 4 if small else 32, torch.bfloat16 if ours else torch.float32
    parameters = [torch.randn(1 << 20, device=device, dtype=dtype) for _ in range(count)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    optimizer = AdamW(parameters) if ours else torch.optim.AdamW(parameters, fused=True)
    # Weights and both moments are read and written, and gradients read.
    return Work(optimizer.step, bytes=7 * sum(parameter.nbytes for parameter in parameters))


def _convolution(variant: str, device: Any, small: bool) -> Work:
    import torch

    from rungauge.methods.convolution import accelerate

    channels, side = (8, 26) if small else (16, 48)
    layout = torch.channels_last_3d if variant == "channels-last" else torch.contiguous_format
    layer: Any = torch.nn.Conv3d(channels, channels, 7, padding=3, device=device)
    layer = accelerate(layer) if variant == "znn" else layer.to(memory_format=layout)
    x = torch.randn(1, channels, side, side, side, device=device).contiguous(memory_format=layout)
    error, wanted = torch.randn_like(x), [x.requires_grad_(), *layer.parameters()]
    return Work(lambda: torch.autograd.grad(layer(x), wanted, error), samples=1)


def _linear(ours: bool, _: Any, small: bool) -> Work:
    """A step is a whole fit, with the fewest epochs that come within 0.5% of the least loss."""
    import numpy as np
    import torch
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression, SGDClassifier

    from rungauge.methods.sgd import HogBatchClassifier

    rows, features, entries = (20_000, 5_000, 40) if small else (200_000, 47_000, 75)
    random, alpha = np.random.default_rng(0), 3 / rows
    words = (features ** random.random(rows * entries)).astype(np.int32)  # By Zipf's law.
    starts = np.arange(rows + 1, dtype=np.int32) * entries
    X = sparse.csr_array((np.log1p(words, dtype=np.float32), words, starts), (rows, features))
    X.sum_duplicates()
    X.data /= np.sqrt(np.square(X.data).sum() / rows)
    margins = X @ random.standard_normal(features)
    y = np.sign(4 * (margins - margins.mean()) / margins.std() + random.logistic(size=rows))

    def loss(model: Any) -> Any:
        penalty = alpha / 2 * np.square(model.fit(X, y).coef_).sum()
        return np.logaddexp(0, -y * model.decision_function(X)).mean() + penalty

    goal = 1.005 * loss(LogisticRegression(C=1 / (alpha * rows), tol=1e-6, max_iter=500))
    kind = HogBatchClassifier if ours else SGDClassifier
    model = kind("log_loss", alpha=alpha, tol=None, random_state=0, n_jobs=torch.get_num_threads())
    epochs = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64)
    reached = any(loss(model.set_params(max_iter=count)) <= goal for count in epochs)
    warning = (
        None if reached else f"It was not within 0.5% of the least loss in {epochs[-1]} epochs."
    )
    return Work(lambda: model.fit(X, y), samples=rows, check=lambda: warning)


METHODS = {
    "bf16-adamw": Method({"fused-fp32": partial(_adamw, False), "bf16": partial(_adamw, True)}),
    "hogbatch": Method(
        {"SGDClassifier": partial(_linear, False), "hogbatch": partial(_linear, True)},
        packages=("sklearn",),
        cpu_only=True,
    ),
    "znn": Method(
        {name: partial(_convolution, name) for name in ("torch", "channels-last", "znn")}
    ),
}
