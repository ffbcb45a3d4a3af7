"""Imports each file into a share of its own, on several CPUs where that is worth it."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NamedTuple

import duckdb

from rungauge import units
from rungauge.errors import RungaugeError
from rungauge.importing import inputs, ranks
from rungauge.importing.storing import Storing
from rungauge.importing.trace import Advance, Trace, Unreadable
from rungauge.machine import host
from rungauge.progress import Progress
from rungauge.run import tables
from rungauge.run.records import Process, Recorder

_WORKER_BYTES = 2 * 10**9  # More than the largest trace needs.
_WORTH_A_WORKER = 4 * 10**6  # Bytes of files.
_READING = 0.7  # Of the time that a file takes.


class Piece(NamedTuple):
    path: Path
    folder: Path
    recorder: Recorder
    members: dict[ranks.Claim, list[Process]]
    source: str
    command: list[str]
    world_size: int | None


def _import_files(
    kind: inputs.Format,
    paths: list[Path],
    share: Path,
    ordinal: int,
    database: duckdb.DuckDBPyConnection,
    advance: Advance,
) -> Piece:
    share.mkdir()
    trace = Trace(database)
    try:
        source = kind.read(paths, trace, lambda done: advance(done * _READING))
    except OSError as error:
        raise Unreadable(Path(error.filename or paths[0]), error.strerror) from None
    if trace.cut:
        trace.warnings.append(
            f"{paths[0].name} is cut off. Its whole events were imported; any kernels that "
            "it lost count as idle time."
        )
    storing = Storing(trace, share, ordinal)
    storing.store(lambda done: advance(_READING + done * (1 - _READING)))
    recorder = storing.recorder
    span = recorder.wall_offset_ns, recorder.wall_offset_ns + recorder.status.time_ns
    members: dict[ranks.Claim, list[Process]] = {}
    by_pid = {process.pid: process for process in recorder.processes.values()}
    for pid, rank in trace.ranks.items():
        if pid in by_pid:
            key = rank if isinstance(rank, int) else f"{trace.node} {rank}"
            members.setdefault(ranks.Claim(paths[0], key, *span), []).append(by_pid[pid])
    return Piece(paths[0], share, recorder, members, source, trace.command, trace.world_size)


def _in_turn(
    kind: inputs.Format,
    batches: dict[int, list[Path]],
    draft: Path,
    advance: Advance,
    **settings: int,
) -> Iterator[tuple[int, Piece]]:
    scratch = str((draft / f"scratch{min(batches)}").absolute())
    with closing(
        tables.connect(memory_limit="400MB", temp_directory=scratch, **settings)
    ) as database:
        for before, (ordinal, paths) in enumerate(batches.items()):
            share = draft / f"part{ordinal:05}"
            share_of_all = partial(_share_of_all, advance, before, len(batches))
            yield ordinal, _import_files(kind, paths, share, ordinal, database, share_of_all)


def _share_of_all(advance: Advance, before: int, total: int, done: float) -> None:
    advance((before + done) / total)


def _work(
    kind: inputs.Format, batches: dict[int, list[Path]], draft: Path, pipe: Connection
) -> None:
    """Sends how far it is, and at last its pieces or its failure."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Its parent ends it.
    gc.freeze()  # A collection would write to every page that is shared with the parent.
    try:
        pipe.send(dict(_in_turn(kind, batches, draft, pipe.send, threads=1)))
    except RungaugeError as error:
        pipe.send(RungaugeError(str(error)))
    except (OSError, duckdb.Error) as error:
        with suppress(BrokenPipeError):
            pipe.send(error)


def _worker_count(files: list[Path]) -> int:
    if sys.platform != "linux":
        return 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    worth = sum(path.stat().st_size for path in files) // _WORTH_A_WORKER
    return min(len(files), worth, int(host.cpu_allowance()), memory // _WORKER_BYTES, 16)


def import_all(found: inputs.Inputs, draft: Path, progress: Progress) -> list[Piece]:
    """A piece for each file, or one for all if their format reads them together."""
    listed = [found.files] if found.format.together else [[path] for path in found.files]
    batches, what = dict(enumerate(listed)), f"Importing {units.counted(len(found.files), 'file')}"
    if found.format.together or (count := _worker_count(found.files)) < 2:
        return [
            piece for _, piece in _in_turn(found.format, batches, draft, partial(progress, what))
        ]
    # Forked, because a new interpreter would run the caller's script again.
    context = multiprocessing.get_context("fork")
    pieces: dict[int, Piece] = {}
    done: dict[Connection, float] = {}
    with ExitStack() as cleanup:
        for first in range(count):
            ours, theirs = context.Pipe(duplex=False)
            own = dict(list(batches.items())[first::count])
            worker = context.Process(target=_work, args=(found.format, own, draft, theirs))
            with theirs:
                worker.start()
            for step in (ours.close, worker.join, worker.kill):
                cleanup.callback(step)
            done[ours] = 0.0
        working = list(done)
        while working:
            for pipe in filter(wait(working).__contains__, working[:]):
                try:
                    message = pipe.recv()
                except EOFError:
                    raise RungaugeError(
                        "A worker died, perhaps for want of memory. Import fewer files."
                    ) from None
                if isinstance(message, Exception):
                    raise message
                if isinstance(message, dict):
                    pieces |= message
                    working.remove(pipe)
                done[pipe] = 1 if isinstance(message, dict) else message
                progress(what, sum(done.values()) / count)
    return [pieces[ordinal] for ordinal in batches]
