"""Measures cases in this process, alone, as a rank or as a tenant."""

import os
import re
import select
import sys
import textwrap
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
import torch.distributed as dist

from ...machine import virtualization
from . import accuracy, ceilings, devices, gauges, methods, models, own, timing, training, wire
from .wire import Fields, Invalid
from .work import Work

_OUT_OF_MEMORY = re.compile(r"out of memory|can(no|')t allocate|bad_alloc|ALLOC_FAILED", re.I)
_SOAK_WINDOWS = 60
_CEILING_S = 0.2


def _build(case: Fields, device: torch.device) -> Work:
    name, small, batch = case["workload"], case["preset"] == "small", case["batch"]
    if batch and case["scaling"] == "strong":
        batch //= case["devices"]
    if case["mode"] == "collective":
        return ceilings.collective(case, device)
    if case["mode"] == "ceiling":
        return ceilings.CEILINGS[name](case, device)
    if case["mode"] == "method":
        return methods.METHODS[name].variants[case["variant"]](device, small)
    if name not in models.MODELS:
        return own.work(case, device, batch)
    return training.work(models.MODELS[name](batch, small), case, device, batch, built_in=True)


def _until_told(keep_busy: Callable[[], object]) -> None:
    """Tenants load the device from before the first one's timing until after the last one's."""
    while not select.select([0], [], [], 0)[0]:
        keep_busy()
    if not os.read(0, 1):
        raise Invalid(
            "Tenants are started through their input. Let the prefix pass it, as with -i."
        )


class Measurement:
    def __init__(self, case: Fields, request: Fields) -> None:
        self.case, self.request, self.ranks = case, request, case["devices"]
        local_rank = int(os.environ["LOCAL_RANK"]) if self.ranks > 1 else 0
        self.device = devices.select(case["device"], local_rank, case["precision"])
        devices.limit_memory(
            self.device, request["memory_bytes"], request["sharers"], request["memory_share"]
        )
        if self.ranks > 1 and not dist.is_initialized():
            if case["nodes"] == 1:
                os.environ.setdefault(
                    "GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo"
                )
            dist.init_process_group(dist.get_default_backend_for_device(self.device))
        self.gauge = gauges.of(self.device)
        self.keep_busy: Callable[[], object] = partial(time.sleep, 0.002)

    def _agree(self, number: int) -> int:
        if self.ranks == 1:
            return number
        dist.broadcast(shared := torch.tensor([number], device=self.device), 0)
        return int(shared)

    def _wait_for_tenants(self) -> None:
        if self.case["tenants"] > 1:
            wire.say("ready")
            _until_told(self.keep_busy)

    def _joules(self) -> float | None:
        """A meter is of a whole device or socket, so it says nothing of one tenant."""
        return self.gauge.joules() if self.gauge and self.case["tenants"] == 1 else None

    def _soak(
        self, run: timing.Run, seconds: float, work: Work
    ) -> tuple[list[float], list[Fields]]:
        times, windows, start = [], [], time.monotonic()
        while self._agree(int(time.monotonic() - start < seconds)):
            own, _ = timing.steps_for(run, min(seconds / _SOAK_WINDOWS, 30), self._agree, warm=True)
            times += own
            window = {
                "time_s": time.monotonic() - start,
                "step_s": sum(own) / len(own) / work.repeats,
            }
            windows.append(window | (self.gauge.state() if self.gauge else {}))
            self._joules()
            if self.ranks == 1 or not dist.get_rank():
                told = self._amounts(work) | {"message": "The soak was cut short."}
                steps = len(times) * work.repeats
                wire.say("so far", steps=steps, elapsed_s=sum(times), windows=windows, **told)
        return times, windows

    def _amounts(self, work: Work) -> Fields:
        samples = work.samples and work.samples * self.ranks
        return {"flops": work.flops, "bytes": work.bytes, "batch": work.samples, "samples": samples}

    def _energy(self, before: float | None, share: float) -> float | None:
        """Of all ranks, for the `share` of the steps since `before` that count."""
        after = self._joules()
        joules = (after - before) * share if after and before is not None else 0
        if self.ranks > 1:
            dist.all_reduce(total := torch.tensor([float(joules)], device=self.device))
            sharing = self.ranks // self.case["nodes"] if self.device.type == "cpu" else 1
            joules = float(total) / sharing
        return joules or None

    def _timed(self, work: Work) -> Fields:
        request, run = self.request, partial(devices.step_times, self.device, work.step)
        self.keep_busy, windows, warmed = partial(run, 1), list[Fields](), 0
        seconds = request["seconds"] / (3 if self.case["mode"] == "collective" else 1)
        if warm := bool(self.case["tenants"] > 1 or request["soak_s"]):
            early, cut = timing.steps_for(run, seconds / 2, self._agree)
            warmed = len(early) + cut
            self._wait_for_tenants()
        ticks, joules, cut = virtualization.cpu_ticks(), self._joules(), 0
        if request["soak_s"]:
            times, windows = self._soak(run, request["soak_s"], work)
        else:
            times, cut = timing.steps_for(run, seconds, self._agree, warm)
        return {
            "steps": len(times) * work.repeats,
            "elapsed_s": sum(times),
            "step_quantiles_s": timing.quantiles([step_s / work.repeats for step_s in times]),
            "warm_up_steps": 1 + warmed + cut,
            "energy_j": self._energy(joules, len(times) / (len(times) + cut)),
            "steal": virtualization.steal_since(ticks),
            "windows": windows,
        }

    def _beside_its_ceiling(self, work: Work) -> Fields:
        """The ceiling is measured here, so that it has the same threads, quota and neighbours."""
        found: Fields = {}
        # Neither may fail a case that only just fits, or that the counter cannot follow.
        with suppress(RuntimeError, NotImplementedError):
            if work.count_flops and self.request["count_flops"]:
                found["flops"] = work.count_flops() * self.ranks or None
            product = ceilings.matmul(self.case, self.device)
            run = partial(devices.step_times, self.device, product.step)
            run(1)
            times, _ = timing.steps_for(run, _CEILING_S, lambda count: count, warm=True)
            found["ceiling_flops_per_s"] = (product.flops or 0) * len(times) / sum(times)
        return found

    def take(self) -> Fields:
        case, device = self.case, self.device
        found: Fields = {"threads": torch.get_num_threads() if device.type == "cpu" else None}
        if case["mode"] == "accuracy":
            events = accuracy.train(case, device, self.request["seed"], self._wait_for_tenants)
            return found | {"events": events, "peak_memory_bytes": devices.peak_memory(device)}
        torch.manual_seed(self.request["seed"] + (dist.get_rank() if self.ranks > 1 else 0))
        start = time.perf_counter()
        work = _build(case, device)
        work.step()
        devices.synchronize(device)
        found["first_step_s"] = time.perf_counter() - start
        if self.request["seconds"]:
            found |= self._timed(work) | {"message": work.check()}
        else:
            self._wait_for_tenants()
            work.step()  # The optimizer's state exists only from the second step on.
            devices.synchronize(device)
        found |= self._amounts(work)
        found["backend"] = str(dist.get_backend()) if self.ranks > 1 else None
        if work.samples:
            found["peak_memory_bytes"] = devices.peak_memory(device)
        if work.count_flops and case["tenants"] == 1 and self.request["seconds"]:
            found |= self._beside_its_ceiling(work)
        return found


