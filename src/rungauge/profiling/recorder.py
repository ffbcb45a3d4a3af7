"""Records one node's processes into one share of a run, until it is told to finish."""

import resource
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from rungauge import units
from rungauge.machine import procfs
from rungauge.probe import wire
from rungauge.profiling import spool as spools
from rungauge.profiling.collector import Checkpoint, Collector
from rungauge.profiling.gauges import read_gauges
from rungauge.profiling.ledger import Ledger
from rungauge.profiling.native.perf import Events
from rungauge.profiling.native.sampler import NativeSampler
from rungauge.profiling.options import Options
from rungauge.profiling.pace import Pace
from rungauge.profiling.rings import Origin
from rungauge.profiling.watcher import Watcher
from rungauge.run.records import Recorder as Document
from rungauge.run.share import Share
from rungauge.run.writer import Writer

_FLUSH_NS = 10**9
_POLL_S = 0.1
_HURRIED_POLL_S = 0.01
_RESTING_S = 0.1


class Recorder:
    """One thread samples. The one that calls `run` stores, and may wait for a slow disk."""

    def __init__(
        self,
        folder: Path,
        document: Document,
        options: Options,
        root: int | None,
        events: Events | None,
    ) -> None:
        self.status = msgspec.structs.replace(document.status)
        self._options = options
        self._spool = Path(document.spool) if document.spool else None
        self._control = wire.open_control(document.spool) if document.spool else wire.Control()
        self._ledger = Ledger(wire.node_key())
        self._namespace = procfs.namespace("self")
        self._collector = Collector(
            self._spool or folder, self._ledger, Checkpoint(), writable=True
        )
        self._writer = Writer(Share(folder, document), options.max_bytes)
        self._since_ns = options.started_ns - document.wall_offset_ns + int(options.delay_s * 1e9)
        self._until_ns = self._since_ns + int((options.duration_s or 1e9) * 1e9)
        self._pace = Pace(options.rate)
        self._watcher = Watcher(self._ledger, self._pace)
        self._root = self._watcher.adopt(root) if root else None
        self._collector.pid_of = self._watcher.pid_of
        self._watcher.recording = self.status.since_ns is not None
        self._native = events and NativeSampler(
            events, self._ledger, self._watcher, self._pace, self._collector.files
        )
        self._attaching = self._native if events and not events.stacks else None
        if self._attaching and root:
            for pid in procfs.family(root):
                self._attaching.attach(pid)
        self._stop = threading.Event()
        self._threads: dict[str, threading.Thread] = {}
        self._allocated = self._flushed_ns = self._hurried_until_ns = 0

    @property
    def expired(self) -> bool:
        return self.status.until_ns is not None

    @property
    def deserted(self) -> bool:
        """Whether every process that was seen has ended."""
        return bool(self._ledger.processes) and self._watcher.idle

    @property
    def lost_a_process(self) -> bool:
        """Whether a Python other than the command itself ended without its exit handlers."""
        return any(
            self._ledger.processes[key].ended for key in self._ledger.unexited - {self._root}
        )

    def run(self, wait: Callable[[float], bool]) -> None:
        """Records until `wait(seconds)` says that the job is over, or the duration has passed."""
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(limits[0], min(limits[1], 65536)), limits[1])
        )
        self._start("python", self._sample)
        if native := self._native:
            self._start("native", lambda: native.run(self._stop))
        try:
            pause = 0.0
            while not wait(pause) and (now := time.monotonic_ns()) < self._until_ns:
                pause = self._poll(now)
        finally:
            self._stop.set()
            self._control.state = wire.STOPPED
            if time.monotonic_ns() >= self._until_ns and not self.expired:
                self.status.until_ns = time.monotonic_ns()
            for thread in self._threads.values():
                thread.join()
            self._watcher.count()
            self._watcher.release()
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        self.flush()
        while any(ring.unread for ring in self._collector.rings.open.values()):
            self.flush()

    def _start(self, subject: str, work: Callable[[], str | None]) -> None:
        """`work` returns why it could not record its subject, if so."""

        def guarded() -> None:
            try:
                if gap := work():
                    self._cover(subject, f"not recorded: {gap}")
            except Exception as error:  # noqa: BLE001  The rest is still worth having.
                self.warn(f"Sampling ({subject}) stopped early: {error!r}.")

        self._threads[subject] = threading.Thread(
            target=guarded, name=f"rungauge {subject}", daemon=True
        )
        self._threads[subject].start()

    def _cover(self, subject: str, state: str) -> None:
        self.status.coverage = self.status.coverage | {subject: state}

    def _sample(self) -> None:
        due = time.monotonic()
        while not self._stop.is_set():
            with self._ledger.lock:
                self._watcher.tick()
            interval = self._pace.next_interval()
            due = max(due + (interval if self._watcher.sampling else _RESTING_S), time.monotonic())
            self._stop.wait(due - time.monotonic())

    def warn(self, message: str) -> None:
        self.status.warnings = [*self.status.warnings, message]

    def _poll(self, now: int) -> float:
        """Returns how long to wait before the next call."""
        control = self._control
        control.heartbeat = now
        if self.status.since_ns is None and now >= self._since_ns:
            self.status.since_ns = control.since = now
            control.state = wire.RECORDING
            self._watcher.recording = True
        if self._ledger.devices and "gpu readings" not in self._threads:
            self._cover("gpu readings", "recorded")
            self._start(
                "gpu readings", lambda: read_gauges(self._ledger, self._watcher, self._stop)
            )
        if control.allocated != self._allocated:
            self._allocated = control.allocated
            self._collector.scan(self._registered)
        if filling := self._collector.rings.filling:
            self._hurried_until_ns = now + _FLUSH_NS
        if filling or now - self._flushed_ns > _FLUSH_NS or control.wanted_at > control.flushed_at:
            self.flush()
        edges = [(edge - now) / 1e9 for edge in (self._since_ns, self._until_ns) if edge > now]
        return min([_HURRIED_POLL_S if now < self._hurried_until_ns else _POLL_S, *edges])

    def _registered(self, key: int, origin: Origin) -> None:
        """A probe has spoken, perhaps from a process that is no descendant of the command."""
        if origin.namespace == self._namespace:
            with self._ledger.lock:
                if self._watcher.adopt(origin.pid) != key:
                    self._ledger.update(key, ended=True)
                elif self._attaching:
                    self._attaching.attach(origin.pid)

    def flush(self) -> None:
        status, collector = self.status, self._collector
        with self._ledger.lock:
            observed = self._watcher.take()
        self._flushed_ns = status.time_ns = time.monotonic_ns()
        status.entry += 1
        status.sampling_ticks = self._watcher.ticks
        if self._native:
            for subject, state in self._native.coverage().items():
                self._cover(subject, state)
        collector.scan(self._registered)
        entry = collector.collect(msgspec.structs.replace(status), *observed)
        self._follow_step_limit()
        if self._spool:
            with suppress(OSError):  # Only recovery needs it.
                collector.save(status.entry)
        self._writer.append(entry)
        self._control.freed += collector.release(status.entry)
        self._control.flushed_at = self._flushed_ns

    def _follow_step_limit(self) -> None:
        """Sampling rests once every process with steps has recorded enough of them."""
        limited = self._ledger.limited
        if not self._options.steps or self.status.since_ns is None or self._stop.is_set():
            return
        enough = bool(limited) and self._collector.stepping <= limited.keys()
        self.status.until_ns = max(limited.values()) if enough else None
        if enough and self._watcher.recording:
            with self._ledger.lock:
                self._watcher.release()
        self._watcher.recording = not enough

    def finish(self, exit_code: int | None, interrupted: bool) -> None:
        status = self.status
        status.finished, status.exit_code, status.interrupted = True, exit_code, interrupted
        if self._control.dropped:
            status.interrupted = True
            self.warn(
                f"{units.counted(self._control.dropped, 'record')} could not be written: the "
                "recorder fell behind, or the node's temporary storage was full."
            )
        self.flush()
        self.close()

    def close(self) -> None:
        self._collector.files.close()
        self._control.state = wire.STOPPED
        if self._spool:
            spools.keep_verdicts(self._spool)
            spools.remove(self._spool)
