"""Opens a recorder's share before the job starts, with nothing slow to import."""

import os
import time
from pathlib import Path

import msgspec

from rungauge.launch import secrets
from rungauge.machine import host, procfs
from rungauge.probe import wire
from rungauge.profiling import spool as spools
from rungauge.profiling.native import perf
from rungauge.profiling.options import Options
from rungauge.run.folder import RECORDER, write_json
from rungauge.run.records import Recorder, Status


def _wall_offset_ns() -> int:
    """From the tightest of a few readings, as we may be preempted between the two clocks."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(5)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2


def native_events(
    options: Options, document: Recorder, children: bool = False
) -> perf.Events | None:
    """With `children` they follow what this thread starts; otherwise they are to be attached."""
    try:
        if "native" in options.skip:
            raise perf.Unavailable("--skip native")
        events = perf.Events(options.rate, options.counters)
        if children:
            events.follow_children()
    except perf.Unavailable as error:
        document.status.coverage |= dict.fromkeys(("native", "counters"), f"not recorded: {error}")
        return None
    return events


def open_share(
    folder: Path, options: Options, spool: str | None, task: int | None, restart: int = 0
) -> Recorder:
    offset = _wall_offset_ns()
    started = options.started_ns - offset
    document = Recorder(
        node=host.node_name(),
        node_key=wire.node_key(),
        machine=host.describe(),
        environment=secrets.settings(os.environ),
        task=task,
        restart=restart,
        owner=(
            procfs.boot_id(),
            procfs.namespace("self"),
            os.getpid(),
            procfs.stat(os.getpid()).started,
        ),
        spool=spool,
        max_bytes=options.max_bytes,
        started_ns=started,
        wall_offset_ns=offset,
        status=Status(
            time_ns=time.monotonic_ns(),
            since_ns=None if options.delay_s else started,
            coverage={} if host.has_nvidia_gpu() else {"cuda": "no device"},
        ),
    )
    (folder / "journal-0").touch()
    write_json(folder / RECORDER, document)
    if spool:
        Path(spool, spools.OWNER).write_bytes(
            msgspec.json.encode((str(folder.absolute()), document))
        )
        spools.lend_verdicts(Path(spool))
    return document
