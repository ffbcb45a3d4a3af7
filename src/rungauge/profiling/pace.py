"""How often to sample: as often as asked, or as often as the machine can spare."""

import random
import time

from rungauge.machine import host

FULL_RATE = 100.0

# The share of one CPU that sampling may take when a CPU is idle, and for every two busy ones.
_SPARE_SHARE = 0.15
_BUSY_SHARE = 0.006
_SLOWEST_S = 1.0


class Pace:
    def __init__(self, rate: float | None) -> None:
        self._rate = rate
        self._allowance = host.cpu_allowance()
        self.has_spare_cpu = True
        self._cost_s = 0.0
        self._cpu_s = 0.0  # Of the thread that samples, which has not started yet.
        self._idle = time.monotonic(), host.idle_seconds()
        self._random = random.Random()

    def observe_load(self, job_cpus: float) -> None:
        (then, idle_then), self._idle = self._idle, (time.monotonic(), host.idle_seconds())
        idle_cpus = (self._idle[1] - idle_then) / (self._idle[0] - then)
        spare = min(idle_cpus, self._allowance - job_cpus)
        self.has_spare_cpu = spare > 0.8

    @property
    def share(self) -> float:
        return _SPARE_SHARE if self.has_spare_cpu else min(_BUSY_SHARE * self._allowance / 2, 0.1)

    def next_interval(self) -> float:
        """Random, because training is periodic. Call it from the thread that samples."""
        before, self._cpu_s = self._cpu_s, time.thread_time()
        # One slow round, such as the first look at a new process, is not the rule.
        cost = min(self._cpu_s - before, 4 * self._cost_s + 0.0005)
        self._cost_s += (cost - self._cost_s) * 0.05
        affordable = min(max(1 / FULL_RATE, self._cost_s / self.share), _SLOWEST_S)
        return (1 / self._rate if self._rate else affordable) * self._random.uniform(0.5, 1.5)
