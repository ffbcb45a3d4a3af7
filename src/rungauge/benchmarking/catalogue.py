"""The workloads that can be named, and what is known of them without running them."""

import ast
import difflib
from pathlib import Path
from typing import NamedTuple

from rungauge.benchmarking.worker.methods import METHODS
from rungauge.errors import RungaugeError


class Batches(NamedTuple):
    """The default of each device, at the standard size and at the small one."""

    accelerator: int
    cpu: int
    small: int = 16


MODELS = {
    "resnet50": Batches(64, 2),
    "bert": Batches(32, 2),
    "gpt2": Batches(4, 1),
    "vit": Batches(32, 2),
    "autoencoder": Batches(16, 2),
}
ACCURACY = {"digits": Batches(64, 64, 64)}
CEILINGS = ("matmul", "memory", "copy", "launch")
COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "broadcast", "all-to-all")
GROUPS = {"models": tuple(MODELS), "ceilings": CEILINGS, "collectives": COLLECTIVES}
GROUPS["methods"] = tuple(METHODS)
KNOWN = (*MODELS, *ACCURACY, *CEILINGS, *COLLECTIVES, *METHODS)


def is_own(workload: str) -> bool:
    return ":" in workload


def own_parameters(workload: str) -> set[str] | None:
    """Those of the user's function, or None if the file does not define it with `def`."""
    file, _, name = workload.rpartition(":")
    try:
        tree = ast.parse(Path(file).read_bytes(), file)
    except OSError as error:
        raise RungaugeError(f"Cannot read {file}: {error.strerror}. Check {workload}.") from None
    except (SyntaxError, ValueError) as error:
        raise RungaugeError(f"{file} is not valid Python: {error}.") from None
    functions = {own.name: own for own in tree.body if isinstance(own, ast.FunctionDef)}
    if name in functions:
        given = functions[name].args
        return {argument.arg for argument in (*given.args, *given.kwonlyargs)}
    bound = (
        own.id if isinstance(own, ast.Name) else getattr(own, "asname", None) or own.name
        for own in ast.walk(tree)
        if isinstance(own, ast.alias | ast.FunctionDef)
        or (isinstance(own, ast.Name) and isinstance(own.ctx, ast.Store))
    )
    if name not in bound:
        listed = f"It has {', '.join(functions)}." if functions else "Add one."
        raise RungaugeError(f"{file} has no function {name!r}. {listed}")
    return None


def named(word: str) -> tuple[str, ...]:
    """The workloads that a word on the command line stands for."""
    if word.rpartition(":")[0].endswith(".py"):
        own_parameters(word)
        return (word,)
    if word.startswith("<function "):
        raise RungaugeError("A model is built in another process. Name it as file.py:function.")
    if word.endswith(".py"):
        raise RungaugeError(
            f"{word} names no function. Write {word}:FUNCTION for one that builds a model, "
            f"or time the whole script with --command 'python {word}'."
        )
    plain = {name.replace("-", ""): name for name in (*KNOWN, *GROUPS)}
    if name := plain.get(word.strip().lower().replace("-", "").replace("_", "")):
        return GROUPS.get(name, (name,))
    near = difflib.get_close_matches(word.lower(), plain.values(), 1)
    raise RungaugeError(
        f"{word!r} is not a workload. "
        + (f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(plain.values())}.")
    )
