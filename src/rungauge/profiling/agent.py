"""Records on a node to which a launcher has carried the job. The first probe there starts it."""

import os
import sys
import time
from pathlib import Path

import msgspec

from rungauge.machine import host
from rungauge.probe import wire
from rungauge.profiling.job import FORWARDED, caught_signals
from rungauge.profiling.opening import native_events, open_share
from rungauge.profiling.options import Options
from rungauge.run import folder

# Another task may be about to start on this node.
_LINGER_S = 3.0


def command(run: Path, job: str, options: Options) -> list[str]:
    """What starts an agent, given its spool as one more argument. No word holds a newline."""
    path = [os.path.abspath(entry) for entry in sys.path]
    start = f"import sys; sys.path[:] = {path!a}; import {__name__} as agent; agent.main()"
    brief = msgspec.json.encode((str(run.absolute()), job, options)).decode()
    return [sys.executable, "-I", "-c", start, brief]


def main() -> None:
    brief, spool = sys.argv[1:]
    run, job, options = msgspec.json.decode(brief, type=tuple[str, str, Options])
    try:
        wire.create_spool(spool, **options.spool_settings)
    except OSError:
        return  # Another process of the job was first.
    # The process that started us waits for our end, and must keep neither child nor open file.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    if agent := os.fork():
        wire.open_control(spool).recorder = agent
        return
    os.setsid()
    with caught_signals(FORWARDED):  # They are meant for the job, whose end we want to record.
        own = folder.recorder_folder(Path(run), job, f"{host.node_name()}-agent-{os.getpid()}")
        own.mkdir()
        document = open_share(own, options, spool, task=None)

        from rungauge.profiling import recovery
        from rungauge.profiling.recorder import Recorder

        recorder = Recorder(own, document, options, None, native_events(options, document))
        busy_at = time.monotonic()

        def wait(seconds: float) -> bool:
            nonlocal busy_at
            time.sleep(seconds)
            if not recorder.deserted:
                busy_at = time.monotonic()
            return time.monotonic() - busy_at > _LINGER_S

        try:
            recovery.sweep()
            recorder.run(wait)
            recorder.finish(None, interrupted=False)
        finally:
            recorder.close()
