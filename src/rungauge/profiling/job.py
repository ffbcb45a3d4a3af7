"""Runs the user's command as if we were not there: its files, its signals, its exit code."""

import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from rungauge.errors import RungaugeError

ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
FORWARDED = (*ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)

Caught = queue.SimpleQueue[int | None]

# Slurm and pkill signal processes one by one.
_SIGNAL_SPREAD_S = 0.05

_WITNESS = """\
import os, _signal
while asked := os.read(0, 1):
    os.write(1, b"y" if _signal.sigtimedwait(asked, 0) else b"n")
"""


def check_command(command: Sequence[str]) -> None:
    if not command:
        raise RungaugeError("There is no command. Try: rungauge profile -- python train.py")
    program = command[0]
    if shutil.which(program):
        return
    if os.path.isfile(program):
        start = "python" if program.endswith(".py") else "sh"
        problem = "is not executable" if "/" in program else "is not on PATH"
        raise RungaugeError(f"{program!r} {problem}. Try: rungauge profile -- {start} {program}")
    hint = "Pass it unquoted, word by word." if " " in program else "Check its name and PATH."
    raise RungaugeError(f"The command {program!r} was not found. {hint}")


@contextmanager
def caught_signals(numbers: Sequence[int]) -> Iterator[Caught]:
    """Queues signals instead of acting on them. Ignored ones stay ignored, for the job too."""
    caught = Caught()
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, lambda n, _: caught.put(n))
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Witness:
    """A process like us in all that signals are aimed by: group, terminal, cgroup, command line.

    A signal that reached it too was sent to everyone, so the job already has it. Forwarding that
    one would turn one Ctrl-C into two.
    """

    def __init__(self) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WITNESS, *sys.argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def saw(self, number: int) -> bool:
        assert self._process.stdin
        assert self._process.stdout
        time.sleep(_SIGNAL_SPREAD_S)
        with suppress(OSError):
            self._process.stdin.write(bytes([number]))
            return self._process.stdout.read(1) == b"y"
        return False

    def close(self) -> None:
        with self._process:
            self._process.kill()


class Job:
    def __init__(self, caught: Caught) -> None:
        self.signals: list[int] = []
        self.ended = threading.Event()
        self._caught = caught
        self._witness = None
        with suppress(OSError):
            self._witness = _Witness()

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        try:
            self._process = subprocess.Popen(command, env=environment, close_fds=False)
        except (OSError, ValueError) as error:
            self._dismiss_witness()
            cause = getattr(error, "strerror", error)
            raise RungaugeError(
                f"Cannot start {command[0]!r}: {cause}. If it is a script, check its #! line."
            ) from None
        self.pid = self._process.pid
        self._before_start = self._caught.qsize()

    def _dismiss_witness(self) -> None:
        if self._witness:
            self._witness.close()

    def wait(self) -> int:
        """Forwards signals until the job ends. Returns its code, negative after a signal."""
        caught = self._caught

        def reap() -> None:
            self._process.wait()
            caught.put(None)

        threading.Thread(target=reap, name="rungauge reaper", daemon=True).start()
        while self._process.returncode is None or not caught.empty():
            # The timeout lets handlers run when the kernel woke another thread.
            with suppress(queue.Empty, ProcessLookupError):
                if (number := caught.get(timeout=0.25)) is not None:
                    self.signals.append(number)
                    shared = self._witness and self._witness.saw(number)
                    missed = len(self.signals) <= self._before_start
                    if missed or not shared or os.getpgid(self.pid) != os.getpgrp():
                        self._process.send_signal(number)
        self.ended.set()
        self._dismiss_witness()
        return self._process.returncode
