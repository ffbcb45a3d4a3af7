"""Outlives a sweep, however it ends, to end every process that it started.

It is run as a script. Its input lists the process groups that begin and end; those that left their
group, as torchrun's ranks do, are known by a variable of their environment.
"""

import os
import signal
import sys
import time
from contextlib import suppress

VARIABLE = "RUNGAUGE_SWEEP"
GRACE_S = 1.0  # srun, ssh and docker pass SIGTERM on, and cannot pass on SIGKILL.


def _signal(groups: set[int], token: str, number: int) -> bool:
    """Whether there was any process to send it to."""
    import psutil

    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            ours = os.getpgid(process.pid) in groups or process.environ().get(VARIABLE) == token
            if ours and process.status() != psutil.STATUS_ZOMBIE:
                process.send_signal(number)
                found = True
    return found


def main(token: str) -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    deadline = time.monotonic() + GRACE_S
    left = _signal(groups, token, signal.SIGTERM)
    while left and time.monotonic() < deadline + GRACE_S:
        time.sleep(0.05)
        left = _signal(groups, token, signal.SIGKILL if time.monotonic() > deadline else 0)


if __name__ == "__main__":
    main(sys.argv[1])
