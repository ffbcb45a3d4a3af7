"""Measured collectives: from nccl-tests logs, benchmark runs and recorded runs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rungauge.analysis import stored
from rungauge.analysis.collectives import bus_factor
from rungauge.analysis.step_program import extraction
from rungauge.analysis.step_program.program import Program
from rungauge.analysis.study import Study
from rungauge.errors import RungaugeError
from rungauge.prediction import choice, documents
from rungauge.prediction.cluster import KINDS, SEND
from rungauge.run import benchmark, folder, predictions
from rungauge.run.reader import Run

_TESTS = {
    "all_reduce": "all-reduce",
    "all_gather": "all-gather",
    "reduce_scatter": "reduce-scatter",
    "broadcast": "broadcast",
    "alltoall": "all-to-all",
    "sendrecv": SEND,
}
_LAUNCHER_TAG = re.compile(r"\[[\d,]+\]<std(?:out|err)>:|^\s*\d+: |\x1b\[[\d;]*m")
_RANK = re.compile(r"#\s*Rank\s+\d+\s+(?:Group\s+(\d+)\s+)?Pid\s+\d+\s+on\s+(\S+)", re.IGNORECASE)
_SCALES = {"(us)": 1e-6, "(ms)": 1e-3, "(s)": 1.0}


class Measurement(NamedTuple):
    kind: str
    size: float
    ranks: int
    nodes: int | None  # None leaves it to the cluster, filled node by node.
    seconds: float
    weight: float = 1.0
    algorithm: str | None = None


class _Test:
    """One table of a log, with what was printed above it."""

    def __init__(self) -> None:
        self.name: str | None = None
        self.hosts: list[str] = []
        self.columns: list[str] = []
        self.scale = 1e-6
        self.rows: list[dict[str, str]] = []

    def add(self, words: list[str]) -> None:
        # The columns of the in-place run repeat those of the first, which are the ones kept.
        row = dict(reversed(list(zip(self.columns, words, strict=False))))
        numbers = (row.get(name, "") for name in ("size", "time", "busbw"))
        if all(re.fullmatch(r"\d+\.?\d*(e[+-]?\d\d?)?", word, re.ASCII) for word in numbers):
            self.rows += [row] * bool(float(row["size"]) and float(row["time"]))

    def _kind(self, row: dict[str, str], factor: float, ranks: int) -> str | None:
        """Where the log does not name its test, the columns and the bus bandwidth tell."""
        reduces, rooted = row.get("redop", "none") != "none", row.get("root", "-1") != "-1"
        if self.name or rooted:
            return _TESTS.get(self.name or ("" if reduces else "broadcast"))
        fits = ("all-reduce", "reduce-scatter", SEND) if reduces else ("all-gather",)
        return next((k for k in fits if abs(bus_factor(k, ranks) / factor - 1) < 0.02), None)

    def measurements(self, path: Path) -> list[Measurement]:
        largest = max(self.rows, key=lambda row: float(row["busbw"]))
        seconds = float(largest["time"]) * self.scale
        factor = float(largest["busbw"]) * 1e9 * seconds / float(largest["size"])
        ranks = len(self.hosts)
        if not ranks and 0 < factor < 1.99 and abs(factor - 1) > 0.01:
            ranks = round(2 / (2 - factor) if factor > 1 else 1 / (1 - factor))
        if not ranks:
            raise RungaugeError(
                f"{path} does not show how many ranks ran. Keep the log's `# Rank` lines."
            )
        kind, nodes = self._kind(largest, factor or 1, ranks), len(set(self.hosts)) or None
        return [
            Measurement(kind, float(row["size"]), ranks, nodes, float(row["time"]) * self.scale)
            for row in self.rows
            if kind and ranks > 1
        ]


def _tests(text: str) -> Iterator[_Test]:
    test = _Test()
    for tagged in text.splitlines():
        line = _LAUNCHER_TAG.sub(" ", tagged).strip()
        words = line.lstrip("#").lower().split()
        named, rank = re.search(r"starting: (\w+)_perf", line), _RANK.match(line)
        header = line.startswith("#") and {"size", "time", "busbw"} <= set(words)
        if test.rows and (named or rank or header):
            yield test
            test = _Test()
        if named:
            test.name, test.hosts = named[1], []
        elif rank:
            test.hosts += [rank[2]] * (rank[1] in (None, "0"))
        elif header:
            test.columns = words
        elif line.startswith("#"):
            test.scale = next((_SCALES[word] for word in words if word in _SCALES), test.scale)
        else:
            test.add(words)
    if test.rows:
        yield test


def of_log(path: Path) -> list[Measurement]:
    text = documents.read_bytes(path).decode("utf-8-sig", "replace")
    return [found for test in _tests(text) for found in test.measurements(path)]


def of_program(program: Program) -> list[Measurement]:
    """The mean of each sort of call. Those that hold the job up count most.

    On a CPU, a call that runs beside compute competes with it, and takes longer than its bytes do.
    """
    times, waits = defaultdict(list), defaultdict[object, float](float)
    for step in (step for steps in program.steps for step in steps):
        for call in step.calls:
            if call.alone_s is not None:
                sort = (call.kind, call.size, len(call.group or range(program.world)))
                times[sort].append(call.alone_s)
                waits[sort] += call.alone_s - (call.join - call.launch)
    waits.update({sort: max(waits[sort], sum(own) / 100) for sort, own in times.items()})
    total = sum(waits.values())
    return [
        Measurement(
            *(*sort, None, sum(own) / len(own), len(times) * waits[sort] / total),
            choice.of_gloo(sort[0]) if program.backend == "gloo" else None,
        )
        for sort, own in times.items()
        if sum(own) and sort[2] > 1
    ]


def _of_run(run: Run) -> list[Measurement]:
    if run.manifest.source == predictions.SOURCE:
        return []
    if run.manifest.source not in benchmark.SOURCES:
        return of_program(extraction.program(Study(run)))
    return [
        Measurement(
            *(
                own.workload,
                own.size_bytes,
                own.devices,
                own.nodes if own.nodes > 1 else None,
                own.step_s,
            ),
            algorithm=choice.of_gloo(own.workload) if own.backend == "gloo" else None,
        )
        for own in stored.summary(run).results
        if own.workload in KINDS and own.status == "ok" and own.tenants == 1
        if own.size_bytes and own.step_s and own.devices and own.devices > 1
    ]


def read(path: Path) -> list[Measurement]:
    """Of a log, a run, or a folder of logs."""
    if folder.is_run(path):
        found = _of_run(Run(path))
    else:
        files = sorted(own for own in path.iterdir() if own.is_file()) if path.is_dir() else [path]
        found = [measurement for file in files for measurement in of_log(file)]
    if not found:
        raise RungaugeError(
            f"{path} holds no timed collective of two or more ranks. --calibrate takes logs of "
            "nccl-tests, runs of `rungauge bench collectives`, and profiles of several ranks."
        )
    return found
