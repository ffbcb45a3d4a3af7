"""What a killed recorder left in its spool: readers show it, and the next recorder stores it."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from rungauge.errors import RungaugeError
from rungauge.machine import procfs
from rungauge.probe import wire
from rungauge.profiling import spool as spools
from rungauge.profiling.collector import Checkpoint, Collector, checkpoint_path
from rungauge.profiling.ledger import Ledger
from rungauge.run import tables
from rungauge.run.folder import RECORDER
from rungauge.run.records import Recorder
from rungauge.run.share import Share, read_share
from rungauge.run.writer import Writer


def _is_alive(recorder: Recorder) -> bool | None:
    """None if the recorder is on another node or in another pid namespace."""
    if recorder.owner is None or not os.path.isdir("/proc/self"):
        return None
    if recorder.owner[:2] != (procfs.boot_id(), procfs.namespace("self")):
        return None
    return procfs.is_running(*recorder.owner[2:])


def _recover(share: Share) -> Collector | None:
    """Adds the spool's records to the share, in memory."""
    recorder = share.recorder
    if recorder.spool is None or not spools.is_ours(spool := Path(recorder.spool)):
        return None
    status, start = recorder.status, Checkpoint()
    try:
        if status.entry:
            saved = checkpoint_path(spool, status.entry).read_bytes()
            start = msgspec.msgpack.decode(saved, type=Checkpoint)
    except (OSError, ValueError):
        return None
    if start.version != wire.VERSION:
        return None
    collector = Collector(
        spool, Ledger(recorder.node_key, recorder.processes), start, writable=False
    )
    collector.scan()
    for _ in range(len(collector.rings.open)):
        entry = collector.collect(status, {}, {})
        for packed in (*entry.tables.values(), entry.unfinished):
            rows = tables.unpack(packed)
            if tables.row_count(rows):
                ends = rows["start_ns"] + rows.get("duration_ns", 0)
                status.time_ns = max(status.time_ns, int(ends.max()))
        share.absorb(entry)
        if not any(ring.unread for ring in collector.rings.open.values()):
            break
    return collector


def inspect(share: Share) -> bool | None:
    """Whether the share's recorder lives. If it is dead, the share gains what it left."""
    alive = _is_alive(share.recorder)
    if alive is False:
        _recover(share)
    return alive


def sweep() -> None:
    """Stores and removes the spools of dead recorders whose jobs have ended too."""
    for spool in spools.existing():
        with suppress(OSError, ValueError, RungaugeError):
            _sweep(spool)


def _sweep(spool: Path) -> None:
    claim = spool / spools.OWNER
    folder, document = msgspec.json.decode(claim.read_bytes(), type=tuple[str, Recorder])
    if _is_alive(document) is not False:
        return
    share = read_share(Path(folder)) if Path(folder, RECORDER).exists() else None
    if share and share.recorder.spool == str(spool) and not share.recorder.status.finished:
        collector = _recover(share)
        origins = [ring.origin for ring in collector.rings.open.values()] if collector else []
        if any(procfs.is_running(origin.pid, origin.started) for origin in origins):
            return
        claim.unlink()  # Only one sweeper gets past this.
        share.recorder.status.finished = True
        share.recorder.status.interrupted = share.recorder.task is not None
        Writer(share, share.recorder.max_bytes).seal()
    wire.open_control(str(spool)).state = wire.STOPPED
    spools.remove(spool)
