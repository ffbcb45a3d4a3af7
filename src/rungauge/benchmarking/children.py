"""Starts the processes of a sweep, times them, and sees that none outlives it."""

import base64
import functools
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from rungauge.benchmarking import keeper
from rungauge.benchmarking.worker.wire import Fields

_PACKAGE = Path(__file__).parent.parent
_WORKER = _PACKAGE / "benchmarking" / "worker"


class Exit(NamedTuple):
    code: int  # Negative after a signal.
    wall_s: float
    peak_bytes: int | None

    def __str__(self) -> str:
        return f"was ended by signal {-self.code}" if self.code < 0 else f"exited with {self.code}"


class Child(NamedTuple):
    """The leader of a session and of its process group."""

    pid: int
    ended: futures.Future[Exit]


@functools.cache
def _sources() -> str:
    files = [*_WORKER.glob("*.py"), *(_PACKAGE / "machine").glob("*.py")]
    sources = dict.fromkeys(("_rungauge", "_rungauge.benchmarking"), "")
    for file in files:
        name = ".".join(file.relative_to(_PACKAGE).with_suffix("").parts)
        sources[f"_rungauge.{name}".removesuffix(".__init__")] = file.read_text("utf-8")
    return base64.b64encode(zlib.compress(json.dumps(sources).encode())).decode()


def worker(python: str, request: Fields) -> list[str]:
    """A command that needs none of our files where it runs."""
    return [python, "-c", (_WORKER / "boot.py").read_text("utf-8"), _sources(), json.dumps(request)]


def _in_background(wait: Callable[[], Exit]) -> futures.Future[Exit]:
    future: futures.Future[Exit] = futures.Future()
    threading.Thread(target=lambda: future.set_result(wait()), daemon=True).start()
    return future


class Nursery:
    def __enter__(self) -> Self:
        token = os.urandom(8).hex()
        self._environment = os.environ | {keeper.VARIABLE: token}
        words = [sys.executable, "-P", keeper.__file__, token]
        self._keeper = subprocess.Popen(
            words,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._keeper.communicate()

    def _tell(self, sign: str, pid: int) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.write(f"{sign}{pid}\n".encode())

    def start(
        self, words: Sequence[str], source: int, sink: int, shares: Sequence[int] = ()
    ) -> Child:
        """Its input is the descriptor `source`, and both its outputs go to `sink`."""
        start = time.perf_counter()
        process = subprocess.Popen(
            words,
            stdin=source,
            stdout=sink,
            stderr=sink,
            pass_fds=shares,
            env=self._environment,
            start_new_session=True,
        )

        def wait() -> Exit:
            _, status, usage = os.wait4(process.pid, 0)
            wall_s = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            # A child's peak starts from its parent's, and so says nothing below that.
            own = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            return Exit(process.returncode, wall_s, peak if own else None)

        ended = _in_background(wait)
        self._tell("+", process.pid)
        return Child(process.pid, ended)

    def adopt(self, child: Child) -> Child:
        self._tell("+", child.pid)
        return child

    def end(self, children: Sequence[Child]) -> None:
        """Ends them and all that they started, so that the next sample has the machine."""
        family = []
        for child in (child for child in children if not child.ended.done()):
            with suppress(psutil.Error):
                family += psutil.Process(child.pid).children(recursive=True)
        for number in (signal.SIGTERM, signal.SIGKILL):
            for child in children:
                with suppress(OSError):
                    os.killpg(child.pid, number)
            for process in family:
                with suppress(psutil.Error):
                    process.send_signal(number)
            futures.wait([child.ended for child in children], keeper.GRACE_S)
        for child in children:
            self._tell("-", child.pid)


class Parent:
    """A Python that has imported `imports`, and forks a child for each request."""

    def __init__(self, nursery: Nursery, python: str, imports: Sequence[str]) -> None:
        self._nursery = nursery
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        request = {"kind": "serve", "channel": theirs.fileno(), "imports": imports}
        with theirs:
            words, nothing = worker(python, request), subprocess.DEVNULL
            self._own = nursery.start(words, nothing, nothing, [theirs.fileno()])
        self.serves = bool(self._channel.recv(16))

    def fork(self, request: Fields, source: int, sink: int) -> Child:
        reading, writing = os.pipe()
        status = os.fdopen(reading, "rb")
        try:
            socket.send_fds(self._channel, [json.dumps(request).encode()], [source, sink, writing])
        finally:
            os.close(writing)

        def wait() -> Exit:
            with status:
                return Exit(*json.loads(status.read() or b"[-9, 0, null]"))

        return self._nursery.adopt(Child(int(status.readline()), _in_background(wait)))

    def close(self) -> None:
        self._channel.close()
        self._nursery.end([self._own])
