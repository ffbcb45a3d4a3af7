"""For a process that a launcher started on another node, where nothing records yet."""

from __future__ import annotations

import atexit
import os
import time

from . import wire
from .library import Library

# Long enough for a recorder to start from a slow file system, short enough not to be a hang.
FLUSH_TIMEOUT_S = 5.0


def ensure_recorder(spool: str, agent: list[str]) -> None:
    """The first process on the node makes the spool and starts the agent that empties it."""
    if os.path.exists(spool):
        return
    settings, *command = agent
    if not os.access(command[0], os.X_OK):
        return
    try:
        wire.create_spool(spool, *map(int, settings.split()))
    except OSError:
        return
    wire.open_control(spool).recorder = _detach([*command, spool])


def _detach(command: list[str]) -> int:
    """Starts a process that is not our child and holds none of our files, and returns its pid."""
    import subprocess

    environment = {name: value for name, value in os.environ.items() if name != wire.VARIABLE}
    script = '"$@" </dev/null >/dev/null 2>&1 & echo $!'
    started = subprocess.run(
        ["/bin/sh", "-c", script, "sh", *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,
    )
    return int(started.stdout or 0)


def flush_at_exit(library: Library) -> None:
    """Launchers kill the agent when their tasks end, so the last records must be stored first."""

    def flush() -> None:
        control = library.control
        asked = control.wanted_at = time.monotonic_ns()
        deadline = time.monotonic() + FLUSH_TIMEOUT_S
        while control.flushed_at < asked and control.state != wire.STOPPED:
            if time.monotonic() > deadline:
                return
            time.sleep(0.01)

    atexit.register(flush)
