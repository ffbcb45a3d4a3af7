"""Does what one request asks."""

import os
import select
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import ModuleType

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
    """As Python would. runpy changes `sys.argv[0]`, and takes `__main__` away before the exit."""
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    sys.modules["__main__"] = module = ModuleType("__main__")
    module.__file__ = os.path.abspath(path)
    exec(compile(Path(path).read_bytes(), module.__file__, "exec"), vars(module))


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
