"""One `import`. The run is built in a hidden folder, and appears only once it is whole."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import duckdb

from rungauge import units
from rungauge.errors import RungaugeError
from rungauge.importing import benchmarks, inputs, ranks
from rungauge.importing.pieces import import_all
from rungauge.importing.trace import Unreadable
from rungauge.progress import Progress
from rungauge.run import documents, folder
from rungauge.run.records import Manifest

_CLOCKS_AGREE_S = 60


def _build(found: inputs.Inputs, draft: Path, progress: Progress) -> tuple[Manifest, list[Path]]:
    everything = import_all(found, draft, progress)
    pieces = [piece for piece in everything if piece.members]
    empty = [*found.skipped, *(piece.path for piece in everything if not piece.members)]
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
    claims = [claim for piece in pieces for claim in piece.members]
    apart_s = (max(c.start_ns for c in claims) - min(c.end_ns for c in claims)) / 1e9
    if len(set(numbers)) == len(numbers) and apart_s > _CLOCKS_AGREE_S:
        status.warnings.append(
            f"These ranks' traces lie {units.format_seconds(apart_s)} apart. If they are of "
            "different jobs, import each by itself and use `rungauge compare`."
        )
    if len(set(numbers)) < world:
        status.warnings.append(
            f"This run has only {units.format_ranks(numbers)} of the job's {world}."
        )
    for piece in pieces:
        folder.write_json(piece.folder / folder.RECORDER, piece.recorder)
    manifest = documents.manifest(pieces[0].source, pieces[0].command, found.files)
    manifest.tasks, manifest.options = len(pieces), {"world_size": world or None}
    return manifest, [piece.folder for piece in pieces]


def _gather(paths: Sequence[Path]) -> inputs.Inputs | dict[Path, str]:
    """A folder of traces may hold logs too, but a log may begin as JSON does."""
    if not any(path.is_dir() for path in paths) and (logs := benchmarks.find(paths)):
        return logs
    try:
        return inputs.gather(paths)
    except Unreadable:
        if logs := benchmarks.find(paths):
            return logs
        raise


def import_run(paths: Sequence[Path], output: Path | None, force: bool, progress: Progress) -> Path:
    found = _gather(paths)
    run = documents.destination(output, paths[0].resolve().name.partition(".")[0], force)
    if isinstance(found, dict):
        return benchmarks.import_run(found, run, force, progress)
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
