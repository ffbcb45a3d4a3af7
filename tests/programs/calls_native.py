"""Alternates every few milliseconds between two Python callers of two C functions."""

import ctypes
import sys
import time

library = ctypes.CDLL(sys.argv[1])


def calls_first():
    library.first_kernel(ctypes.c_long(6_000_000))


def calls_second():
    library.second_kernel(ctypes.c_long(6_000_000))


while time.process_time() < 3:
    calls_first()
    calls_second()