def _failure(error: BaseException, workload: str) -> Fields:
    text = textwrap.shorten((str(error).strip() or "no message").splitlines()[0], 400)
    if isinstance(error, Invalid):
        return {"outcome": "invalid", "message": text}
    if isinstance(error, (MemoryError, torch.OutOfMemoryError)) or _OUT_OF_MEMORY.search(text):
        return {"outcome": "out-of-memory", "message": "It needs more memory than it may have."}
    file = os.path.basename(workload.rpartition(":")[0])
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if os.path.basename(f.filename) == file
    ]
    place = f" (at {file}:{frames[-1].lineno})" if frames else ""
    return {"outcome": "crashed", "message": f"{type(error).__name__}: {text}{place}"}


def measure_all(request: Fields) -> None:
    """Stops at the first failure, after which this process proves nothing."""
    first = request["cases"][0]
    if ":" not in first["workload"] and first["mode"] != "method":
        torch.set_flush_denormal(True)  # One batch is soon learnt, and its gradients vanish.
    if request["threads"]:
        torch.set_num_threads(request["threads"])
    if first["mode"] in ("train", "accuracy"):
        torch.optim.SGD([torch.zeros(1)])  # The first optimizer imports for a second or two.
    for case in request["cases"]:
        try:
            measurement = Measurement(case, request)
            sample = measurement.take()
            if case["devices"] > 1:
                dist.barrier()
            if case["devices"] == 1 or not dist.get_rank():
                wire.say("sample", **sample)
            if case["tenants"] > 1:
                _until_told(measurement.keep_busy)
        except (Exception, SystemExit) as error:  # noqa: BLE001  Whatever the user's model raises.
            wire.say("sample", **_failure(error, case["workload"]))
            return
