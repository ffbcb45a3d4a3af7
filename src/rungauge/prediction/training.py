"""Lays a program's steps out as work, on any number of ranks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rungauge.analysis.phases import NAMES
from rungauge.analysis.step_program.program import Call, Program, Step
from rungauge.errors import RungaugeError
from rungauge.prediction import architectures, choice
from rungauge.prediction.architectures import PEERS, PUSH, RING, Exchange
from rungauge.prediction.arrays import Ints
from rungauge.prediction.collectives import MOST_MESSAGES
from rungauge.prediction.work import Work
from rungauge.prediction.workloads.replicas import Cohort, Replicas

_GLOO_THREADS = 2  # The collectives of one group that gloo runs at a time. A device runs one.


class Job(NamedTuple):
    program: Program
    ranks: int
    exchange: Exchange = Exchange()
    speed: float = 1.0
    straggler: float = 1.0
    replayed: bool = False  # Its ranks begin as far apart as they did in the run.


class Venue(NamedTuple):
    """What the cluster and the command add to a job."""

    first_rank: int = 0
    node_ranks: int = 1
    dark_s: float = 0.0  # At the start of each step, while circuits are set up.
    keep_algorithm: bool = True


class Training:
    """Each call of `add_step` adds the program's next step, after the one before."""

    def __init__(self, work: Work, job: Job, venue: Venue) -> None:
        self._work, self._job, self._venue = work, job, venue
        program = job.program
        self._replicas = Replicas(program.ranks, program.world, job.ranks, venue.first_rank)
        self.cohorts = self._replicas.cohorts(job.speed, job.straggler)
        self._gloo = program.backend == "gloo"
        self._streams: dict[object, list[int]] = defaultdict(list)
        self._pulls: list[list[int]] = []
        began = np.array([program.steps[0][own.recorded].began_s for own in self.cohorts])
        # For each cohort, the task before the first step, and then the last task of each step.
        self.ends = [[work.pause(late) for late in (began - began.min()) * job.replayed]]
        self.tasks: list[range] = []

    def compute_s(self, steps: range) -> float:
        """The mean step of the cohort that computes most."""
        program = self._job.program.steps
        return max(
            c.slowdown
            * float(np.mean([program[n % len(program)][c.recorded].compute_s for n in steps]))
            for c in self.cohorts
        )

    def add_step(self) -> None:
        work, program, first = self._work, self._job.program, self._work.count
        steps = program.steps[len(self.tasks) % len(program.steps)]
        previous = self.ends[-1]
        self._transfers: dict[object, int] = {}
        self._edges: list[tuple[int, int]] = []
        self._light = -1
        if self._venue.dark_s:
            self._light = work.pause(self._venue.dark_s)
            work.after(self._light, previous)
        ends = []
        for number, cohort in enumerate(self.cohorts):
            step = steps[cohort.recorded]
            calls = architectures.calls(step, self._job.exchange)
            segments, launches, joins = self._compute(step, calls, cohort)
            self._edges.append((segments[0], previous[number]))
            for call, launch, join in zip(calls, launches, joins, strict=True):
                begins, ends_with = self._transfer(call, number)
                self._edges += [(begins, launch), (begins, self._light), (join, ends_with)]
            ends.append(segments[-1])
        work.after(*np.array(self._edges).T)
        self.ends.append(ends)
        self.tasks.append(range(first, work.count))

    def _compute(
        self, step: Step, calls: Sequence[Call], cohort: Cohort
    ) -> tuple[list[int], list[int], list[int]]:
        """A step's pieces, the piece that each call follows, and the piece that it holds up."""
        ends, phases, before, after = step.pieces(calls)
        seconds, pieces = np.diff(ends, prepend=0) * cohort.slowdown, np.zeros(len(ends), np.int64)
        for phase in np.unique(phases).tolist():
            own = phases == phase
            pieces[own] = self._work.compute(
                seconds[own], cohort.members[0], NAMES[phase], phase or None
            )
        self._work.chain(pieces)
        return pieces.tolist(), pieces[before].tolist(), pieces[after].tolist()

    def _queue(self, stream: object, task: Ints, width: int = 1) -> int:
        queued = self._streams[stream]
        if len(queued) >= width:
            self._edges.append((int(task), queued[-width]))
        queued.append(int(task))
        return queued[-1]

    def _transfer(self, call: Call, cohort: int) -> tuple[int, int]:
        """The task that a cohort's call starts, and the one that it waits for."""
        size = call.size / (self._job.exchange.compression if call.gradients else 1)
        if call.kind == PUSH:
            return self._serve(call.size, size, cohort)
        if call.key not in self._transfers:
            groups, work = self._replicas.groups(call.kind, call.group), self._work
            if call.kind == PEERS:
                task = work.collective("all-to-all", groups, size * groups.size, PEERS, "direct")
            elif call.kind == RING:
                task = work.collective("all-reduce", groups, size, algorithm="ring")
            else:
                kept = self._gloo and self._venue.keep_algorithm
                task = work.collective(
                    call.kind, groups, size, None, choice.of_gloo(call.kind) if kept else None
                )
            width = _GLOO_THREADS if self._gloo else 1
            self._transfers[call.key] = self._queue(call.group, task, width)
        return self._transfers[call.key], self._transfers[call.key]

    def _servers(self) -> Ints:
        exchange, ranks = self._job.exchange, self._replicas.ranks
        nodes = -(-len(ranks) // self._venue.node_ranks)
        count = min(
            exchange.servers or (nodes if exchange.architecture == "sharded-server" else 1),
            len(ranks),
        )
        if count * len(ranks) > MOST_MESSAGES:
            raise RungaugeError(
                f"{len(ranks):,} ranks and {count:,} servers exchange more than the limit of "
                f"{MOST_MESSAGES:,} messages. Use fewer ranks, or fewer --servers."
            )
        return ranks[np.arange(count) * len(ranks) // count]

    def _serve(self, parameters: float, gradients: float, cohort: int) -> tuple[int, int]:
        """A pull follows every rank's push. A stale rank waits only for an earlier step's pull."""
        work, servers, members = self._work, self._servers(), self.cohorts[cohort].members[:, None]
        if PUSH not in self._transfers:
            self._transfers[PUSH] = int(work.mark())
            self._pulls.append([])
        push = self._queue(
            (PUSH, cohort), work.send(members, servers, gradients / len(servers), PUSH)
        )
        pull = self._queue(
            ("pull", cohort), work.send(servers, members, parameters / len(servers), "pull")
        )
        self._edges += [(self._transfers[PUSH], push), (pull, self._transfers[PUSH])]
        self._pulls[-1].append(pull)
        wanted = len(self._pulls) - 1 - self._job.exchange.staleness
        return push, self._pulls[wanted][cohort] if wanted >= 0 else -1
