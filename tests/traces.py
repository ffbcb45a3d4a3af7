"""Builds PyTorch traces whose every time is known, and finds the real ones."""

import json
from pathlib import Path

import rig
from rig import Recorded

import rungauge


def corpus(name):
    return rig.corpus(f"traces/{name}")


def imported(*paths, output="run"):
    return Recorded(rungauge.import_run(paths, output=output).path)


class Kineto:
    """One rank's trace. Times are in microseconds."""

    def __init__(self, rank=None, world=None):
        self.events, self.pid = [], 100 + (rank or 0)
        self.header = {"schemaVersion": 1}
        if rank is not None:
            self.header["distributedInfo"] = {"rank": rank, "world_size": world or rank + 1}

    def add(self, category, name, start, length, tid=None, pid=None, **arguments):
        place = {"pid": self.pid if pid is None else pid, "tid": tid or self.pid}
        span = {"ts": start, "dur": length, "args": arguments}
        self.events.append({"ph": "X", "cat": category, "name": name, **place, **span})

    def range(self, name, start, length, **more):
        self.add("user_annotation", name, start, length, **more)

    def operator(self, name, start, length, **more):
        self.add("cpu_op", name, start, length, **more)

    def call(self, name, start, length):
        self.add("cuda_runtime", name, start, length, correlation=len(self.events) + 1)
        return len(self.events)

    def kernel(self, name, launched, start, length, operator="aten::mm", stream=7):
        """The operator takes 10 µs, and its launch the middle 4."""
        if operator:
            self.operator(operator, launched - 3, 10)
        link = {"correlation": self.call("cudaLaunchKernel", launched, 4)}
        self.add("kernel", name, start, length, tid=stream, pid=0, device=0, stream=stream, **link)

    def all_reduce(self, launched, start, length, elements):
        sizes = {"In msg nelems": elements, "dtype": "Float"}
        self.operator("record_param_comms", launched - 4, 12, **sizes)
        self.range("nccl:all_reduce", launched - 2, 8)
        self.kernel("ncclDevKernel_AllReduce_Sum_f32", launched, start, length, None, stream=20)

    def save(self, path="trace.json", **options):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(json.dumps(self.header | {"traceEvents": self.events}, **options))
        return Path(path)


def training(
    rank=0, world=1, data=0, late=0, slowest=0, transfer=0, steps=6, layer="gemm", turns=False
):
    """A step is `data`, 4 ms of forward, 6 of backward, an all-reduce, and 1 ms of optimizer.

    This rank's backward is `late` longer, and the latest rank's is `slowest` longer. With
    `turns`, each is the latest in turn.
    """
    trace, now = Kineto(rank, world), 1000
    for step in range(1, steps + 1):
        late = slowest * (step % world == rank) if turns else late
        began, forward = now, now + data + 20
        backward, reduce = forward + 4000, forward + 10_000 + late
        optimizer = forward + 10_000 + slowest + transfer
        trace.range(
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", now + 1, data + 1
        )
        trace.kernel(layer, forward - 10, forward, 4000)
        trace.kernel("gemm_grad", forward + 20, backward, 6000 + late, "MmBackward0")
        if transfer:
            trace.all_reduce(forward + 40, reduce, optimizer - reduce, 1_000_000)
        trace.range("Optimizer.step#SGD.step", forward + 60, 30)
        trace.kernel("update", forward + 70, optimizer, 1000, "aten::add_")
        now = optimizer + 1000
        trace.call("cudaDeviceSynchronize", forward + 100, now - forward - 100)
        trace.range(f"ProfilerStep#{step}", began, now - began)
    return trace


def ranks(folder="traces", lates=(0, 0), **options):
    for rank, late in enumerate(lates):
        trace = training(rank, len(lates), late=late, slowest=max(lates), **options)
        trace.save(f"{folder}/rank{rank}.json")
    return Path(folder)
