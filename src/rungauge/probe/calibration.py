"""The self-test of PyTorch's private interface. It may crash, so it has a process to itself.

Each stage finds offsets by planting values and searching for them, then proves them through the
C code that a job would run. The verdict is saved before each stage, so a crash keeps the others.
"""

from __future__ import annotations

import copy
import ctypes
import importlib
import os
import resource
import shutil
import signal
import struct
import sys
from collections.abc import Callable
from ctypes import c_void_p
from typing import Any

from . import abi, wire
from .library import OFF, OPERATORS, SHAPES, Library

TIMEOUT_S = 120
RECORD = struct.Struct("<" + "".join(code for _, code in wire.RECORD))

Verdict = dict[str, Any]
Span = tuple[str, str | None, int | None, str | None]  # Name, inputs, bytes, group.


class Bench:
    def __init__(self, spool: str) -> None:
        wire.create_spool(spool, state=wire.RECORDING, ops=wire.OPS_ALL, budget_ppm=1, skipped=-1)
        self.library = Library(spool)
        self.torch: Any = importlib.import_module("torch")
        self.verdict: Verdict = {"proved": [], "offsets": {}}
        self._memory = os.open("/proc/self/mem", os.O_RDONLY)

    def words(self, address: int, count: int) -> tuple[int, ...]:
        """Reads memory that may not exist."""
        try:
            return struct.unpack(f"{count}Q", os.pread(self._memory, 8 * count, address))
        except (OSError, OverflowError, struct.error):
            return (0,) * count

    def adopt(self, **offsets: int) -> None:
        self.verdict["offsets"].update(offsets)
        abi.apply(self.library, self.verdict)

    def spans(self) -> list[Span]:
        """The spans that have both begun and ended so far."""
        texts: dict[int, bytes] = {}
        begun: dict[int, list[int]] = {}
        ended = []
        for name in sorted(n for n in os.listdir(self.library.spool) if n.endswith(".ring")):
            with open(os.path.join(self.library.spool, name), "rb") as file:
                (head,) = struct.unpack_from("q", file.read(wire.HEADER_BYTES))
                records = RECORD.iter_unpack(file.read(head * RECORD.size))
            for time, key, text, kind, *_, value in records:
                if kind == wire.TEXT:
                    texts[text] = texts.get(text, b"")[:value] + struct.pack("qq", time, key)
                elif kind == wire.BEGIN:
                    last = begun[key] = [text, 0, -1, 0]
                elif kind == wire.DETAIL:
                    last[1:] = text, time, key
                elif kind == wire.END and key in begun:
                    ended.append(begun.pop(key))
        known = {key: text.rstrip(b"\0").decode() for key, text in texts.items()}
        return [
            (known[n], known.get(i), None if b < 0 else b, known.get(g)) for n, i, b, g in ended
        ]

    def call_range(self, name: str, *inputs: object) -> None:
        autograd = self.torch.autograd
        autograd._record_function_with_args_exit(
            autograd._record_function_with_args_enter(name, *inputs)
        )


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise LookupError(complaint)


def prove_operators(bench: Bench) -> None:
    abi.bind(bench.library)
    x = bench.torch.ones(2)
    with bench.torch.profiler.record_function("range"):
        x.sin()
        bench.library.record_operators(OPERATORS, 100)
        x.cos()
        bench.library.record_operators(OFF, 0)
        x.tan()
    seen = [name for name, *_ in bench.spans()]
    expect(seen == ["aten::cos", "range"], f"expected one operator in one range, saw {seen}")


def _find_extent(bench: Bench) -> int:
    tensor = bench.torch.empty(3, 5, 7, device="cpu")
    words = bench.words(tensor._cdata, 32)
    found = [8 * i for i in range(28) if words[i : i + 4] == (3, 3, 5, 7)]
    expect(found, "a tensor's sizes are not where they should be")
    return found[0]


def _find_dtypes(bench: Bench, extent_at: int) -> dict[int, tuple[str, int]]:
    torch, dtypes = bench.torch, {}
    for dtype in {value for value in vars(torch).values() if isinstance(value, torch.dtype)}:
        try:
            tensor = torch.empty(1, dtype=dtype, device="cpu")
        except (RuntimeError, TypeError):
            continue
        # After the rank, ten inline words, the storage offset and the element count.
        index = bench.words(tensor._cdata + extent_at + 13 * 8, 1)[0] & 0xFFFF
        if index < len(bench.library.torch.dtype_bytes):
            dtypes[index] = (str(dtype).removeprefix("torch."), tensor.element_size())
    return dtypes


