"""Collectives matched across ranks: how much of each was transfer, and how much waiting.

The last rank to arrive waits for nobody, so the shortest of a call's durations is its transfer.
That needs no agreement between the ranks' clocks.
"""

import re

import numpy as np
from msgspec import Struct

from rungauge.analysis import device
from rungauge.analysis.breakdown import DEVICE_BACKENDS, Breakdown
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.records import Kind
from rungauge.run.tables import NULL, Columns

_DIRECT = re.compile(r"(?i)(?<!send)recv|send(?!recv)")


class Collective(Struct):
    """Means per step and rank where the job has steps; otherwise per rank."""

    name: str
    group: str | None
    ranks: int | None
    calls: float
    bytes: float | None  # Of each rank's input.
    total_s: float | None  # Hidden time included.
    transfer_s: float | None  # None unless several of the group's ranks are in the run.
    waiting_s: float | None
    bytes_per_s: float | None  # Over the transfer if that is known, and otherwise the total.
    bus_bytes_per_s: float | None  # What each link carried, as nccl-tests counts it.


def runs_on_device(name: str) -> bool:
    return name.startswith(DEVICE_BACKENDS)


def bus_factor(name: str, ranks: int, of_input: bool = False) -> float:
    """What each link carries, over the whole buffer as nccl-tests counts it, or a rank's input."""
    operation = re.sub(r"[^a-z]", "", name.lower())
    if "allreduce" in operation:
        return 2 * (ranks - 1) / ranks
    if "allgather" in operation:
        return (ranks - 1) / (1 if of_input else ranks)
    return (ranks - 1) / ranks if re.search("reducescatter|alltoall", operation) else 1


def _from_kernels(part: Breakdown, calls: Columns) -> tuple[Columns, Columns]:
    """Calls take the times of their kernels. Where no call was traced, each kernel is one."""
    work = part.work
    assert work
    kernels = np.flatnonzero(work.communicates)
    owner = np.full(len(kernels), -1)
    for tid in np.unique(calls["tid"]):
        own, launches = (
            np.flatnonzero(calls["tid"] == tid),
            np.flatnonzero(work.tids[kernels] == tid),
        )
        at = np.searchsorted(calls["start_ns"][own], work.launched[kernels[launches]], "right") - 1
        owner[launches] = np.where(at >= 0, own[at], -1)
    owned, firsts = np.unique(owner, return_index=True)
    owned, timed = owned[owned >= 0], kernels[firsts[owned >= 0]]
    calls["start_ns"][owned], calls["end_ns"][owned] = work.starts[timed], work.ends[timed]
    calls["activity"][owned] = timed
    alone = kernels[: 0 if tables.row_count(calls) else None]
    found = {"name": work.names[alone], "start_ns": work.starts[alone], "end_ns": work.ends[alone]}
    found |= {"process": np.full(len(alone), part.process), "rank": np.full(len(alone), part.rank)}
    found |= {"activity": alone, "sequence": np.arange(len(alone))}
    if part.series:
        at = np.searchsorted(part.series.host_starts, work.launched[alone], "right") - 1
        found["step"] = np.where(at >= 0, part.series.numbers[at], NULL)
    return calls, found


