"""What PyTorch's names, shapes and stacks mean, whichever tool wrote them down."""

import math
import re
import sys

from rungauge.analysis.sources import LIBRARY
from rungauge.importing.trace import Label
from rungauge.run.records import Kind, Phase
from rungauge.run.tables import NULL

PROFILER_STEP = "ProfilerStep#"
OPTIMIZER_STEP = "Optimizer.step#"
DESCRIBES_COLLECTIVE = "record_param_comms"
BACKWARD = re.compile(r"^(autograd::engine|torch::autograd::|torch\.distributed\.ddp)|Backward\d*$")

_COLLECTIVE = re.compile(r"(gloo|nccl|xccl|ucc|mpi|hccl|mccl|cncl|oneccl_bindings_for_pytorch):")
_RANGES = re.compile(rf"{PROFILER_STEP}|enumerate\(DataLoader\)|Optimizer\.")
_PHASES = {
    Phase.DATA: r"enumerate\(DataLoader\).*|data|data[ _-]?load(er|ing)?"
    r"|(load|get|next)[ _-](batch|data)|DataLoader start",
    Phase.COMMUNICATION: "wait for communication",
    Phase.OPTIMIZER: r"Optimizer\..*|optimi[sz]er([ _.-]step)?",
    Phase.FORWARD: r"(\w+\.)?forward([ _-]pass)?|fwd",
    Phase.BACKWARD: r"(loss\.)?backward([ _-]pass)?|bwd",
}
_PHASE_NAMES = {
    phase: re.compile(rf"[# ]*({names})[# ]*", re.I) for phase, names in _PHASES.items()
}

_FRAME = re.compile(r"(?P<file>.+?)\((?P<line>\d+)\): (?P<name>.*)", re.S)
# The profiler strips `site-packages/`, so libraries are known by their names.
_PACKAGES = sys.stdlib_module_names | {
    *("torch", "torchvision", "torchaudio", "torchrec", "triton", "numpy", "PIL", "tqdm"),
    *("transformers", "accelerate", "datasets", "deepspeed", "lightning", "pytorch_lightning"),
}

_DTYPES = {
    **dict.fromkeys(("float",), ("float32", 4)),
    **dict.fromkeys(("double",), ("float64", 8)),
    **dict.fromkeys(("c10::half", "half"), ("float16", 2)),
    **dict.fromkeys(("c10::bfloat16", "bfloat16"), ("bfloat16", 2)),
    **dict.fromkeys(("long", "long int"), ("int64", 8)),
    **dict.fromkeys(("int",), ("int32", 4)),
    **dict.fromkeys(("short", "short int"), ("int16", 2)),
    **dict.fromkeys(("char", "signed char"), ("int8", 1)),
    **dict.fromkeys(("byte", "unsigned char"), ("uint8", 1)),
    **dict.fromkeys(("bool",), ("bool", 1)),
    **dict.fromkeys(("c10::complex<float>", "complexfloat"), ("complex64", 8)),
    **{f"{p}float8_{f}": (f"float8_{f}", 1) for p in ("", "c10::") for f in ("e4m3fn", "e5m2")},
}


def host_label(name: str, kind: Kind) -> Label:
    """Old traces call ranges and collectives operators."""
    if _COLLECTIVE.match(name):
        return Label(name, Kind.COLLECTIVE)
    if name.startswith("MPI_"):
        waits = not name.startswith("MPI_Init")
        return Label(name.removesuffix("()"), Kind.MPI, Phase.COMMUNICATION if waits else None)
    if kind == Kind.OP and not _RANGES.match(name):
        return Label(name, kind)
    phase = next((phase for phase, names in _PHASE_NAMES.items() if names.fullmatch(name)), None)
    return Label(name, Kind.ANNOTATION, phase)


def _is_own(file: str) -> bool:
    package = file.partition("/")[0].removesuffix(".py")
    return not (file.startswith("<") or package in _PACKAGES or re.search(LIBRARY, file))


def function_label(text: str) -> Label:
    if (frame := _FRAME.fullmatch(text)) is None:
        phase = Phase.FORWARD if text.startswith("nn.Module: ") else None
        return Label(re.sub(r" at 0x\w+>$", ">", text), Kind.FUNCTION, phase, "")
    line = f"{frame['file']}:{frame['line']}" if _is_own(frame["file"]) else None
    return Label(frame["name"], Kind.FUNCTION, None, frame["file"], line)


def own_line(stack: str) -> str | None:
    """The user's innermost line, of frames that semicolons part."""
    return next(filter(None, (function_label(frame).own_line for frame in stack.split(";"))), None)


def element_bytes(dtype: object) -> int:
    return _DTYPES.get(str(dtype).lower(), ("", 0))[1]


def tensors(dimensions: object, types: object) -> tuple[str | None, int]:
    """As a recorded run has them, such as `float32[5,7] int64[5]`, and their bytes."""
    if not isinstance(dimensions, list) or not isinstance(types, list):
        return None, NULL
    found = [
        (*_DTYPES[dtype], sizes)
        for sizes, dtype in zip(dimensions, (str(t).lower() for t in types), strict=False)
        if dtype in _DTYPES and isinstance(sizes, list) and all(type(n) is int for n in sizes)
    ]
    text = " ".join(f"{name}[{','.join(map(str, sizes))}]" for name, _, sizes in found)
    total = sum(each * math.prod(sizes) for _, each, sizes in found)
    return text or None, total if found and 0 <= total < 1 << 62 else NULL
