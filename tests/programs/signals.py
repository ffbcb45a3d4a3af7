"""Counts the signals that it gets until stdin closes."""

import signal
import sys

seen = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: seen.append(signal.Signals(number).name))
print("ready", flush=True)
sys.stdin.read()
print(*seen)
