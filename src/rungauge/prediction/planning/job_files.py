"""Reads a job from a TOML file or a Hugging Face `config.json`, and the settings that amend it."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from msgspec import field

from rungauge.errors import RungaugeError
from rungauge.prediction import documents
from rungauge.prediction.planning import hugging_face
from rungauge.prediction.planning.job import (
    Compute,
    Job,
    Opaque,
    Parallel,
    Precision,
    Stack,
    Table,
    Training,
    Transformer,
)
from rungauge.run.planned import Recompute, Sharding

_CHOICES = {
    ("training", "precision"): get_args(Precision),
    ("training", "gradients"): ("fp32", "fp16", "bf16"),
    ("training", "recompute"): get_args(Recompute),
    ("training", "attention"): ("standard", "flash"),
    ("training", "stack"): get_args(Stack),
    ("parallel", "sharding"): get_args(Sharding),
}
_SCALES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
_SCALES |= {"million": 1e6, "billion": 1e9, "trillion": 1e12}
_AMOUNT = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e\+?\d{1,2})?) *([a-z]*)", re.ASCII)
# What a bare config.json is trained with. Models are pretrained on less than their longest input.
_BATCH_TOKENS = 2**22
_LONGEST_SEQUENCE = 4096


class _File(Table, frozen=True):
    model: Transformer
    training: Training
    parallel: Parallel = field(default_factory=Parallel)
    compute: Compute = field(default_factory=Compute)


class _OpaqueFile(_File, frozen=True):
    model: Opaque  # type: ignore[assignment]


def amount(value: object, what: str) -> float:
    """A large count, such as 1.4T or 15e12."""
    text = re.sub(r"(?<=\d)[,_](?=\d{3}(?!\d))", "", str(value)).strip().lower()
    found = _AMOUNT.fullmatch(text)
    if (
        found
        and found[2] in _SCALES
        and 1 <= (count := float(found[1]) * _SCALES[found[2]]) <= 1e18
    ):
        return count
    raise RungaugeError(f"{what}: {value!r} is not a count. Write it like 300B, 1.4T or 15e12.")


def read(path: Path, settings: Sequence[str] = (), ranks: int = 1) -> tuple[Job, list[str]]:
    """The job, and what had to be assumed of it."""
    if path.suffix.lower() == ".toml":
        tables = documents.read_toml(path)
    else:
        tables = {"model": {"config": str(path.absolute())}}
    for setting in settings:
        _amend(tables, setting)
    for name in ("model", "training", "parallel"):
        if not isinstance(tables.setdefault(name, {}), dict):
            raise RungaugeError(f"{path}: {name} must be a table. Begin it with a line [{name}].")
    assumed = _add_config(tables, path, ranks) if "config" in tables["model"] else []
    if not tables["model"]:
        raise RungaugeError(
            f"{path} has no [model] table. A job file needs one, with layers, hidden, heads and "
            "sequence; a description of a step needs a [step] table."
        )
    for (name, key), known in _CHOICES.items():
        if key in tables[name]:
            what = f"a value for {name}.{key} in {path}"
            tables[name][key] = documents.choice(str(tables[name][key]), known, what)
    opaque = tables["model"].keys() == {"parameters"}
    if opaque:
        tables["model"]["parameters"] = amount(tables["model"]["parameters"], f"{path}: parameters")
    # Sharded weights are FSDP's, and a model that is no transformer is not Megatron's.
    if opaque or tables["parallel"].get("sharding") == "full":
        tables["training"].setdefault("stack", "pytorch")
    file = documents.convert(tables, _OpaqueFile if opaque else _File, path)
    if isinstance(file.model, Transformer) and (fault := _fault(file.model)):
        raise RungaugeError(f"{path}: {fault}. Correct it.")
    return Job(file.model, file.training, file.parallel, file.compute), assumed


def _amend(tables: dict[str, Any], setting: str) -> None:
    found = re.fullmatch(r"\s*(\w+)\.([\w-]+)\s*=\s*(\S.*?)\s*", setting)
    if not found or not isinstance(table := tables.setdefault(found[1].lower(), {}), dict):
        raise RungaugeError(f"--set {setting!r} is not TABLE.KEY=VALUE, like parallel.tensor=4.")
    table[found[2].lower().replace("-", "_")] = found[3].strip("\"'")


def _add_config(tables: dict[str, Any], path: Path, ranks: int) -> list[str]:
    """The job's own keys override the config's."""
    own, assumed = tables["model"], []
    source = path.parent / Path(str(own.pop("config"))).expanduser()
    model = hugging_face.read(source / "config.json" if source.is_dir() else source)
    if "sequence" not in own:
        longest = documents.convert(model.get("sequence", 2048), int, source)
        model["sequence"] = min(longest, _LONGEST_SEQUENCE)
        assumed.append(f"Sequences have {model['sequence']:,} tokens; model.sequence sets that.")
    tables["model"] = model = model | own
    if "global_batch" not in tables["training"]:
        sequence = documents.convert(model["sequence"], int, f"{path}: model.sequence")
        # A power of two times the odd part of the device count, so that the devices can share it.
        odd = ranks // (ranks & -ranks)
        doublings = max(0, round(math.log2(_BATCH_TOKENS / max(1, sequence) / odd)))
        batch = tables["training"]["global_batch"] = odd << doublings
        assumed.append(f"A step has {batch:,} sequences; training.global_batch sets that.")
    return assumed


def _fault(model: Transformer) -> str | None:
    if not model.head_size and model.hidden % model.heads:
        return f"model.heads, {model.heads}, does not divide model.hidden, {model.hidden}"
    if model.heads % model.key_heads:
        return f"model.kv_heads, {model.kv_heads}, does not divide model.heads, {model.heads}"
    if model.experts_per_token > model.experts:
        return f"model.experts_per_token, {model.experts_per_token}, is more than model.experts"
    if model.dense_layers > model.layers:
        return f"model.dense_layers, {model.dense_layers}, is more than model.layers"
    if model.rotary_size > model.key_width:
        return f"model.rotary_size, {model.rotary_size}, is more than model.head_size"
    return None
