"""A process that imports once and then forks, so that a sample does not wait for PyTorch."""

import glob
import importlib
import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress

from .wire import Fields

_DEVICE_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/dxg", "/dev/accel")


def _touched_a_device() -> bool:
    """A driver does not survive a fork."""
    for path in glob.glob("/proc/self/fd/*"):
        with suppress(OSError):
            if os.readlink(path).startswith(_DEVICE_FILES):
                return True
    return False


def _wait_for_a_child(status: int) -> None:
    """Returns in the child. This process tells its own id, then how the child ended."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.write(status, b"%d\n" % os.getpid())
    start = time.perf_counter()
    if not (child := os.fork()):
        os.close(status)
        return
    _, ending, usage = os.wait4(child, 0)
    ended = [os.waitstatus_to_exitcode(ending), time.perf_counter() - start, usage.ru_maxrss << 10]
    with suppress(OSError):
        os.write(status, json.dumps(ended).encode())
    os._exit(0)


def serve(request: Fields) -> Fields:
    """Each message brings a request, with a child's input, output and status as descriptors."""
    channel = socket.socket(fileno=request["channel"])
    for name in request["imports"]:
        importlib.import_module(name, __package__)
    if _touched_a_device():
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    channel.send(b"ready")
    while True:
        message, descriptors, *_ = socket.recv_fds(channel, 1 << 18, 3)
        if not message:
            os._exit(0)
        if not os.fork():
            break
        for descriptor in descriptors:
            os.close(descriptor)
    channel.close()
    source, sink, status = descriptors
    for descriptor, standard in ((source, 0), (sink, 1), (sink, 2)):
        os.dup2(descriptor, standard)
    os.close(source)
    os.close(sink)
    _wait_for_a_child(status)
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()  # As a new process would. Python's own generator does so by itself.
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    child: Fields = json.loads(message)
    return child
