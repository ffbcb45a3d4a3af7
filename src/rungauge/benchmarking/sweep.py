"""Measures cases in shuffled rounds, until each is known well enough or time is up."""

import itertools
import os
import random
import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import structs

from rungauge.analysis import ratios
from rungauge.analysis.benchmarks import names, pairs, results
from rungauge.benchmarking.commands import Commands
from rungauge.benchmarking.notebook import Notebook
from rungauge.benchmarking.options import MOST_BATCH, Plan
from rungauge.benchmarking.workers import Trial, Workers
from rungauge.launch import secrets
from rungauge.progress import Progress
from rungauge.run.benchmark import Case, Window

DEFAULT_BUDGET_S = 120.0
_MOST_FAILURES = 3
_SEARCH_WITHIN = 1 / 16


def largest_batch(workers: Workers, case: Case, progress: Progress) -> int:
    """Grows it until it fails, then halves the gap. 0 if not even one sample fits."""
    fits, fails, batch = 0, MOST_BATCH + 1, 2  # Batch normalisation needs two.
    while fails - fits > max(1, fits * _SEARCH_WITHIN):
        progress(f"Trying batch {batch} of {case.workload}", 0)
        [(samples, _)] = workers.take([structs.replace(case, batch=batch)], 0, None, Trial.BRIEF)
        fits, fails = (batch, fails) if samples[0].outcome == "ok" else (fits, batch)
        batch = min(4 * fits, MOST_BATCH) if fails > MOST_BATCH else (fits + fails) // 2
    # Memory fragments over more steps than a trial takes, so a whole sample has the last word.
    while fits:
        progress(f"Confirming batch {fits} of {case.workload}", 0)
        [(samples, _)] = workers.take([structs.replace(case, batch=fits)], 0, None, Trial.STEADY)
        if samples[0].outcome != "out-of-memory":
            break
        fits = int(fits * (1 - _SEARCH_WITHIN))
    return fits


class Sweep:
    def __init__(
        self, plan: Plan, runner: Workers | Commands, notebook: Notebook, progress: Progress
    ) -> None:
        self._plan, self._runner, self._notebook, self._progress = plan, runner, notebook, progress
        self._cases = results.measured("", notebook.document)
        listed = [own.case for own in self._cases]
        self._among, self._pairs = names.varied(listed), pairs.pairs(listed)
        self._taken_s: dict[int, float] = {}
        self._budget_s = plan.budget_s or DEFAULT_BUDGET_S
        self._done = {(own.case, own.round) for own in notebook.document.samples}

    def _groups(self) -> list[list[int]]:
        """Cases that are compared, or that share a process, run next to each other."""
        leaders = list(range(len(self._cases)))

        def leader(index: int) -> int:
            while leaders[index] != index:
                index = leaders[index]
            return index

        firsts: dict[Case, int] = {}
        for index, own in enumerate(self._cases):
            key = structs.replace(self._runner.together(own.case), tenants=1)
            leaders[index] = firsts.setdefault(key, index)
        for first, second, _ in self._pairs:
            leaders[leader(second)] = leader(first)
        groups = defaultdict(list)
        for index in range(len(self._cases)):
            groups[leader(index)].append(index)
        return list(groups.values())

    def _is_hopeless(self, index: int) -> bool:
        """Missing the quality is a result, and no reason to stop."""
        own = self._cases[index]
        failures = [s for s in own.samples if s.outcome != "ok" and s.quality is None]
        return len(failures) >= _MOST_FAILURES or 0 < len(failures) == len(own.samples)

    def _is_settled(self, group: Sequence[int]) -> bool:
        """All its comparisons have a verdict, and what is in none is known to within 2%."""
        compared = [
            (first, second) for first, second, _ in self._pairs if {first, second} <= {*group}
        ]
        for first, second in compared:
            if not ratios.is_settled(pairs.log_ratios(self._cases[first], self._cases[second])):
                return False
        for index in {*group} - {*itertools.chain(*compared)}:
            times = np.log(list(pairs.times(self._cases[index])[1].values()))
            width = ratios.mean_width(times) or 0
            if len(times) < ratios.FEWEST_ROUNDS or width > ratios.SAME_WITHIN:
                return False
        return True

    def _wants(self, group: Sequence[int], round_: int) -> bool:
        plan, spent_s = self._plan, self._notebook.elapsed_s
        if not round_ or plan.runs:
            return round_ < (plan.runs or 1)
        if plan.soak_s:
            return bool(plan.commands) and spent_s < plan.soak_s
        if round_ >= ratios.MOST_ROUNDS or self._is_settled(group):
            return False
        # Whoever set no budget would rather wait than get a comparison without an interval.
        asked = plan.commands or len(plan.envs) > 1
        if asked and not plan.budget_s and round_ < ratios.FEWEST_ROUNDS:
            return True
        return spent_s + sum(self._taken_s.get(index, 0) for index in group) <= self._budget_s

    def _share_done(self) -> float:
        if self._plan.runs or (self._plan.soak_s and not self._plan.commands):
            return len(self._done) / len(self._cases) / (self._plan.runs or 1)
        by_time = self._notebook.elapsed_s / (self._plan.soak_s or self._budget_s)
        return min(by_time, len(self._done) / len(self._cases), 0.99)

    def _take(self, job: list[int], round_: int) -> None:
        """After a failure, the rest of the job gets a new process."""
        while job:
            name = names.name(self._cases[job[0]].case, self._among)
            self._progress(f"Round {round_ + 1}: {name}", self._share_done())
            known = all(index in self._taken_s and self._cases[index].valid for index in job)
            usual_s = sum(self._taken_s[index] for index in job) if known else None
            start = time.monotonic()
            for samples, log in self._runner.take(
                [self._cases[i].case for i in job], round_, usual_s
            ):
                index, now = job.pop(0), time.monotonic()
                self._taken_s[index], start = now - start, now
                for sample in samples:
                    sample.case, sample.round = index, round_
                    if sample.message:
                        [sample.message] = secrets.redact([sample.message], os.environ)
                    if self._plan.soak_s and self._plan.commands and sample.elapsed_s:
                        step_s = 1 / sample.rate if sample.rate else sample.elapsed_s
                        sample.windows = [Window(self._notebook.elapsed_s, step_s)]
                self._cases[index].samples += samples
                self._done.add((index, round_))
                self._notebook.add(samples, log)

    def run(self) -> None:
        groups = self._groups()
        for round_ in itertools.count():
            alive = ([index for index in group if not self._is_hopeless(index)] for group in groups)
            groups, shuffled = [], [group for group in alive if group]
            random.shuffle(shuffled)
            for group in shuffled:
                lacking = [index for index in group if (index, round_) not in self._done]
                # A resumed sweep first completes the rounds that it began.
                if len(lacking) < len(group) or self._wants(group, round_):
                    groups.append(group)
                    jobs: dict[Case, list[int]] = defaultdict(list)
                    for index in lacking:
                        jobs[self._runner.together(self._cases[index].case)].append(index)
                    for job in random.sample(list(jobs.values()), len(jobs)):
                        self._take(job, round_)
            if not groups:
                return
