"""The node-local folder in which probes write: where it lies, and who owns it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rungauge.machine import host

PREFIX = "rungauge-spool-"
VERDICTS = "verdicts"
OWNER = "owner"  # The run that the spool belongs to, and its recorder.

# Memory is best, as writing to it never waits for a disk, but a small /dev/shm is the job's own.
_ROOMY = 2 << 30
ENOUGH = 64 << 20


def _places() -> list[str]:
    chosen = os.environ.get("RUNGAUGE_TMPDIR")
    places = [chosen] if chosen else ["/dev/shm", tempfile.gettempdir(), "/tmp", "/var/tmp"]
    usable = (p for p in places if os.path.isdir(p) and os.access(p, os.W_OK | os.X_OK))
    return list(dict.fromkeys(map(os.path.abspath, usable)))


def choose_place() -> str | None:
    places = _places()
    if os.environ.get("RUNGAUGE_TMPDIR"):
        return next(iter(places), None)
    local = [place for place in places if host.safe_to_map(place)]
    roomy = [p for p in local if host.free_bytes(p) > (_ROOMY if p == "/dev/shm" else ENOUGH)]
    return next(iter(roomy), max(local, key=host.free_bytes, default=None))


def new_base(place: str) -> str:
    """A spool's path is this, a dash and its node's key."""
    return os.path.join(place, PREFIX + os.urandom(8).hex())


def is_ours(spool: Path) -> bool:
    with suppress(OSError):
        return spool.name.startswith(PREFIX) and spool.lstat().st_uid == os.geteuid()
    return False


def existing() -> Iterator[Path]:
    for place in _places():
        yield from filter(is_ours, Path(place).glob(f"{PREFIX}*"))


def remove(spool: Path) -> None:
    shutil.rmtree(spool, ignore_errors=True)


def _cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "rungauge", VERDICTS)


def _copy_verdicts(source: Path, target: Path) -> None:
    with suppress(OSError):
        for verdict in source.glob("torch-*"):
            if not verdict.suffix and not (target / verdict.name).exists():
                target.mkdir(parents=True, exist_ok=True)
                draft = target / f"draft-{os.urandom(6).hex()}"
                shutil.copyfile(verdict, draft)
                draft.replace(target / verdict.name)


def lend_verdicts(spool: Path) -> None:
    """Probes may be in a container without our home, so self-test results travel by the spool."""
    _copy_verdicts(_cache(), spool / VERDICTS)


def keep_verdicts(spool: Path) -> None:
    _copy_verdicts(spool / VERDICTS, _cache())
