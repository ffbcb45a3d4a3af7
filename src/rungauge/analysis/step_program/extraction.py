"""Makes the program of a recorded or imported run."""

import re
from collections import Counter
from functools import reduce

import numpy as np

from rungauge.analysis.breakdown import Breakdown, Floats
from rungauge.analysis.step_program import gradients, waits
from rungauge.analysis.step_program.program import Call, Gradients, Program, Step
from rungauge.analysis.study import Study
from rungauge.errors import RungaugeError
from rungauge.run import tables
from rungauge.run.records import Kind, Phase
from rungauge.run.tables import NULL, Column, Columns
from rungauge.units import counted

# Collectives with a root move about what a broadcast does.
_KINDS = {
    "allreduce|barrier": "all-reduce",
    "reducescatter": "reduce-scatter",
    "allgather": "all-gather",
    "alltoall": "all-to-all",
    "(?<!send)recv": "recv",
    "send(?!recv)": "send",
    "broadcast|bcast|reduce|gather|scatter": "broadcast",
}
_CALLS = 400  # Of all ranks in all the steps that are kept, roughly.
_SHORT_TRACE = 2  # Steps.
_SMALLEST_GRADIENTS = 1024  # Less is a loss or a flag.


def _kind(name: str) -> str | None:
    letters = re.sub("[^a-z]", "", name.partition("(")[0].lower())
    return next((kind for words, kind in _KINDS.items() if re.search(words, letters)), None)


class _Rank:
    """The calls of one rank that can be simulated. The rest stay in its compute as recorded."""

    def __init__(self, study: Study, rows: Columns, part: Breakdown, world: int) -> None:
        texts = study.calls.texts
        self.part, self.world, self.on_device = part, world, bool(part.traced.any())
        own = (rows["process"] == part.process) & (rows["end_ns"] != NULL)
        self.on_device &= not own.any() or bool((rows["activity"][own] != NULL).any())
        calls = tables.take(rows, own & ((rows["activity"] != NULL) == self.on_device))
        kinds = {name: _kind(texts.get(name, "")) for name in np.unique(calls["name"]).tolist()}
        self.kinds = kinds
        self.peers = dict(
            study.run.rows(
                f"""SELECT start_ns, peer FROM _spans WHERE process = ? AND peer IS NOT NULL
                    AND kind = '{Kind.COLLECTIVE.name.lower()}'""",
                [part.process],
            )[1]
            if {"send", "recv"} & set(kinds.values())
            else ()
        )
        direct = np.isin(
            calls["name"], [n for n, kind in kinds.items() if kind in ("send", "recv")]
        )
        known = np.isin(calls["name"], [name for name, kind in kinds.items() if kind])
        known &= np.where(direct, np.isin(calls["start_ns"], list(self.peers)), True)
        self.unknown = {texts.get(name, "") for name in calls["name"][~known].tolist()}
        self.names = {texts.get(name, "") for name in calls["name"][known].tolist()}
        self.calls = calls = tables.take(calls, known)
        self.timing = (waits.on_device if self.on_device else waits.on_host)(part, calls)
        self.groups = {
            key: tuple(rank for span in spans for rank in range(*span))
            for recorder in study.run.recorders
            if part.process in recorder.processes
            for key, spans in recorder.groups.items()
        }
        self.ordered = not study.run.imported and not self.on_device

    def usable(self) -> Column:
        own = self.part.series
        assert own
        if self.on_device:
            return own.numbers[self.part.split.mask]
        return own.numbers[own.best_of(own.timed & (own.steps["has_phases"] == 1))]

    def window(self, number: int) -> tuple[int, int]:
        assert self.part.series
        return self.part.window(int(np.flatnonzero(self.part.series.numbers == number)[0]))

    def step(self, number: int) -> tuple[Step, Column, Column]:
        """And when each of its calls started and ended."""
        start, end = self.window(number)

        def position(moments: Column) -> Floats:
            moments = moments.clip(start, end)
            return (
                moments - start - self.timing.waits.within(np.full_like(moments, start), moments)
            ) / 1e9

        moments, phases = waits.phases(self.part, start, end, self.on_device)
        step = Step(position(moments), phases, began_s=start / 1e9)
        rows = np.flatnonzero(self.calls["step"] == number)
        rows = rows[np.argsort(self.calls["start_ns"][rows], kind="stable")]
        if self.ordered:  # A group's threads may start its calls out of order.
            for group in np.unique(self.calls["process_group"][rows]):
                own = self.calls["process_group"][rows] == group
                rows[own] = rows[own][np.argsort(self.calls["sequence"][rows[own]], kind="stable")]
        launches = np.minimum.accumulate(position(self.timing.launched[rows])[::-1])[::-1]
        turns: Counter[object] = Counter()
        needed, ended = position(self.timing.needed[rows]), position(self.timing.ended[rows])
        for at, row in enumerate(rows.tolist()):
            kind, group, size = self._describe(row)
            launch, join = float(launches[at]), float(needed[at])
            reduces = _reduces_gradients(step, kind, size, launch)
            if self.timing.needed[row] == waits.NEVER and self.on_device:
                update = step.span(Phase.OPTIMIZER) or (step.compute_s,)
                join = max(float(ended[at]), update[0] if reduces else 0)
            step.calls.append(
                Call(kind, group, turns[kind, group], size, launch, max(join, launch), reduces)
            )
            turns[kind, group] += 1
        return step, self.calls["start_ns"][rows], self.timing.ended[rows]

    def _describe(self, row: int) -> tuple[str, tuple[int, ...] | None, float]:
        kind, size = self.kinds[self.calls["name"][row]], float(max(self.calls["bytes"][row], 0))
        assert kind
        if kind in ("send", "recv"):
            pair = (self.part.rank, self.peers[self.calls["start_ns"][row]])
            return "send", pair if kind == "send" else pair[::-1], size
        members = self.groups.get(self.calls["process_group"][row])
        count = len(members) if members else self.world
        return (
            kind,
            members if count < self.world else None,
            size * (count if kind == "all-gather" else 1),
        )