def _find_inputs(bench: Bench) -> tuple[int, int]:
    """Where a RecordFunction keeps its inputs, and the tag of a list among them."""
    tensor = bench.torch.ones(1)
    found = []

    def inspect(call: int) -> None:
        words = bench.words(call, 64)
        for i in range(63):
            first, _, _, list_tag = bench.words(words[i], 4)
            if words[i + 1] == 2 and first == tensor._cdata:
                found.append((8 * i, list_tag & 0xFFFFFFFF))

    inspector = ctypes.CFUNCTYPE(None, c_void_p)(inspect)
    bench.library.torch.inspect = ctypes.cast(inspector, c_void_p)
    # Ranges carry their inputs only while some observer of ranges asks for them.
    with bench.torch.autograd.profiler_legacy.profile(record_shapes=True):
        bench.call_range("inputs", tensor, [tensor])
    bench.library.torch.inspect = None
    expect(found, "a call's inputs are not where they should be")
    return found[0]


def prove_shapes(bench: Bench) -> None:
    extent_at = _find_extent(bench)
    bench.verdict["dtypes"] = _find_dtypes(bench, extent_at)
    inputs_at, list_tag = _find_inputs(bench)
    bench.adopt(extent_at=extent_at, inputs_at=inputs_at, list_tag=list_tag)
    deep = bench.torch.ones(1, 2, 1, 3, 1, 4, dtype=bench.torch.int16)
    flat = bench.torch.ones(5, 2, dtype=bench.torch.float64)
    bench.library.record_operators(SHAPES, 100)
    bench.torch.cat([flat, flat])
    bench.library.record_operators(OFF, 0)
    with bench.torch.autograd.profiler_legacy.profile(record_shapes=True):
        bench.call_range("gloo:test", deep, 3, flat)
    spans = bench.spans()
    expect(("aten::cat", "float64[5,2] float64[5,2]", None, None) in spans, "lists read wrongly")
    expected = ("gloo:test", "int16[1,2,1,3,1,4] float64[5,2]", 128, None)
    expect(spans[-1] == expected, f"expected {expected}, saw {spans[-1]}")


def _string(into: ctypes.Array[ctypes.c_char], at: int, text: bytes) -> None:
    """Builds a short libstdc++ std::string."""
    struct.pack_into("QQ16s", into, at, ctypes.addressof(into) + at + 16, len(text), text)


def prove_groups(bench: Bench) -> None:
    """Builds the object in which NCCL publishes a call's group, as there may be no GPU to ask."""
    names, collective, empty, info = (ctypes.create_string_buffer(n) for n in (64, 32, 24, 1024))
    _string(names, 0, b"description")  # libstdc++ lays a tuple out last to first.
    _string(names, 32, b"planted")
    _string(collective, 0, b"allreduce")
    constructor = (
        "_ZN5torch19ParamCommsDebugInfoC1ESt5tupleIJNSt7__cxx1112basic_stringIcSt11char_traitsIcE"
        "SaIcEEES7_EEiOS7_llN3c1010ScalarTypeESt6vectorIlSaIlEESE_iii"
    )
    libtorch = abi.libtorch()
    construct = getattr(libtorch, constructor + "b", None) or getattr(libtorch, constructor)
    construct(info, names, 0, collective, 0, 0, 0, empty, empty, 0, 1, 1, 0)
    bench.adopt(group_name_at=info.raw.index(b"planted") - 16)
    push = (
        "_ZN3c1020ThreadLocalDebugInfo5_pushENS_13DebugInfoKindESt10shared_ptrINS_13DebugInfoBaseEE"
    )
    shared = (c_void_p * 2)(ctypes.addressof(info), None)
    getattr(libtorch, push)(c_void_p(bench.library.torch.comms_kind), shared)
    bench.call_range("nccl:test")
    expect(bench.spans()[-1][3] == "planted", "the group's name reads wrongly")


STAGES: dict[str, Callable[[Bench], None]] = {
    "operators": prove_operators,
    "shapes": prove_shapes,
    "groups": prove_groups,
}


def main(torch_parent: str, path: str) -> None:
    def save(verdict: Verdict) -> None:
        with open(f"{path}.draft", "w") as file:
            file.write(ascii(verdict))
        os.replace(f"{path}.draft", f"{path}.partial")

    signal.alarm(TIMEOUT_S)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if torch_parent not in sys.path:
        sys.path.insert(0, torch_parent)
    spool = f"{path}.{os.getpid()}"
    verdict: Verdict = {}
    try:
        bench = Bench(spool)
        for stage, prove in STAGES.items():
            save({**verdict, "failure": f"its self-test of {stage} crashed"})
            prove(bench)
            bench.verdict["proved"].append(stage)
            verdict = copy.deepcopy(bench.verdict)
    except Exception as error:  # noqa: BLE001
        verdict["failure"] = f"its self-test failed: {error}"
    save(verdict)
    if "failure" not in verdict:
        os.replace(f"{path}.partial", path)  # Only a full pass is kept for later runs.
    shutil.rmtree(spool, ignore_errors=True)
    os._exit(0)  # Planted objects must not be destroyed.
