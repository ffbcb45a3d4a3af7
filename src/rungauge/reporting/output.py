"""Writes a file or a folder whole or not at all, and replaces only what rungauge wrote."""

import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rungauge.errors import RungaugeError
from rungauge.run import folder


def head(path: Path, size: int = 1 << 16) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def choose(
    output: Path | None, run: Path, suffix: str, force: bool, is_ours: Callable[[Path], bool]
) -> Path:
    """Without `output`, a new name after the run, in the current folder."""
    if str(output) == "-":
        raise RungaugeError("-o takes the name of a file, and - is none. Try: -o out" + suffix)
    if output is None:
        stem = run.resolve().name
        names = (Path(f"{stem}{f'-{n}' * (n > 1)}{suffix}") for n in itertools.count(1))
        output = next(name for name in names if force or not os.path.lexists(name))
    if not os.path.lexists(output):
        return output
    ours = False
    with suppress(OSError, EOFError, ValueError):
        ours = (output.is_file() or output.is_dir()) and is_ours(output)
    if ours and (force or (output.is_dir() and not any(output.iterdir()))):
        return output.resolve()
    if ours:
        raise RungaugeError(
            f"{output} already exists. Choose another name with -o, or add --force."
        )
    raise RungaugeError(
        f"{output} already exists, and is not one that rungauge wrote in this format, so it is not "
        "replaced. Choose another name with -o."
    )


def _discard(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Gives a name to write under, which becomes `path` if all goes well."""
    draft, old = folder.draft_of(path), folder.draft_of(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()  # Fails before the long work does.
        draft.unlink()
        yield draft
        if path.is_dir():
            path.replace(old)
        draft.replace(path)
    except OSError as error:
        raise RungaugeError(
            f"Cannot write {path}: {error.strerror}. Choose another name with -o."
        ) from None
    finally:
        _discard(draft)
        _discard(old)
