"""The summary that the command which made a run worked out, kept so that the next is instant."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from rungauge.analysis import predictions
from rungauge.analysis.benchmarks.overview import overview
from rungauge.analysis.study import Study
from rungauge.analysis.summary import Summary, outline, summarize
from rungauge.run import benchmark, folder
from rungauge.run.predictions import SOURCE as PREDICTED
from rungauge.run.reader import Run

_FILE = "summary.json"


def _fingerprint(run: Run) -> str:
    """Of the run's content, and of the code that reads and analyses it."""
    digest = hashlib.blake2b(msgspec.json.encode([run.manifest, run.recorders]), digest_size=16)
    package = Path(__file__).parent.parent
    for source in sorted([*package.glob("analysis/**/*.py"), *package.glob("run/*.[ps][yq]*")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _path(run: Run) -> Path | None:
    settled = run.shares and all(recorder.status.finished for recorder in run.recorders)
    return run.shares[0].folder / _FILE if settled and not run.missing_tasks else None


def summary(source: Run | Study, keep: bool = False) -> Summary:
    """Only a run's maker may `keep` it: readers change nothing."""
    run = source.run if isinstance(source, Study) else source

    if run.manifest.source in benchmark.SOURCES:
        return outline(run, **overview(run))
    if run.manifest.source == PREDICTED:
        return outline(run, **predictions.overview(run))

    def fresh() -> Summary:
        return summarize(source if isinstance(source, Study) else Study(run))

    if (path := _path(run)) is None:
        return fresh()
    fingerprint = _fingerprint(run)
    with suppress(OSError, ValueError):
        known, found = msgspec.json.decode(path.read_bytes(), type=tuple[str, Summary])
        if known == fingerprint:
            return msgspec.structs.replace(found, run=str(run.path))
    found = fresh()
    with suppress(OSError):
        if keep:
            folder.write_json(path, (fingerprint, msgspec.structs.replace(found, run="")))
    return found
