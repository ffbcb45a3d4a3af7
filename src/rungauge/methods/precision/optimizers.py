"""AdamW and SGD whose weights and state are bf16, kept unbiased by stochastic rounding."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from rungauge import extras
from rungauge.methods.arguments import ArgumentError, number, whole
from rungauge.methods.precision import cpu_steps, noise
from rungauge.methods.precision.update import AdamRule, SgdRule, Update

Group = dict[str, Any]
_TYPES = (torch.bfloat16, torch.float32)
_PLAIN = (Tensor, torch.nn.Parameter)


def _backend(device: torch.device) -> Callable[[Sequence[Update]], None]:
    if device.type == "cpu":
        return cpu_steps.apply
    extras.load("triton", "A bf16 optimizer on a GPU")
    from rungauge.methods.precision import gpu_steps

    return gpu_steps.apply


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) and value.numel() == 1 else value


def _check(name: str, tensor: Tensor, parameter: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    """Kernels get bare addresses, so this is all that stands between a mistake and memory."""
    if type(tensor) not in _PLAIN or tensor.layout != torch.strided:
        raise ArgumentError(
            f"{name} is a {tensor.layout} {type(tensor).__name__}. Use torch.optim for sparse "
            "gradients and for tensor subclasses, such as FSDP's."
        )
    if tensor.dtype not in dtypes:
        raise ArgumentError(f"{name} is {tensor.dtype}. Convert with model.to(torch.bfloat16).")
    if tensor.shape != parameter.shape or tensor.device != parameter.device:
        raise ArgumentError(
            f"{name} is {tuple(tensor.shape)} on {tensor.device}, for a parameter that is "
            f"{tuple(parameter.shape)} on {parameter.device}. Make the optimizer after moving the "
            "model, and load only this model's state."
        )
    if tensor.untyped_storage().nbytes() < tensor.nbytes and tensor.is_contiguous():
        raise ArgumentError(
            f"{name} has had its memory freed. Use torch.optim with sharded models."
        )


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

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _step(self) -> None:
        members = ((group, p) for group in self.param_groups for p in group["params"])
        due = [(i, group, p) for i, (group, p) in enumerate(members) if p.grad is not None]
        for _, group, parameter in due:
            self._check_parameter(group, parameter)
        backends = {device: _backend(device) for device in {p.device for _, _, p in due}}

        batches: dict[tuple[Any, ...], list[Update]] = defaultdict(list)
        copies: list[tuple[Tensor, Tensor]] = []
        for position, group, parameter in due:
            update = self._update(position, group, parameter, copies)
            kind = parameter.device, parameter.dtype, parameter.grad.dtype, len(update.tensors)
            if parameter.numel():
                batches[kind].append(update)
        for (device, *_), updates in batches.items():
            backends[device](updates)
        for original, copy in copies:
            original.copy_(copy)
        torch.autograd.graph.increment_version([parameter for _, _, parameter in due])

    def _check_parameter(self, group: Group, parameter: Tensor) -> None:
        if not (parameter.is_cpu or parameter.is_cuda):
            raise ArgumentError(f"A parameter is on {parameter.device}. Use the CPU or CUDA.")
        assert parameter.grad is not None
        _check("A parameter", parameter, parameter, _TYPES)
        _check("A gradient", parameter.grad, parameter, _TYPES)
        state = self.state.get(parameter, {})
        for name in self._state_names(group):
            if (tensor := state.get(name)) is not None:
                _check(name, tensor, parameter, (torch.bfloat16,))

    def _update(
        self, position: int, group: Group, parameter: Any, copies: list[tuple[Tensor, Tensor]]
    ) -> Update:
        state, names = self.state[parameter], self._state_names(group)
        missing = [name for name in names if state.get(name) is None]
        for name in missing:
            state[name] = torch.zeros_like(parameter, dtype=torch.bfloat16)
        step = state["step"] = state.get("step", 0) + 1
        tensors = [parameter, parameter.grad, *[state[name] for name in names]]
        if not parameter.is_contiguous():  # Such as channels-last, which needs no copy.
            order = sorted(range(parameter.ndim), key=parameter.stride, reverse=True)
            tensors = [tensor.permute(order) for tensor in tensors]
        for place, tensor in enumerate(tensors):
            if not tensor.is_contiguous():
                tensors[place] = tensor.contiguous()
                if place != 1:  # The gradient is only read.
                    copies.append((tensor, tensors[place]))
        rule = self._rule(group, step, first=bool(missing))
        return Update(tensors, rule, noise.key(int(group["seed"]), position << 40 | step))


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
