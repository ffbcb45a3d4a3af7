"""Sleeps under every sort of frame, in a thread and in a child process too."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time

NAP = 0.5


class Größe:
    def __init__(self):
        next(self.generate())

    def generate(self):
        yield 递归(3)


def 递归(depth):
    if depth:
        return 递归(depth - 1)
    return time.sleep(NAP)  # planted


async def coroutine():
    Größe()


def spin():
    while time.thread_time() < NAP:
        pass


def in_child():
    time.sleep(2 * NAP)


if sys.argv[1:]:
    in_child()
else:
    child = subprocess.Popen([sys.executable, __file__, "child"])
    thread = threading.Thread(target=spin)
    thread.start()
    thread.join()
    asyncio.run(coroutine())
    child.wait()
    print(json.dumps({"pid": os.getpid(), "child": child.pid, "thread": thread.native_id}))
