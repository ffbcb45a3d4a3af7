"""AdamW and SGD whose weights and state are bf16, kept unbiased by stochastic rounding."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.optim.optimizer import Optimizer, ParamsT

from rungauge import extras
from rungauge.methods.arguments import ArgumentError, number, whole
from rungauge.methods.precision import cpu_steps, noise, pages
from rungauge.methods.precision.update import AdamRule, SgdRule, Update

Group = dict[str, Any]
_PLAIN = (Tensor, torch.nn.Parameter)


def _backend(device: torch.device) -> Callable[[Sequence[Update]], None]:
    if device.type == "cpu":
        return cpu_steps.apply
    extras.load("triton", "A bf16 optimizer on a GPU")
    from rungauge.methods.precision import gpu_steps

    return gpu_steps.apply


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) and value.numel() == 1 else value


def _check(parameter: Tensor, tensors: dict[str, Tensor]) -> None:
    """Kernels get bare addresses, so this is all that stands between a mistake and memory."""
    shape, device = parameter.shape, parameter.device
    if not (parameter.is_cpu or parameter.is_cuda):
        raise ArgumentError(f"A parameter is on {device}. Use the CPU or CUDA.")
    for place, (name, tensor) in enumerate(tensors.items()):
        if type(tensor) not in _PLAIN or tensor.layout is not torch.strided:
            raise ArgumentError(
                f"{name} is a {tensor.layout} {type(tensor).__name__}. Use torch.optim for sparse "
                "gradients and for tensor subclasses, such as FSDP's."
            )
        if (dtype := tensor.dtype) is not torch.bfloat16 and (place > 1 or dtype != torch.float32):
            raise ArgumentError(f"{name} is {dtype}. Convert it with .to(torch.bfloat16).")
        if place and (tensor.shape != shape or tensor.device != device):
            raise ArgumentError(
                f"{name} is {tuple(tensor.shape)} on {tensor.device}, for a parameter that is "
                f"{tuple(shape)} on {device}. Make the optimizer after moving the model, and load "
                "only this model's state."
            )
        if tensor.data_ptr() <= 4 * int(tensor.storage_offset()) and tensor.numel():
            raise ArgumentError(f"{name} has had its memory freed. Restore it before the step.")


def _flat(tensors: list[Tensor], copies: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
    """Contiguous in one order. Those that had to be copied and will be written go to `copies`."""
    if all(map(Tensor.is_contiguous, tensors)):
        return tensors
    order = sorted(range(tensors[0].ndim), key=tensors[0].stride, reverse=True)  # Channels-last.
    views = [tensor.permute(order) for tensor in tensors]
    flat = [view.contiguous() for view in views]
    pairs = enumerate(zip(views, flat, strict=True))
    copies += [(view, own) for place, (view, own) in pairs if own is not view and place != 1]
    return flat


class _Due(NamedTuple):
    position: int
    group: Group
    state: dict[str, Any]
    tensors: list[Tensor]  # The parameter, its gradient, and such state as it has so far.


class _Fused(Optimizer):
    """The random bits depend on the seed, the parameter's position and its step, and on nothing
    else. So replicas stay identical, and a resumed run repeats an unbroken one."""

    def _rule(self, group: Group, step: int, first: bool) -> AdamRule | SgdRule:
        raise NotImplementedError

    def _state_names(self, group: Group) -> tuple[str, ...]:
        raise NotImplementedError

    def _check_group(self, group: Group) -> None:
        whole("seed", group["seed"], 0)
        for name in ("lr", "weight_decay"):
            number(name, _scalar(group[name]))

    def add_param_group(self, param_group: Group) -> None:
        self._check_group(self.defaults | param_group)
        super().add_param_group(param_group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Loading casts state to its parameter's type, and it may come from torch.optim."""
        super().__setstate__(state)
        for group in self.param_groups:
            group.setdefault("seed", self.defaults["seed"])
        for own in self.state.values():
            for name, value in own.items():
                if name == "step":
                    own[name] = int(value)
                elif isinstance(value, Tensor):
                    own[name] = value.to(torch.bfloat16, copy=True)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Changes nothing unless every tensor is sound."""
        with torch.enable_grad():
            loss = closure() if closure else None
        self._step()
        return loss

    @_disable_dynamo
    def _step(self) -> None:
        due = list(self._due())
        backends = {device: _backend(device) for device in {own.tensors[0].device for own in due}}
        batches: dict[tuple[Any, ...], list[Update]] = defaultdict(list)
        copies: list[tuple[Tensor, Tensor]] = []
        rules: dict[tuple[int, int, bool], tuple[AdamRule | SgdRule, int]] = {}
        for position, group, state, tensors in due:
            (parameter, gradient), first = tensors[:2], len(tensors) == 2
            for name in self._state_names(group)[len(tensors) - 2 :]:
                state[name] = pages.empty_like(parameter, torch.bfloat16).zero_()
                tensors.append(state[name])
            step = state["step"] = state.get("step", 0) + 1
            if (occasion := (id(group), step, first)) not in rules:
                rules[occasion] = self._rule(group, step, first), noise.key(group["seed"], step)
            rule, key = rules[occasion]
            if parameter.numel():
                batches[parameter.device, parameter.dtype, gradient.dtype, len(tensors)].append(
                    Update(_flat(tensors, copies), rule, noise.halves(key, position))
                )
        for (device, *_), updates in batches.items():
            backends[device](updates)
        for original, copy in copies:
            original.copy_(copy)
        torch.autograd.graph.increment_version([own.tensors[0] for own in due])

    def _due(self) -> Iterator[_Due]:
        members = ((group, p) for group in self.param_groups for p in group["params"])
        for position, (group, parameter) in enumerate(members):
            if (gradient := parameter.grad) is not None:
                tensors, state = (
                    {"A parameter": parameter, "A gradient": gradient},
                    self.state[parameter],
                )
                for name in self._state_names(group):
                    if state.get(name) is None:
                        break
                    tensors[name] = state[name]
                _check(parameter, tensors)
                yield _Due(position, group, state, list(tensors.values()))


class AdamW(_Fused):
    """`torch.optim.AdamW` for bf16 parameters. Those in float32 stay so, with bf16 moments."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        seed: int = 0,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(
            params, defaults | {"amsgrad": amsgrad, "maximize": maximize, "seed": seed}
        )

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        number("eps", group["eps"])
        if not isinstance(group["betas"], Sequence) or len(group["betas"]) != 2:
            raise ArgumentError(f"betas is {group['betas']!r}. Use a pair, such as (0.9, 0.999).")
        for beta in group["betas"]:
            number("A beta", _scalar(beta), below=1)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if group["amsgrad"] else 2]

    def _rule(self, group: Group, step: int, first: bool) -> AdamRule:
        lr, (beta1, beta2) = float(group["lr"]), map(float, group["betas"])
        root = math.sqrt(1 - beta2**step)
        return AdamRule(
            kept=1 - lr * group["weight_decay"],
            beta1=beta1,
            fresh1=beta1 - 1 if group["maximize"] else 1 - beta1,
            beta2=beta2,
            fresh2=1 - beta2,
            step_size=lr * root / (1 - beta1**step),
            eps=group["eps"] * root,
        )


class SGD(_Fused):
    """`torch.optim.SGD` for bf16 parameters. Those in float32 stay so, with bf16 momentum."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        seed: int = 0,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(
            params, defaults | {"weight_decay": weight_decay, "maximize": maximize, "seed": seed}
        )

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        momentum, dampening = (number(name, group[name]) for name in ("momentum", "dampening"))
        if group["nesterov"] and (dampening or not momentum):
            raise ArgumentError(
                f"nesterov is set with momentum={momentum} and dampening={dampening}. "
                "Give it momentum, and no dampening."
            )

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _rule(self, group: Group, step: int, first: bool) -> SgdRule:
        momentum, nesterov = group["momentum"], group["nesterov"]
        return SgdRule(
            sign=-1 if group["maximize"] else 1,
            decay=group["weight_decay"],
            momentum=momentum,
            fresh=1 if first else 1 - group["dampening"],
            of_slope=1 if nesterov else 0,
            of_velocity=momentum if nesterov else 1,
            lr=float(group["lr"]),
        )
