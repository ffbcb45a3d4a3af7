"""What `profile` returns."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from rungauge.profiling import recovery
from rungauge.profiling.session import Outcome
from rungauge.run import folder
from rungauge.run.reader import Run
from rungauge.run.records import Recorder


class Recording(Run):
    """A run, and what only the process that recorded it can know."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.run, recovery.inspect)
        #: As in `subprocess`: negative after a signal. None for `pid`.
        self.returncode = outcome.returncode
        #: Why the run could not be stored to its end, such as a full disk.
        self.failure = outcome.failure
        self._task = outcome.task

    @property
    def leads(self) -> bool:
        """Whether this task is the one that speaks for the job."""
        return self._task is None or self._task.total is None or self._task.number == 0

    def await_tasks(self, seconds: float) -> None:
        """Gives the job's other tasks a moment to finish their shares."""
        deadline = time.monotonic() + seconds
        total = self._task.total if self._task else None
        finished: set[Path] = set()
        while total and total > 1 and len(finished) < total and time.monotonic() < deadline:
            for share in set(folder.recorder_folders(self.path, self.manifest.job)) - finished:
                with suppress(OSError, ValueError):
                    document = (share / folder.RECORDER).read_bytes()
                    if msgspec.json.decode(document, type=Recorder).status.finished:
                        finished.add(share)
            time.sleep(0.05)
