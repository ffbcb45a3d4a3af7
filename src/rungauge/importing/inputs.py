"""Which files to read, and with which reader. A file is known by its content, not its name."""

import codecs
import os
import re
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rungauge.errors import RungaugeError
from rungauge.importing import chrome, nsys, otf2_archive, tau
from rungauge.importing.trace import Advance, Trace, Unreadable
from rungauge.run import folder

_HEAD = 1 << 20
_KNOWN = "PyTorch and Chrome traces, Nsight Systems SQLite, TAU profiles, OTF2 and MLPerf logs"


class Format(NamedTuple):
    name: str
    begins: re.Pattern[bytes]
    read: Callable[[list[Path], Trace, Advance], str]  # Returns the name of what it found.
    together: bool = False  # Whether one call reads all its files.


_JSON = Format("JSON traces", re.compile(rb"\s*[{[]"), chrome.read)
FORMATS = (
    _JSON,
    Format("Nsight Systems files", re.compile(b"SQLite format 3\0"), nsys.read),
    Format("TAU profiles", re.compile(tau.HEADING.pattern.encode() + b"\n"), tau.read, True),
    Format("OTF2 archives", re.compile(rb"(?s)..OTF2\0"), otf2_archive.read),
)
_REMEDIES = {
    rb"\Z": "it is empty",
    rb"NVIDIA Tegra Profiler": "it is Nsight's own format. Run `nsys export --type sqlite` on it",
    rb"PK\x03\x04|(?s:.{257})ustar|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd": "it is packed. Unpack it first",
    rb"\xff\xfe|\xfe\xff": "it is UTF-16. Save it as UTF-8",
    rb"version https://git-lfs": "it is a Git LFS pointer. Run `git lfs pull`",
    rb"\s*<profile_xml": "it is TAU's merged XML. Run TAU with TAU_PROFILE_FORMAT=profile",
}


class Inputs(NamedTuple):
    format: Format
    files: list[Path]
    skipped: list[Path]  # Named like traces, and empty.


def _head(path: Path) -> tuple[bytes, bool]:
    """Its first bytes, and whether they were gzipped."""
    if not path.is_file():
        raise Unreadable(
            path, "it is not a regular file" if path.exists() else "there is no such file"
        )
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD)
        if packed := head.startswith(b"\x1f\x8b"):
            head = zlib.decompressobj(31).decompress(head, _HEAD)
    except OSError as error:
        raise Unreadable(path, error.strerror) from None
    except zlib.error as error:
        raise Unreadable(path, f"its gzip stream is damaged ({error})") from None
    return head.removeprefix(codecs.BOM_UTF8), packed


def _recognise(head: bytes, packed: bool) -> Format | None:
    return next((f for f in FORMATS if f.begins.match(head) and (f is _JSON or not packed)), None)


def _named(path: Path) -> Format:
    head, packed = _head(path)
    if found := _recognise(head, packed):
        return found
    causes = (cause for start, cause in _REMEDIES.items() if re.match(start, head))
    gunzip = "only JSON may be gzipped. Unpack it first" if _recognise(head, False) else None
    raise Unreadable(
        path, gunzip or next(causes, f"its format is unknown. rungauge reads {_KNOWN}")
    )


def _natural(path: Path) -> list[object]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _within(top: Path, skipped: list[Path]) -> dict[Path, Format]:
    """A folder of traces holds other things too: logs, settings, checkpoints and runs."""
    found, candidates = {}, []
    for parent, folders, names in os.walk(top):
        is_run = folder.is_run(Path(parent))
        folders[:] = [name for name in folders if not is_run and not name.startswith(".")]
        candidates += [Path(parent, name) for name in names if not is_run and name[0] != "."]
    for path in sorted(filter(Path.is_file, candidates), key=_natural):
        if not re.search(r"\.(json|gz|sqlite3?|otf2|trace|tmp)$|^profile\.\d", path.name):
            continue
        head, packed = _head(path)
        kind = _recognise(head, packed)
        if kind and (kind is not _JSON or re.search(rb'"(traceEvents|ph|deviceProperties)"', head)):
            found[path] = kind
        elif kind is None and re.search(
            r"(trace|(rank|worker)\D?\d+).*\.json|^profile\.\d", path.name
        ):
            skipped += [path] if not head else []
            found |= {path: _named(path)} if head else {}
    if folder.is_run(top):
        raise RungaugeError(f"{top} is a run already. Try: rungauge summary {top}")
    if not found:
        reports = [path for path in candidates if path.suffix == ".nsys-rep"]
        _named(reports[0]) if reports else None
        raise Unreadable(top, f"it holds nothing that rungauge reads: {_KNOWN}")
    return found


def gather(paths: Sequence[Path]) -> Inputs:
    found: dict[Path, Format] = {}
    skipped: list[Path] = []
    for path in paths:
        found |= _within(path, skipped) if path.is_dir() else {path: _named(path)}
    if not found:
        raise RungaugeError("There is nothing to import. Try: rungauge import traces/")
    examples = {kind: path for path, kind in reversed(found.items())}
    if len(examples) > 1:
        listed = " and ".join(f"{kind.name} ({path})" for kind, path in examples.items())
        raise RungaugeError(f"A run comes from one format, and these are {listed}. Import each.")
    return Inputs(
        next(iter(examples)), list({path.resolve(): path for path in found}.values()), skipped
    )
