"""One process's time, by step and phase, on its host and on its devices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rungauge.analysis import device, phases
from rungauge.analysis.intervals import Labelled, Mask
from rungauge.analysis.steps import Series
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.records import Kind, Phase
from rungauge.run.tables import Column, Columns

# These return once the work is queued on a device, so the host never sees how long it takes.
DEVICE_BACKENDS = ("nccl", "xccl:", "hccl:", "mccl:", "cncl:")

Floats = NDArray[np.float64]


@dataclass
class Split:
    """Seconds, with a row for each of the steps that `mask` picks."""

    mask: Mask
    phases: Floats
    reasons: Floats | None = None  # Why the device was idle.


class Breakdown:
    def __init__(
        self,
        run: Run,
        series: Series | None,
        work: device.Work | None,
        spans: Columns,
        facts: dict[str, int],
    ) -> None:
        process = facts["process"]
        self.process, self.series, self.rank = process, series, facts["rank"]
        self.work = work
        self.traced = np.zeros(len(series.numbers) if series else 0, bool)
        if series and self.work:
            self.traced, *self._windows = self.work.windows(series, facts["thinned_ns"])
            if self.traced.all():
                series.set_bounds(*self._windows)
        if series:
            ends, starts = spans["end_ns"], spans["start_ns"]
            spans = tables.take(
                spans, (ends > series.host_starts[0]) & (starts < series.host_ends[-1])
            )
        gaps, seen = run.database.processes[process].gaps, set(np.unique(spans["phase"]).tolist())
        #: Phases that could not be measured. Their time is among the other.
        self.hidden = {name for name in phases.NAMES if name in gaps}
        # Without a DataLoader or an optimizer that work is done somewhere that we cannot see.
        self.hidden |= {p.name.lower() for p in (Phase.DATA, Phase.OPTIMIZER) if p not in seen}
        if seen.isdisjoint((Phase.FORWARD, Phase.INFERENCE, Phase.BACKWARD)):
            self.hidden |= {"forward", "backward"} if run.imported else {"forward"}
        unseen = run.imported and facts["has_collectives"] and not facts["has_operators"]
        if (facts["queues_collectives"] or unseen) and not self.traced.any():
            self.hidden.add("communication")
        marked = series and np.isin(series.steps["tid"][:1], spans["tid"]).all()
        tids, counts = np.unique(
            series.steps["tid"] if series and marked else spans["tid"], return_counts=True
        )
        wanted = np.isin(spans["tid"], tids[np.argsort(counts)[-1:]])
        wanted &= ~np.isin(spans["phase"], [p for p in Phase if p.name.lower() in self.hidden])
        self._spans, self._end_ns = tables.take(spans, wanted), run.end_ns

    @cached_property
    def host(self) -> Labelled:
        own, spans = self.series, self._spans
        starts, ends = (own.host_starts, own.host_ends) if own else np.array([[0], [self._end_ns]])
        return phases.split(starts, ends, spans["phase"], spans["start_ns"], spans["end_ns"])

    @cached_property
    def on_host(self) -> Floats:
        """Seconds of every step by phase, as its host spent them."""
        assert self.series
        return self.host.within(self.series.host_starts, self.series.host_ends) / 1e9

    @cached_property
    def split(self) -> Split:
        """Of the steps that tell best. Device time goes to the phase that launched it."""
        own = self.series
        assert own
        if not self.traced.any():
            mask = own.timed & (own.steps["has_phases"] == 1)
            return Split(mask, self.on_host[mask])
        mask = own.timed if self.traced.all() else own.best_of(self.traced)
        account = self._account(mask)
        busy, idle = account.busy / 1e9, account.idle / 1e9
        # Tracing slows the host and not the device, so untraced steps differ in their idle time.
        step_s, idle_s = own.durations[own.timed].mean() / 1e9, idle.sum(axis=1).mean()
        scale = max(step_s - busy.sum(axis=1).mean(), 0) / idle_s if idle_s > 0.02 * step_s else 1
        return Split(mask, busy + idle * scale, account.reasons / 1e9 * scale)

    def every_step(self) -> Floats:
        """Seconds by phase: with the device's time if all steps have it, and else the host's."""
        if not (self.work and self.traced.all()):
            return self.on_host
        account = self._account(self.traced)
        return (account.busy + account.idle) / 1e9

    def window(self, index: int) -> tuple[int, int]:
        assert self.series
        starts, ends = (
            self._windows if self.traced.any() else (self.series.starts, self.series.ends)
        )
        return int(starts[index]), int(ends[index])

    def _account(self, mask: Mask) -> device.Account:
        assert self.work
        return self.work.account(self.host, self._windows[0][mask], self._windows[1][mask])

    @cached_property
    def device_totals(self) -> Column | None:
        """From its first activity to its last, or over the traced steps where only some are."""
        if self.work is None or not len(self.work.busy):
            return None
        starts, ends = self.work.busy.starts[:1], self.work.busy.ends[-1:]
        if self.series and self.traced.any() and not self.traced.all():
            starts, ends = (edges[self.split.mask] for edges in self._windows)
        return self.work.totals(self.host, starts, ends)


def breakdowns(run: Run, all_series: list[Series]) -> list[Breakdown]:
    """Of the processes that have steps or use a device."""
    spans = tables.split(
        run.columns(
            """SELECT process, tid, phase, start_ns + offset_ns AS start_ns,
                      start_ns + offset_ns + duration_ns AS end_ns
               FROM (FROM stored_spans UNION ALL BY NAME FROM stored_phases)
               JOIN _process USING (process)
               WHERE phase IS NOT NULL AND duration_ns IS NOT NULL ORDER BY process"""
        )
        if all_series or run.holds("device")
        else tables.from_rows(["process"], []),
        "process",
    )
    rows = run.query(
        f"""WITH calls AS (
                SELECT process, bool_or(regexp_matches(text, $1)) AS queued
                FROM (SELECT DISTINCT process, name FROM stored_spans
                WHERE kind = {Kind.COLLECTIVE:d})
                JOIN _name ON id = name GROUP BY process
            )
            SELECT process, rank, queued AS queues_collectives,
                queued IS NOT NULL AS has_collectives,
                   process IN (SELECT process FROM stored_phases WHERE phase = {Phase.BACKWARD:d})
                       AS has_operators,
                   if(device_from_ns > 0, device_from_ns + offset_ns, -1) AS thinned_ns
            FROM _process LEFT JOIN calls USING (process)
            WHERE rank IS NOT NULL ORDER BY rank, process""",
        [f"^({'|'.join(DEVICE_BACKENDS)})"],
    )
    works = device.works(run)
    stepping = {own.process: own for own in all_series}
    none = tables.from_rows(("tid", "phase", "start_ns", "end_ns"), [])
    return [
        Breakdown(run, stepping.get(process), works.get(process), spans.get(process, none), row)
        for row in rows
        if (process := row["process"]) in stepping or process in works
    ]
