"""Takes samples of any commands: their wall time, and what they print of their own speed."""

import io
import math
import os
import re
import statistics
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, suppress
from functools import partial
from typing import BinaryIO

from rungauge import units
from rungauge.benchmarking import children, surveys, talks, warm
from rungauge.benchmarking.children import Child, Exit, Nursery, Parent
from rungauge.benchmarking.options import Plan
from rungauge.benchmarking.talks import Start
from rungauge.benchmarking.worker.timing import warm_up
from rungauge.benchmarking.workers import Taken
from rungauge.formats import mllog
from rungauge.machine import virtualization
from rungauge.run.benchmark import Case, Sample

_TIMEOUT_S = 86400


def _printed(pattern: re.Pattern[str], line: str) -> Iterator[str]:
    """A pattern for plain digits would take 03 from 1.5e+03, so the number is completed."""
    for found in (found for found in pattern.finditer(line) if found[1]):
        before = re.search(
            r"[\d.]+[eE][+-]?$|$", line[max(found.start(1) - 40, 0) : found.start(1)]
        )
        after = re.match(r"[eE][+-]?\d+|", line[found.end(1) :])
        assert before
        assert after
        yield before[0] + found[1] + after[0]


def _seconds_each(text: str) -> float | None:
    with suppress(ValueError):
        if 0 <= (rate := float(re.sub(r"[,_](?=\d{3}(\D|$))", "", text))) < math.inf:
            return 1 / rate if rate else math.inf
    return None


def _rate(texts: Sequence[str]) -> Sample:
    """Each line stands for equal work, so total work over total time is their harmonic mean."""
    # A meter may show zero before it has anything to show.
    times = [(text, own) for text in texts if (own := _seconds_each(text)) != math.inf]
    known = [own for _, own in times if own]
    if known and len(known) == len(times):
        return Sample(rate=1 / statistics.fmean(known[warm_up(known) :]))
    wrong = next((text for text, own in times if not own), None)
    said = f"{wrong!r}, which is no rate" if wrong else "no rate that matches"
    return Sample(outcome="invalid", message=f"It printed {said}. Check --pattern.")


def _sample(ended: Exit, output: BinaryIO, pattern: re.Pattern[str] | None) -> Sample:
    output.seek(0)
    tail, logged, rates = deque[str](maxlen=200), [], list[str]()
    for line in io.TextIOWrapper(output, errors="replace"):
        tail.append(line)
        logged += [line] * (":::MLL" in line)
        rates += _printed(pattern, line) if pattern else []
    if ended.code:
        said = talks.last_words(tail)
        lacks = ended.code == -9 or re.search(
            "out of memory|MemoryError|allocate memory", said, re.I
        )
        return Sample(outcome="out-of-memory" if lacks else "crashed", message=f"It {ended}{said}")
    runs = (run.sample for run in mllog.runs(logged))
    sample = _rate(rates) if pattern else next(runs, Sample())
    sample.elapsed_s, sample.peak_memory_bytes = ended.wall_s, ended.peak_bytes
    return sample


class Commands:
    def __init__(self, nursery: Nursery, plan: Plan) -> None:
        self._nursery, self._plan = nursery, plan
        self._envs = {env.name: env for env in plan.envs}
        self._parent: Parent | None = None
        self._shared_s = 0.0
        request = {"kind": "describe", "torch": False}
        self.surveys = [
            surveys.survey(
                nursery, env, partial(nursery.start, env.around(words)), with_torch=False
            )
            for env in plan.envs
            for words in [children.worker(env.python, request)]
        ]

    def warm_up(self) -> list[str]:
        """What scripts share adds only noise to their difference, so it is timed once.

        Returns the notes that tell of it.
        """
        plan, commands = self._plan, list(self._plan.commands.values())
        compares = len(commands) > 1 and len(plan.envs) == len(plan.tenants) == 1
        if plan.cold or not compares or not (imports := warm.shared_imports(commands)):
            return []
        self._parent = parent = Parent(self._nursery, commands[0][0], imports)
        if not parent.serves:
            return []
        cold = partial(self._nursery.start, [commands[0][0], "-c", f"import {', '.join(imports)}"])
        empty = partial(parent.fork, {"kind": "script", "path": os.devnull, "arguments": []})
        whole_s, own_s = (self._run([s], _TIMEOUT_S, None)[0].elapsed_s or 0 for s in (cold, empty))
        self._shared_s = max(whole_s - own_s, 0)
        return [
            f"Each script begins by importing {' and '.join(imports)}. That was timed once, at "
            f"{units.format_seconds(self._shared_s)}, and is included in every time; the scripts "
            "were forked from there. --cold starts each afresh."
        ]

    def close(self) -> None:
        if self._parent:
            self._parent.close()

    def together(self, case: Case) -> Case:
        return case

    def _run(
        self, starts: Sequence[Start], timeout_s: float, pattern: re.Pattern[str] | None
    ) -> list[Sample]:
        """Output goes to files, since reading it meanwhile would take a CPU from the command."""
        running: list[Child] = []
        with ExitStack() as stack, open(os.devnull, "rb") as nothing:
            outputs = [stack.enter_context(tempfile.TemporaryFile()) for _ in starts]
            try:
                for start, output in zip(starts, outputs, strict=True):
                    running.append(start(nothing.fileno(), output.fileno()))
                if futures.wait([child.ended for child in running], timeout_s).not_done:
                    return [Sample(outcome="hung", message=str(talks.overdue(timeout_s)))]
            except OSError as error:
                message = f"Cannot run {error.filename}: {error.strerror}."
                return [Sample(outcome="crashed", message=message)]
            finally:
                self._nursery.end(running)
            ended = (child.ended.result() for child in running)
            return [_sample(*pair, pattern) for pair in zip(ended, outputs, strict=True)]

    def _timeout_s(self, usual_s: float | None) -> float:
        plan = self._plan
        if usual_s is not None:
            return plan.timeout_s or talks.patience_s(usual_s)
        return plan.timeout_s or max(
            talks.SHORTEST_TIMEOUT_S, 3 * (plan.budget_s or _TIMEOUT_S / 3)
        )

    def take(self, cases: Sequence[Case], round_: int, usual_s: float | None) -> Iterator[Taken]:
        [case] = cases
        env, words = self._envs[case.env], self._plan.commands[case.variant or ""]
        starts: list[Start] = [
            partial(self._nursery.start, env.around(words, tenant))
            for tenant in range(case.tenants)
        ]
        if self._parent and self._parent.serves:
            request = {"kind": "script", "path": words[1], "arguments": words[2:]}
            starts = [partial(self._parent.fork, request)]
        ticks = virtualization.cpu_ticks()
        samples = self._run(starts, self._timeout_s(usual_s), self._plan.pattern)
        for tenant, sample in enumerate(samples):
            sample.tenant, sample.steal = tenant, virtualization.steal_since(ticks)
            sample.elapsed_s = sample.elapsed_s and sample.elapsed_s + self._shared_s
        yield samples, []