def _reduces_gradients(step: Step, kind: str, size: float, launch: float) -> bool:
    backward, update = step.span(Phase.BACKWARD), step.span(Phase.OPTIMIZER)
    if kind not in ("all-reduce", "reduce-scatter") or not backward:
        return kind == "all-reduce" and size >= _SMALLEST_GRADIENTS
    before_update = not update or update[1] < backward[1] or launch <= update[1]
    inside = backward[0] <= launch <= backward[1]
    return inside or (launch > backward[0] and before_update and size >= _SMALLEST_GRADIENTS)


def _time_transfers(found: list[tuple[Step, Column, Column]]) -> None:
    """The last rank to arrive waits for nobody. Calls that overlap share their time equally."""
    shortest: dict[object, int] = {}
    for step, starts, ends in found:
        for call, duration in zip(step.calls, (ends - starts).tolist(), strict=True):
            shortest[call.key] = min(duration, shortest.get(call.key, duration))
    for step, _, ends in found:
        starts = ends - np.array([shortest[call.key] for call in step.calls], np.int64)
        edges = np.unique(np.append(starts, ends))
        active = sum(
            sign * np.searchsorted(np.sort(at), edges[:-1], "right")
            for sign, at in ((1, starts), (-1, ends))
        )
        served = np.append(0, np.cumsum(np.diff(edges) / np.maximum(active, 1))) / 1e9
        alone = served[np.searchsorted(edges, ends)] - served[np.searchsorted(edges, starts)]
        step.calls = [
            call._replace(alone_s=float(s)) for call, s in zip(step.calls, alone, strict=True)
        ]


def _typical(numbers: Column, durations: Column, most: int) -> list[int]:
    """From each of equal slices of the steps by duration, the one nearest to its slice's mean."""
    slices = np.array_split(np.argsort(durations), min(most, len(numbers)))
    picks = (own[np.abs(durations[own] - durations[own].mean()).argmin()] for own in slices)
    return sorted(int(numbers[pick]) for pick in picks)


def _add_gradients(study: Study, rank: _Rank, program: Program) -> None:
    if not (found := gradients.accumulated(study.run, rank.part)):
        raise RungaugeError(
            f"{study.run.path} exchanges no gradients, and does not show their shapes. "
            "Profile at least four steps of training with operators on (in torch.profiler, "
            "record_shapes=True), or describe the step in a file with a [step] table."
        )
    shares, sizes = found
    for step in (step for steps in program.steps for step in steps):
        start, end = step.last_backward or (0, step.compute_s)
        step.gradients = Gradients(start + shares * (end - start), sizes, divisible=False)
    program.notes.append(
        f"The run exchanges no gradients, so its {counted(len(sizes), 'gradient')} are exchanged "
        "as they become ready. DDP's copying of them into buckets is not counted."
    )


