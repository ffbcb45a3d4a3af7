"""Does what one request asks."""

import os
import select
import sys
import threading
from contextlib import suppress
from pathlib import Path

from . import wire
from .wire import Fields


def _leave_with_the_reader(seconds: float) -> None:
    """No signal reaches a worker in a container or on another host, but its output closes."""

    def watch() -> None:
        poll = select.poll()
        poll.register(1, 0)
        poll.poll(min(seconds * 1000, 2**31 - 1))
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run_script(path: str, arguments: list[str]) -> None:
    import runpy

    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    runpy.run_path(os.path.abspath(path), run_name="__main__")


def main(request: Fields) -> None:
    if request["kind"] == "serve":
        from . import parent

        request = parent.serve(request)  # Returns only in a child.
    if request["kind"] == "script":
        _run_script(request["path"], request["arguments"])
        return
    if request["kind"] == "describe":
        from . import surroundings

        wire.say("described", **surroundings.describe(request["torch"]))
    else:
        from . import measuring

        _leave_with_the_reader(request["timeout_s"])
        with suppress(OSError):  # If memory runs out, it is this process that should go.
            Path("/proc/self/oom_score_adj").write_text("1000")
        measuring.measure_all(request)
    os._exit(0)  # Tearing PyTorch down would take longer than many a sample.
