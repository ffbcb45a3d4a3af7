"""One `profile`: claims the run, starts the job or attaches to it, records, and finishes."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rungauge.errors import RungaugeError
from rungauge.launch import tasks
from rungauge.machine import procfs
from rungauge.probe import wire
from rungauge.profiling import agent, destination, environment, spool
from rungauge.profiling.job import ENDING, FORWARDED, Job, caught_signals, check_command
from rungauge.profiling.native.perf import Events
from rungauge.profiling.opening import native_events, open_share
from rungauge.profiling.options import Options
from rungauge.run import folder
from rungauge.run.records import Recorder as Document

if TYPE_CHECKING:
    from rungauge.profiling.recorder import Recorder

# How a shell reports a child that one of these killed.
_KILLED = {128 + number for number in (*ENDING, signal.SIGKILL)}


@dataclass
class Outcome:
    run: Path
    task: tasks.Task | None = None
    returncode: int | None = None
    signals: list[int] = field(default_factory=list)
    failure: str | None = None  # Why the run could not be stored to its end.


class Session:
    def __init__(self, options: Options, output: Path | None, force: bool, job: str | None) -> None:
        if sys.platform != "linux":
            raise RungaugeError(f"Recording needs Linux, and this is {sys.platform}.")
        self._options, self._output, self._force = options, output, force
        self._task = tasks.current_task(os.environ, job)
        if self._task:
            options.max_bytes //= self._task.on_node
        self._recorder: Recorder | None = None
        self._spool: str | None = None
        self._events: Events | None = None

    def _open(self, command: Sequence[str], spool_path: str | None) -> Document:
        task = self._task
        self._where = destination.claim(self._output, command, self._options, task, self._force)
        self._outcome = Outcome(self._where.run, task)
        try:
            place = (task.number, task.restart) if task else (0, 0)
            return open_share(self._where.share, self._options, spool_path, *place)
        except OSError as error:
            folder.abandon(self._where.share)
            raise RungaugeError(
                f"Cannot write the run to {self._where.run}: {error.strerror}. "
                "Choose another folder with -o."
            ) from None

    def _create_spool(self) -> tuple[str, str] | None:
        if place := spool.choose_place():
            base = spool.new_base(place)
            path = f"{base}-{wire.node_key()}"
            with suppress(OSError):
                wire.create_spool(path, **self._options.spool_settings)
                wire.open_control(path).recorder = os.getpid()
                return base, path
        return None

    def _environment(self, command: Sequence[str], base: str | None) -> dict[str, str]:
        if base is None or self._spool is None:
            return environment.inherited()
        start_agent = agent.command(self._where.run, self._where.job, self._options)
        probed = environment.probed(self._options, base, self._spool, start_agent)
        # Under a launcher the spool may not exist where the container starts, and a writable
        # image cannot be given new mount points. Either would stop the job.
        if os.path.basename(command[0]) == "apptainer" and not {"-w", "--writable"} & set(command):
            return environment.for_apptainer(probed, self._spool)
        return probed

    def launch(self, command: Sequence[str]) -> Outcome:
        check_command(command)
        with caught_signals(FORWARDED) as caught:
            base, path = self._create_spool() or (None, None)
            self._spool, document = path, None
            try:
                document = self._open(command, path)
                job = Job(caught)
                self._events = native_events(self._options, document, children=True)
                job.start(command, self._environment(command, base))
            except RungaugeError:
                if self._events:
                    self._events.close()
                if path:
                    spool.remove(Path(path))
                if document:
                    folder.abandon(self._where.share)
                raise
            if not path:
                document.status.coverage["probe"] = (
                    "there is no writable local storage; name some with RUNGAUGE_TMPDIR"
                )
            # All that is slow to import is imported there, with the job already running.
            thread = threading.Thread(
                target=self._record, args=(document, job.pid, job.ended.wait), name="rungauge"
            )
            thread.start()
            code = self._outcome.returncode = job.wait()
            thread.join()
            self._outcome.signals = job.signals
            lost = code != 0 and self._recorder is not None and self._recorder.lost_a_process
            killed = code < 0 or code in _KILLED or any(n in ENDING for n in job.signals)
            self._finish(128 - code if code < 0 else code, killed or lost)
        return self._outcome

    def attach(self, pid: int) -> Outcome:
        command = _check_attachable(pid)
        self._task = None
        with caught_signals(ENDING) as caught:
            document = self._open(command, None)
            document.status.coverage["probe"] = "--pid reads stacks alone"
            self._events = native_events(self._options, document)

            def wait(seconds: float) -> bool:
                time.sleep(seconds)
                return not caught.empty() or (
                    self._recorder is not None and self._recorder.deserted
                )

            self._record(document, pid, wait)
            self._finish(None, interrupted=False)
        return self._outcome

    def _record(self, document: Document, root: int, wait: Callable[[float], bool]) -> None:
        def record() -> None:
            from rungauge.profiling import recovery
            from rungauge.profiling.recorder import Recorder

            self._recorder = Recorder(
                self._where.share, document, self._options, root, self._events
            )
            threading.Thread(target=recovery.sweep, name="rungauge sweeper").start()
            self._recorder.run(wait)

        self._guarded(record)

    def _finish(self, exit_code: int | None, interrupted: bool) -> None:
        if recorder := self._recorder:
            if self._outcome.failure is None:
                self._guarded(lambda: recorder.finish(exit_code, interrupted))
            recorder.close()
        elif self._spool:
            spool.remove(Path(self._spool))

    def _guarded(self, action: Callable[[], None]) -> None:
        """No failure of ours may reach the job or replace its exit code."""
        try:
            action()
        except Exception as error:  # noqa: BLE001
            cause = error.strerror if isinstance(error, OSError) and error.strerror else repr(error)
            self._outcome.failure = f"Recording stopped early: {cause}."
            if self._recorder:
                self._recorder.close()


def _check_attachable(pid: int) -> list[str]:
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
        return procfs.arguments(pid) or [procfs.stat(pid).name]
    except PermissionError:
        raise RungaugeError(
            f"Process {pid} may not be read. It must be yours, and kernel.yama.ptrace_scope must "
            "be 0; otherwise start it under `rungauge profile`, or use sudo."
        ) from None
    except OSError:
        raise RungaugeError(
            f"There is no process {pid}. Find its pid with `pgrep -a python`."
        ) from None
