"""One `import`. The run is built in a hidden folder, and appears only once it is whole."""

import os
import shutil
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import duckdb

from rungauge import units
from rungauge.errors import RungaugeError
from rungauge.importing import inputs, ranks
from rungauge.importing.storing import Storing
from rungauge.importing.trace import Trace, Unreadable
from rungauge.progress import Progress
from rungauge.run import folder
from rungauge.run.records import Manifest, Process, Recorder
from rungauge.version import VERSION

_READING = 0.7  # Of the time that a file takes.


class _Piece(NamedTuple):
    folder: Path
    recorder: Recorder
    members: dict[ranks.Claim, list[Process]]
    source: str
    command: list[str]
    world_size: int | None


def _import_files(
    kind: inputs.Format, paths: list[Path], share: Path, ordinal: int, advance: Progress
) -> _Piece:
    share.mkdir()
    trace, name = Trace(share.with_name("scratch")), f"Importing {paths[0].name}"
    with closing(trace.database):
        try:
            source = kind.read(paths, trace, lambda done: advance(name, done * _READING))
        except OSError as error:
            raise Unreadable(Path(error.filename or paths[0]), error.strerror) from None
        if trace.cut:
            trace.warnings.append(f"{paths[0].name} is cut off. Its whole events were imported.")
        storing = Storing(trace, share, ordinal)
        storing.store(lambda done: advance(name, _READING + done * (1 - _READING)))
    recorder = storing.recorder
    span = recorder.wall_offset_ns, recorder.wall_offset_ns + recorder.status.time_ns
    members: dict[ranks.Claim, list[Process]] = {}
    by_pid = {process.pid: process for process in recorder.processes.values()}
    for pid, rank in trace.ranks.items():
        if pid in by_pid:
            key = rank if isinstance(rank, int) else f"{trace.node} {rank}"
            members.setdefault(ranks.Claim(paths[0], key, *span), []).append(by_pid[pid])
    return _Piece(share, recorder, members, source, trace.command, trace.world_size)


def _build(found: inputs.Inputs, draft: Path, progress: Progress) -> tuple[Manifest, list[Path]]:
    batches = [found.files] if found.format.together else [[path] for path in found.files]
    pieces, empty = [], list(found.skipped)
    for ordinal, paths in enumerate(batches):

        def advance(what: str, done: float, before: int = ordinal) -> None:
            progress(what, (before + done) / len(batches))

        piece = _import_files(found.format, paths, draft / f"part{ordinal:05}", ordinal, advance)
        pieces += [piece] if piece.members else []
        empty += [] if piece.members else paths[:1]
    if not pieces:
        raise Unreadable(empty[-1], "it holds no whole event")
    numbers, note = ranks.assign([claim for piece in pieces for claim in piece.members])
    groups = (processes for piece in pieces for processes in piece.members.values())
    for rank, processes in zip(numbers, groups, strict=True):
        for process in processes:
            process.joined_as = rank
    world = max(piece.world_size or 0 for piece in pieces)
    status = pieces[0].recorder.status
    status.interrupted |= bool(empty)
    status.warnings += [f"{path.name} holds no whole event, and was left out." for path in empty]
    status.warnings += [note] if note else []
    if len(set(numbers)) < world:
        status.warnings.append(f"Only {units.format_ranks(numbers)} of the job's {world} is here.")
    for piece in pieces:
        folder.write_json(piece.folder / folder.RECORDER, piece.recorder)
    manifest = Manifest(
        version=VERSION,
        job=os.urandom(6).hex(),
        tasks=len(pieces),
        created=datetime.now().astimezone().isoformat(timespec="seconds"),
        source=pieces[0].source,
        files=[os.fsencode(path.name).decode(errors="replace") for path in found.files],
        command=pieces[0].command,
        options={"world_size": world or None},
    )
    return manifest, [piece.folder for piece in pieces]


def import_run(paths: Sequence[Path], output: Path | None, force: bool, progress: Progress) -> Path:
    found = inputs.gather(paths)
    label = paths[0].resolve().name.partition(".")[0]
    run = output or next(name for name in folder.new_names(label) if not name.exists())
    folder.check_free(run, force)
    made = [path for path in (run, *run.parents) if not path.exists()]
    draft = folder.draft_of(run / "import")
    try:
        draft.mkdir(parents=True)
        manifest, shares = _build(found, draft, progress)
        for share in shares:
            share.replace(folder.claim(run, manifest, share.name, force=force))
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise RungaugeError(
            f"Cannot write the run to {run}: {cause}. Choose another with -o."
        ) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        for path in made:
            with suppress(OSError):  # Only those that stayed empty go.
                path.rmdir()
    return run
