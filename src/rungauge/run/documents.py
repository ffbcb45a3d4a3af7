"""Runs that hold a typed JSON document, as benchmarks and predictions do."""

import os
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from rungauge.run import folder
from rungauge.run.records import Manifest, Recorder, Status
from rungauge.version import VERSION


def manifest(
    source: str, command: Sequence[str] = (), files: Sequence[Path] = (), job: str | None = None
) -> Manifest:
    return Manifest(
        version=VERSION,
        job=job or os.urandom(6).hex(),
        created=datetime.now().astimezone().isoformat(timespec="seconds"),
        source=source,
        files=[os.fsencode(path.name).decode(errors="replace") for path in files],
        command=list(command),
    )


def destination(output: Path | None, label: str, force: bool) -> Path:
    """Where the run will go. Call it before long work, since it refuses a folder that is taken."""
    run = output or next(name for name in folder.new_names(label) if not name.exists())
    folder.check_free(run, force)
    return run


def recorder(node: str = "", elapsed_s: float = 0) -> Recorder:
    """Of a finished share that has no tables."""
    status = Status(time_ns=round(elapsed_s * 1e9), finished=True, exit_code=0)
    return Recorder(node=node, started_ns=0, wall_offset_ns=time.time_ns(), status=status)


def store(share: Path, described: Recorder, document: object) -> None:
    """Into a folder that `folder.claim` gave. `Run.documents` reads it back."""
    try:
        folder.write_json(share / folder.DOCUMENT, document)
        folder.write_json(share / folder.RECORDER, described)
    except OSError as error:
        raise folder.unwritable(share.parent, error) from None
