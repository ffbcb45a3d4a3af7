"""Turns a model and a batch into steps of training or inference, and checks that they were real."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils import flop_counter

from . import devices
from .models import Task
from .wire import Fields, Invalid
from .work import Work

_WATCHED = 4096  # Elements of each weight. A copy of them all would change what fits in memory.


def tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (Mapping, tuple, list)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors(item)


def _moved(value: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    if isinstance(value, Tensor):
        return value.to(device, dtype if value.is_floating_point() else None)
    if isinstance(value, Mapping):
        return {name: _moved(item, device, dtype) for name, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_moved(item, device, dtype) for item in value)
    return value


def _caller(model: Callable[..., Any], inputs: Any) -> Callable[[], Any]:
    if isinstance(inputs, Mapping):
        return lambda: model(**inputs)
    return (lambda: model(*inputs)) if isinstance(inputs, (tuple, list)) else lambda: model(inputs)


def _loss(output: Any, target: Any) -> Tensor:
    """The model's own, or else the usual one for the target's type."""
    own = output.get("loss") if isinstance(output, Mapping) else None
    first = next(tensors(output)) if own is None else own
    if first.ndim == 0:
        return first
    if target is None:
        return first.float().square().mean()
    if target.is_floating_point():
        return functional.mse_loss(first.float(), target.float().view_as(first))
    if first.shape[:-1] == target.shape:
        return functional.cross_entropy(first.flatten(0, -2), target.flatten())
    return functional.cross_entropy(first, target)


class Watch:
    """Tells afterwards whether these weights were trained."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self._before = [(weight, self._some(weight).clone()) for weight in weights]

    @staticmethod
    def _some(weight: Tensor) -> Tensor:
        return weight.detach().flatten()[:: weight.numel() // _WATCHED | 1]

    def check(self) -> str | None:
        if not all(self._some(weight).isfinite().all() for weight, _ in self._before):
            raise Invalid("Its weights are not finite.")
        sizes = [(w.numel(), not torch.equal(self._some(w), old)) for w, old in self._before]
        moved, whole = sum(size for size, did in sizes if did), sum(size for size, _ in sizes)
        if not moved:
            raise Invalid("Its weights did not move.")
        return f"Only {moved / whole:.0%} of its weights moved." if moved < 0.9 * whole else None


def check_finite(value: object, what: str) -> None:
    found = torch.tensor(value) if isinstance(value, float) else value
    if not all(tensor.isfinite().all() for tensor in tensors(found)):
        raise Invalid(f"Its {what} is not finite.")


def count_flops(step: Callable[[], object]) -> float:
    """Of products and convolutions. PyTorch's counter lacks the CPU's fused attention."""

    def attention(products: int) -> Callable[..., int]:
        def count(*shapes: Any, **_: Any) -> int:
            query, key = (
                shapes[:2] if products == 2 else shapes[1:3]
            )  # Backward has a gradient first.
            return int(2 * products * query.numel() * key[-2])

        return count

    aten = torch.ops.aten
    fused = {
        aten._scaled_dot_product_flash_attention_for_cpu: attention(2),
        aten._scaled_dot_product_flash_attention_for_cpu_backward: attention(5),
    }
    with flop_counter.FlopCounterMode(display=False, custom_mapping=fused) as counter:
        step()
    return float(counter.get_total_flops())


def _optimizer(model: nn.Module, workload: str, built_in: bool) -> torch.optim.Optimizer:
    if workload == "resnet50":
        return torch.optim.SGD(
            model.parameters(), 1e-3, momentum=0.9, weight_decay=1e-4, fused=True
        )
    return torch.optim.AdamW(model.parameters(), 1e-4, fused=built_in or None)


def work(task: Task, case: Fields, device: torch.device, batch: int | None, built_in: bool) -> Work:
    dtype, trains = devices.DTYPES[case["precision"]], case["mode"] == "train"
    wide = dtype if dtype == torch.float64 else None
    plain = task.model.to(device, wide).train(trains)
    inputs, target = _moved((task.inputs, task.target), device, wide)
    if any(map(nn.parameter.is_lazy, plain.parameters())):
        with torch.no_grad():
            _caller(plain, inputs)()
    model: Any = plain
    if trains and case["devices"] > 1:
        model = nn.parallel.DistributedDataParallel(plain, gradient_as_bucket_view=True)
    forward = _caller(torch.compile(model) if case["compiled"] else model, inputs)
    narrow = dtype.itemsize == 2
    mixed = torch.autocast(device.type, dtype if narrow else None, enabled=narrow)
    last: list[Any] = [None]

    def judge(output: Any) -> Tensor:
        if task.loss is None:
            return _loss(output, target)
        return task.loss(output) if target is None else task.loss(output, target)

    def infer() -> None:
        last[0] = None  # Or two outputs would be in memory at once.
        with torch.inference_mode(), mixed:
            last[0] = forward()

    def eager() -> None:
        with torch.set_grad_enabled(trains), mixed:
            output = _caller(plain, inputs)()
            if trains:
                torch.autograd.grad(judge(output), weights, allow_unused=True)

    found = Work(infer, batch, count_flops=lambda: count_flops(eager))
    if not trains:
        found.check = lambda: check_finite(last[0], "output")
        return found
    if not (weights := [weight for weight in plain.parameters() if weight.requires_grad]):
        raise Invalid("It has no weights to train. Add --mode infer.")
    optimizer, watch = _optimizer(plain, case["workload"], built_in), Watch(plain.parameters())
    # From the usual scale, the first steps would all overflow and be skipped.
    scaler = torch.amp.GradScaler(device.type, 256.0) if dtype == torch.float16 else None

    def train() -> None:
        with mixed:
            last[0] = loss = judge(forward())
        if scaler:
            scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
            scaler.step(optimizer)
            scaler.update()
        else:
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        optimizer.zero_grad()

    def check() -> str | None:
        check_finite(last[0], "loss")
        return watch.check()

    found.step, found.check = train, check
    return found
