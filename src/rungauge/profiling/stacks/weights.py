"""How much time a sample stands for.

On a busy machine the sampler runs mostly while its target sleeps, so counting samples, or weighting
them by the time since the last, overstates sleep. The kernel knows exactly how long a thread ran,
queued and slept. Sleep is therefore shared among the samples that found it asleep and the rest
among those that found it runnable.
"""

from dataclasses import dataclass

# Time waits this many samples for one of its own sort, and then goes to the next of either.
_PATIENCE = 40


@dataclass(slots=True)
class Account:
    """One thread's time that no sample has been given yet."""

    time_ns: int
    cpu_ns: int
    queued_ns: int | None  # None where the kernel does not tell.
    owed_active: int = 0
    owed_asleep: int = 0
    owed_cpu: int = 0

    def charge(
        self, time_ns: int, cpu_ns: int, queued_ns: int | None, runnable: bool
    ) -> tuple[int, int]:
        """The wall and CPU time of a sample taken now, given the thread's totals."""
        elapsed, cpu = time_ns - self.time_ns, cpu_ns - self.cpu_ns
        if queued_ns is None or self.queued_ns is None:
            active = elapsed if runnable else 0
        else:
            active = cpu + queued_ns - self.queued_ns
        self.time_ns, self.cpu_ns, self.queued_ns = time_ns, cpu_ns, queued_ns
        self.owed_active += active
        self.owed_asleep += elapsed - active
        self.owed_cpu += cpu
        overdue = _PATIENCE * max(elapsed, 10_000_000)
        wall, cpu = self.settle(runnable)
        if (self.owed_asleep if runnable else self.owed_active) > overdue:
            more_wall, more_cpu = self.settle(not runnable)
            return wall + more_wall, cpu + more_cpu
        return wall, cpu

    def settle(self, runnable: bool) -> tuple[int, int]:
        """Pays out what is owed to one sort of sample. The kernel reports late, so debts occur."""
        if not runnable:
            wall = max(self.owed_asleep, 0)
            self.owed_asleep -= wall
            return wall, 0
        wall, cpu = self.owed_active, self.owed_cpu
        self.owed_active = self.owed_cpu = 0
        return wall, cpu
