"""Finds the slow imports with which Python scripts all begin, and which need run only once."""

import ast
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

# These start no device and no thread that a fork would lose.
_FORKABLE = {"torch", "numpy"}


def _leading_imports(script: Path) -> list[str]:
    """Up to the first statement that could change how a later import behaves."""
    try:
        body = ast.parse(script.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return []
    beside = {path.name.partition(".")[0] for path in script.resolve().parent.iterdir()}
    found: list[str] = []
    for statement in body:
        match statement:
            case ast.Expr(value=ast.Constant()):
                continue
            case ast.Import(names=aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(module), level=0):
                names = [module]
            case _:
                break
        for package in (name.partition(".")[0] for name in names):
            if package in beside or package not in _FORKABLE | sys.stdlib_module_names:
                return found
            found += [package] * (package in _FORKABLE)
    return found


def shared_imports(commands: Sequence[Sequence[str]]) -> list[str]:
    """Empty unless each is `python SCRIPT …`, with one interpreter, and begins with PyTorch."""
    pythons = {shutil.which(words[0]) for words in commands}
    plain = all(
        re.fullmatch(r"python(3(\.\d+)?)?", os.path.basename(words[0]))
        and "".join(words[1:2]).endswith(".py")
        for words in commands
    )
    if sys.platform != "linux" or len(pythons) > 1 or not plain:
        return []
    shared = set.intersection(*(set(_leading_imports(Path(words[1]))) for words in commands))
    return sorted(shared) if "torch" in shared else []
