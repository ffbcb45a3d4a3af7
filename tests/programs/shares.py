"""Splits its time four ways, and prints what its own timers saw."""

import ctypes
import hashlib
import json
import random
import sys
import time

BLOCK = bytes(1 << 20)
HOLDING = ctypes.PyDLL(None)


def in_python(until):
    while time.perf_counter() < until:
        pass


def in_c_without_gil(until):
    while time.perf_counter() < until:
        hashlib.sha256(BLOCK)


def in_c_with_gil(until):
    HOLDING.usleep(max(0, int((until - time.perf_counter()) * 1e6)))


def asleep(until):
    time.sleep(max(0, until - time.perf_counter()))


plan = {in_python: 0.012, in_c_without_gil: 0.004, in_c_with_gil: 0.014, asleep: 0.010}
spent = dict.fromkeys((function.__name__ for function in plan), 0.0)
end = time.perf_counter() + float(sys.argv[1])
while time.perf_counter() < end:
    for function, seconds in plan.items():
        began = time.perf_counter()
        function(began + seconds * random.uniform(0.5, 1.5))
        spent[function.__name__] += time.perf_counter() - began
print(json.dumps(spent))