def program(study: Study, most_steps: int | None = None, scales: bool = True) -> Program:
    """Only one that `scales` must know the gradients that further ranks would exchange."""
    run, stated = study.run, study.run.manifest.options.get("world_size")
    numbers = [part.rank for part in study.steppers]
    members = (
        stop for own in run.recorders for spans in own.groups.values() for _, stop, _ in spans
    )
    world = max(max(numbers, default=0) + 1, stated if isinstance(stated, int) else 0, *members)
    rows = study.calls.rows | {"first_end_ns": waits.first_ends(study.calls.rows)}
    ranks = [_Rank(study, rows, part, world) for part in study.steppers]
    if not ranks or not len(common := reduce(np.intersect1d, (rank.usable() for rank in ranks))):
        raise RungaugeError(
            f"{run.path} has no training step that all of its ranks finished. Profile a few steps "
            "of training, or describe the step in a file with a [step] table."
        )
    if any("communication" in rank.part.hidden for rank in ranks):
        raise RungaugeError(
            f"{run.path} does not show when its ranks waited for communication. Record it again "
            "with the device's activity, or with operators."
        )
    own = ranks[0].part.series
    assert own
    calls = sum(np.isin(rank.calls["step"], common).sum() / len(common) + 2 for rank in ranks)
    durations = own.durations[np.intersect1d(own.numbers, common, return_indices=True)[1]]
    chosen = _typical(common, durations, most_steps or max(1, int(_CALLS / calls)))
    found = [[rank.step(number) for rank in ranks] for number in chosen]
    for step in found:
        _time_transfers(step)
    names = set().union(*(rank.names for rank in ranks))
    result = Program(
        ranks=numbers,
        world=world,
        steps=[[step for step, _, _ in steps] for steps in found],
        backend="gloo" if any(name.startswith("gloo") for name in names) else None,
        nodes=len(run.database.nodes),
        measured_s=_measured_s(study, ranks, common),
        notes=_notes(ranks, chosen, len(common), world),
    )
    if result.measured_s and abs(result.measured_s / (study.step_s or 1) - 1) > 0.01:
        result.notes.append(
            "The run's own step is counted from its last rank's start. Its summary gives a longer "
            "one, which includes the others' wait for that rank to begin tracing."
        )
    made = [call for steps in result.steps for step in steps for call in step.calls]
    known = scales or gradients.accumulated(run, ranks[0].part)
    if not any(call.gradients or world > 1 for call in made) and known:
        _add_gradients(study, ranks[0], result)
    return result


def _measured_s(study: Study, ranks: list[_Rank], numbers: Column) -> float | None:
    """In a short trace, ranks that began tracing early would count their wait for the rest."""
    if len(numbers) > _SHORT_TRACE:
        return study.step_s
    latest = np.max([[rank.window(number) for number in numbers] for rank in ranks], axis=0)
    return float(np.diff(latest).mean() / 1e9)


def _notes(ranks: list[_Rank], chosen: list[int], steps: int, world: int) -> list[str]:
    notes = [
        f"Compute is that of {len(chosen)} of {counted(steps, 'step')} on {len(ranks)} of "
        f"{counted(world, 'rank')}, less their waits for communication. Further ranks repeat "
        "these, so the extra jitter of a larger job is left out."
    ]
    if 1 < len(ranks) < world:
        notes.append(
            "Waits for the ranks that were not traced count as transfers or as compute, so this "
            "prediction may be a quarter too slow. Import every rank's trace."
        )
    if unknown := sorted(set().union(*(rank.unknown for rank in ranks))):
        notes.append(f"{unknown[0]:.60} names no peer or no collective, so it is not simulated.")
    unsized = {name for r in ranks for name in r.calls["name"][r.calls["bytes"] == NULL].tolist()}
    if unsized and not all("barrier" in name.lower() for rank in ranks for name in rank.names):
        notes.append("Some calls have no recorded size, and cost only their latency.")
    if any(tables.row_count(rank.calls) and not rank.groups for rank in ranks):
        notes.append("The run lists no process groups, so every collective is over all ranks.")
    return notes
