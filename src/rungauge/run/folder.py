"""Run folders: finding them, and claiming one without locks and without losing anything."""

import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from rungauge.errors import RungaugeError
from rungauge.run.records import FORMAT, Manifest

RUNS = Path("rungauge-runs")
MANIFEST = "run.json"
RECORDER = "recorder.json"
DOCUMENT = "document.json"

_RECORDER_FOLDER = re.compile(r"recorder-([0-9a-f]{12})-.+")
_RECORDER_FILE = re.compile(
    r"\.draft-.*|(recorder|summary|document)\.json|journal-\d+|[a-z]+-\d+\.parquet"
    r"|result_\d+_\d+\.txt"
)


class Taken(RungaugeError):
    """The folder holds another run."""


class _Stamp(msgspec.Struct):
    tool: str
    format: int


def draft_of(path: Path) -> Path:
    return path.with_name(f".draft-{os.urandom(6).hex()}")


def write_json(path: Path, document: object) -> None:
    draft = draft_of(path)
    try:
        draft.write_bytes(msgspec.json.encode(document))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def damaged(file: Path, cause: object) -> RungaugeError:
    return RungaugeError(
        f"The run is damaged: {file}: {cause}. Copy the whole run again, or record a new one."
    )


def unwritable(folder: Path, error: OSError) -> RungaugeError:
    return RungaugeError(
        f"Cannot write the run to {folder}: {error.strerror}. Choose another folder with -o."
    )


def _format_of(folder: Path) -> int | None:
    """None unless rungauge wrote the folder's manifest."""
    try:
        stamp = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=_Stamp)
    except (OSError, ValueError):
        return None
    return stamp.format if stamp.tool == "rungauge" else None


def is_run(folder: Path) -> bool:
    return _format_of(folder) is not None


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if (found := _format_of(folder)) and found > FORMAT:
        raise RungaugeError(
            f"{folder} has run format {found}, and this rungauge reads up to {FORMAT}. "
            "Upgrade rungauge to open it."
        )
    try:
        return msgspec.json.decode(path.read_bytes(), type=Manifest)
    except (FileNotFoundError, NotADirectoryError):
        problem = f"has no {MANIFEST}" if folder.exists() else "does not exist"
        raise RungaugeError(
            f"{folder} is not a run: it {problem}. Name a folder that rungauge wrote, "
            "or make one from a trace with `rungauge import`."
        ) from None
    except OSError as error:
        raise RungaugeError(f"Cannot read {path}: {error.strerror}. Check its access.") from None
    except ValueError as error:
        raise damaged(path, error) from None


def latest() -> Path:
    manifests = list(RUNS.glob(f"*/{MANIFEST}"))
    if not manifests:
        raise RungaugeError(
            f"There is no run in ./{RUNS}. Name one, or make one: rungauge profile -- COMMAND"
        )
    return max(manifests, key=lambda path: (path.stat().st_mtime_ns, path)).parent


def runs_in(folder: Path) -> list[Path]:
    """The runs that a folder holds, or else the folder itself."""
    held = sorted(path.parent for path in folder.glob(f"*/{MANIFEST}"))
    return held if held and not is_run(folder) else [folder]


def recorder_folders(folder: Path, job: str | None = None) -> list[Path]:
    found = ((path, _RECORDER_FOLDER.fullmatch(path.name)) for path in sorted(folder.iterdir()))
    return [path for path, match in found if match and job in (None, match[1])]


def recorder_folder(folder: Path, job: str, name: str) -> Path:
    return folder / f"recorder-{job}-{re.sub(r'[^A-Za-z0-9.-]', '_', name)}"


def _remove(recorder: Path) -> None:
    """Other tasks of the job are removing the same files."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(recorder.lstat().st_mode):
            return
        for file in recorder.iterdir():
            if _RECORDER_FILE.fullmatch(file.name):
                file.unlink(missing_ok=True)
    with suppress(OSError):  # It stays if it holds something of the user's.
        recorder.rmdir()


def claim(folder: Path, manifest: Manifest, name: str, *, force: bool) -> Path:
    """Starts the run or joins it, and returns a new folder for one recorder, called `name`."""
    own = recorder_folder(folder, manifest.job, name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for recorder in _stale(folder, manifest.job, own, force):
            _remove(recorder)
        own.mkdir(exist_ok=force)
        write_json(folder / MANIFEST, manifest)
    except FileExistsError:
        raise Taken(f"{folder} already exists. Choose another folder with -o.") from None
    except OSError as error:
        raise unwritable(folder, error) from None
    return own


def _stale(folder: Path, job: str, own: Path, force: bool) -> list[Path]:
    if (folder / MANIFEST).exists() and _format_of(folder) is None:
        raise Taken(
            f"{folder / MANIFEST} is not a file that rungauge can read, so it is not replaced. "
            "Choose another folder with -o."
        )
    fellow = recorder_folder(folder, job, "").name
    others = [path for path in recorder_folders(folder) if not path.name.startswith(fellow)]
    stale = [*others, own] if own.exists() else others
    if stale and not force:
        raise Taken(f"{folder} already holds a run. Choose another with -o, or add --force.")
    return stale


def check_free(folder: Path, force: bool) -> None:
    """Raises what claiming the folder for a new job would, before long work begins."""
    if folder.is_dir():
        _stale(folder, "", folder / "none", force)
    elif os.path.lexists(folder):
        raise Taken(f"{folder} already exists. Choose another folder with -o.")


def new_names(label: str, stem: str | None = None) -> Iterator[Path]:
    """Names in ./rungauge-runs, to be tried in turn."""
    label = re.sub(r"[^\w.-]+", "-", label, flags=re.ASCII)[:40]
    stem = stem or f"{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in itertools.count(1):
        yield RUNS / f"{stem}-{label}{f'-{attempt}' * (attempt > 1)}"


def abandon(recorder: Path) -> None:
    """Takes back a claim, for a job that could not be started."""
    folder = recorder.parent
    _remove(recorder)
    with suppress(OSError):
        if not recorder_folders(folder):
            (folder / MANIFEST).unlink()
            folder.rmdir()
            if folder.parent == RUNS:
                RUNS.rmdir()
