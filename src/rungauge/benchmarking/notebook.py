"""The run that a sweep writes as it goes, and from which it resumes."""

import fcntl
import hashlib
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rungauge.errors import RungaugeError
from rungauge.launch import secrets
from rungauge.run import documents, folder
from rungauge.run.benchmark import BENCH, Benchmark, Sample
from rungauge.run.reader import Run
from rungauge.run.records import Manifest, Recorder

ALONE = "bench"  # The share's name, unless each node has its own.
_SAVE_EVERY_S = 1.0
# These may change between a sweep and its resumption.
_INCIDENTAL = ("slurm", "each_node", "partition", "sbatch", "budget", "timeout")


def command_line(given: Mapping[str, Any]) -> list[str]:
    words = ["rungauge", "bench", *given.get("workloads", ())]
    for name, value in given.items():
        option = f"--{name.replace('_', '-')}"
        if name != "workloads":
            for own in value if isinstance(value, list) else [value]:
                words += (
                    [option]
                    if own is True
                    else [f"{option}={own}"]
                    if own[:1] == "-"
                    else [option, own]
                )
    return words


def _without_secrets(given: Mapping[str, Any]) -> dict[str, Any]:
    def redacted(line: str) -> str:
        words = shlex.split(line)
        return line if (kept := secrets.redact(words, os.environ)) == words else shlex.join(kept)

    found = dict(given)
    for name in found.keys() & {"command", "sbatch"}:
        found[name] = [redacted(line) for line in found[name]]
    if "env" in found:
        parts = (text.partition("=") for text in found["env"])
        found["env"] = [f"{name}={redacted(prefix)}" for name, _, prefix in parts]
    return found


def manifest(given: Mapping[str, Any], job: str | None = None) -> Manifest:
    """The nodes of one `job` all come to the same."""
    safe = _without_secrets(given)
    made = documents.manifest(BENCH, command_line(safe), job=job and _digest(job))
    made.options = {name: 1 if value is True else value for name, value in safe.items()}
    made.options |= {"folder": _digest(os.getcwd()), "scripts": _scripts(given)}
    return made


def _digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=6).hexdigest()


def _scripts(given: Mapping[str, Any]) -> str:
    """A digest of those that the plan names, whose samples must not be mixed across an edit."""
    words = [word for line in given.get("command", ()) for word in shlex.split(line)]
    words += [workload.rpartition(":")[0] for workload in given.get("workloads", ())]
    digest = hashlib.blake2b(digest_size=6)
    for word in (word for word in words if word.endswith((".py", ".sh"))):
        with suppress(OSError):
            digest.update(Path(word).read_bytes())
    return digest.hexdigest()


def _essence(made: Manifest) -> dict[str, object]:
    return {name: value for name, value in made.options.items() if name not in _INCIDENTAL}


def stored_options(run: Path) -> dict[str, Any]:
    found = folder.read_manifest(run)
    if found.source != BENCH:
        raise RungaugeError(f"{run} is not a run of `rungauge bench`, so it cannot be resumed.")
    if Run(run).complete:
        raise RungaugeError(f"{run} is complete. See it with: rungauge summary {run}")
    if found.options.pop("folder") != _digest(os.getcwd()):
        raise RungaugeError(f"{run} was begun from another folder. Resume it from there.")
    if found.options.pop("scripts") != _scripts(found.options):
        raise RungaugeError(f"A script of {run} has changed since it began. Start a new sweep.")
    if any(secrets.HIDDEN in word for word in found.command):
        raise RungaugeError(
            f"The plan of {run} held a secret, which was not stored. "
            f"Repeat its command with -o {run} to resume it."
        )
    # A flag is stored as a number, and all else as text.
    return {name: value == 1 or value for name, value in found.options.items()}


class Notebook:
    """One node's share."""

    def __init__(self, share: Path, recorder: Recorder, document: Benchmark) -> None:
        self.share, self.recorder, self.document = share, recorder, document
        self._began = time.monotonic() - recorder.status.time_ns / 1e9
        self._saved = 0.0
        self._lock = os.open(share, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise folder.Taken(f"{share.parent} is still being measured. Wait for it.") from None
        except OSError:
            pass  # Lustre and NFS may have no locks.

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began

    def add(self, samples: Sequence[Sample], log: Sequence[str]) -> None:
        self.document.samples += samples
        if log:
            file = self.share / f"result_{samples[0].case}_{samples[0].round}.txt"
            try:
                file.write_text("\n".join(log) + "\n")
            except OSError as error:
                raise folder.unwritable(self.share.parent, error) from None
        if time.monotonic() > self._saved + _SAVE_EVERY_S:
            self.save()

    def save(self, finished: bool = False) -> None:
        status = self.recorder.status
        status.time_ns, status.interrupted = round(self.elapsed_s * 1e9), not finished
        status.exit_code = None
        if finished:
            status.exit_code = int(all(own.outcome != "ok" for own in self.document.samples))
        documents.store(self.share, self.recorder, self.document)
        self._saved = time.monotonic()

    def close(self) -> None:
        os.close(self._lock)


def earlier(run: Path, made: Manifest) -> Manifest | None:
    """That of the same sweep, if `run` holds it."""
    with suppress(RungaugeError):
        found = folder.read_manifest(run)
        if found.source == BENCH and _essence(found) == _essence(made):
            return found
    return None


def unfinished(run: Path, made: Manifest, name: str, node: str) -> Notebook | None:
    """The share of the same sweep that is to be continued, if there is one."""
    if not (found := earlier(run, made)):
        return None
    own = folder.recorder_folder(run, found.job, name)
    if not (own / folder.RECORDER).exists():
        return None
    opened = Run(run)
    for share, (recorder, document) in zip(opened.shares, opened.documents(Benchmark), strict=True):
        if share.folder == own and recorder.status.interrupted:
            if node and document.samples and recorder.node != node:
                raise folder.Taken(
                    f"{run} was begun on {recorder.node}, and this is {node}. "
                    "Resume it there, or start anew with --force."
                )
            recorder.node = node or recorder.node
            return Notebook(own, recorder, document)
    return None


def begin(run: Path, made: Manifest, name: str, node: str, force: bool) -> Notebook:
    notebook = Notebook(
        folder.claim(run, made, name, force=force), documents.recorder(node), Benchmark()
    )
    notebook.save()
    return notebook