class Calls:
    """A row for each rank's part in each call. `end_ns` is NULL where it could not be timed."""

    def __init__(self, run: Run, breakdowns: list[Breakdown]) -> None:
        self._run, self._breakdowns = run, breakdowns
        rows = run.columns(
            f"""SELECT process, rank, tid, _step_at(p, start_ns, step) AS step, s.name,
                       process_group, sequence, bytes, start_ns + offset_ns AS start_ns,
                       start_ns + offset_ns + duration_ns AS end_ns, {NULL} AS activity
                FROM stored_spans s JOIN _process p USING (process)
                WHERE rank IS NOT NULL AND (kind = {Kind.COLLECTIVE:d}
                    OR kind = {Kind.MPI:d} AND sequence IS NOT NULL)
                ORDER BY process, start_ns"""
        )
        self.texts = self._texts(rows["name"], rows["process_group"])
        queued = np.isin(
            rows["name"], [key for key, text in self.texts.items() if runs_on_device(text)]
        )
        rows["end_ns"][queued] = NULL
        pieces = [tables.take(rows, ~queued)]
        waiting = tables.split(tables.take(rows, queued), "process")
        for part in breakdowns:
            if part.work:
                pieces += _from_kernels(
                    part, waiting.pop(part.process, tables.take(rows, queued[:0].nonzero()[0]))
                )
        self.rows = tables.concatenate([*pieces, *waiting.values()]) or rows
        for name in rows.keys() - self.rows.keys():
            self.rows[name] = np.full(tables.row_count(self.rows), NULL)
        self.texts |= self._texts(np.setdiff1d(self.rows["name"], list(self.texts)))
        self._match()

    def _texts(self, *ids: np.ndarray) -> dict[int, str]:
        wanted = self._run.lend({"id": np.unique(np.concatenate(ids))})
        return dict(self._run.rows(f"SELECT id, text FROM _name JOIN {wanted} USING (id)")[1])

    def _match(self) -> None:
        """Sets each row's `last`: the row of the rank that came last, or NULL if none other did."""
        rows = self.rows
        rows["duration_ns"] = np.where(
            rows["end_ns"] == NULL, NULL, rows["end_ns"] - rows["start_ns"]
        )
        rows["last"] = np.full(len(rows["name"]), NULL)
        direct = [key for key, text in self.texts.items() if _DIRECT.search(text)]
        usable = np.flatnonzero((rows["end_ns"] != NULL) & ~np.isin(rows["name"], direct))
        # A restart counts its calls from zero again, and a trace may begin anywhere in a step.
        restarts = {k: r.restart for r in self._run.recorders for k in r.processes}
        processes, which = np.unique(rows["process"][usable], return_inverse=True)
        keys = [np.array([restarts[p] for p in processes.tolist()], np.int64)[which]]
        keys += [rows[name][usable] for name in ("name", "process_group", "sequence")]
        keys += [rows["step"][usable]] if self._run.imported else []
        order = np.lexsort((rows["duration_ns"][usable], *keys))
        opens = np.ones(len(order), bool)
        opens[1:] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
        firsts, call = np.flatnonzero(opens), np.cumsum(opens) - 1
        ordered = usable[order]
        strangers = np.bincount(call, rows["rank"][ordered] != rows["rank"][ordered[firsts]][call])
        rows["last"][ordered] = np.where(strangers[call] > 0, ordered[firsts][call], NULL)
        rows["transfer_ns"] = np.where(
            rows["last"] == NULL, NULL, rows["duration_ns"][rows["last"]]
        )

    @property
    def couple_ranks(self) -> bool:
        """Whether the ranks wait for each other, as far as the run shows."""
        return len(np.unique(self.rows["rank"])) > 1

    def _size(self, group: int) -> int | None:
        members = next((r.groups[group] for r in self._run.recorders if group in r.groups), None)
        stated = self._run.manifest.options.get("world_size")
        if members:
            return sum(len(range(*span)) for span in members)
        return stated if isinstance(stated, int) and group == NULL else None

    def table(self) -> list[Collective]:
        rows, stepping = self.rows, [part.series for part in self._breakdowns if part.series]
        count, wanted = len(np.unique(rows["rank"])), np.ones(len(rows["name"]), bool)
        if stepping:
            masks = {
                own.process: own.numbers[own.steady & (own.steps["has_phases"] == 1)]
                for own in stepping
            }
            count, wanted = sum(map(len, masks.values())) or 1, ~wanted
            order = np.argsort(rows["process"], kind="stable")
            for process, own in tables.split(
                {"row": order, "process": rows["process"][order]}, "process"
            ).items():
                wanted[own["row"]] = np.isin(rows["step"][own["row"]], masks.get(process, ()))
        plain = {
            key: device.short_name(
                text.split(" ")[0] if ":" in text[:30] and "::" not in text else text
            )
            for key, text in self.texts.items()
        }
        numbered = {text: key for key, text in plain.items()}
        names, which = np.unique(rows["name"][wanted], return_inverse=True)
        chosen = tables.take(rows, wanted)
        chosen["name"] = np.array(
            [numbered[plain[n]] if n in plain else n for n in names.tolist()], np.int64
        )[which]
        chosen = tables.take(chosen, np.lexsort((chosen["process_group"], chosen["name"])))
        found = [
            self._describe(plain.get(name, "(lost name)"), group, calls, count)
            for name, named in tables.split(chosen, "name").items()
            for group, calls in tables.split(named, "process_group").items()
        ]
        return sorted(found, key=lambda row: (-(row.total_s or 0), row.name, row.group or ""))

    def _describe(self, name: str, group: int, calls: Columns, count: int) -> Collective:
        per_step = len(calls["name"]) / count

        def mean(values: np.ndarray, known: np.ndarray, scale: float = 1e-9) -> float | None:
            """The calls that were measured stand for all."""
            return float(values[known].mean()) * scale * per_step if known.any() else None

        sizes, durations, transfers = calls["bytes"], calls["duration_ns"], calls["transfer_ns"]
        matched, ranks = transfers != NULL, self._size(group)
        total_s = mean(durations, matched if matched.any() else durations != NULL)
        moving = transfers if matched.any() else durations
        rated = (moving > 0) & (sizes > 0) & (not name.startswith("MPI_I"))
        rate = float(sizes[rated].sum() / moving[rated].sum()) * 1e9 if rated.any() else None
        return Collective(
            *(name, self.texts.get(group), ranks, per_step, mean(sizes, sizes != NULL, 1), total_s),
            *(mean(transfers, matched), mean(durations - transfers, matched), rate),
            rate * bus_factor(name, ranks, of_input=True) if rate and ranks else None,
        )
