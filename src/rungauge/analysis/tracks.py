"""A run's events on tracks, nested strictly, as timelines and other tools want them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rungauge.run import nesting
from rungauge.run.reader import Run
from rungauge.run.records import ON_DEVICE, Kind
from rungauge.run.tables import NULL, Column, Columns

_ROUNDING_NS = 1000  # Some traces have only microseconds.
_OVERFLOWS = 8
_STEPS, _THREAD, _STREAM = range(3)


class Track(NamedTuple):
    process: int
    rank: int | None
    pid: int
    tid: int | None  # None for steps and for a device's stream.
    device: int | None
    stream: int | None
    name: str


@dataclass
class Tracks:
    """`events` are in order of track and start, each after those that it lies in.

    `name`, `inputs` and `called_from` are places in `texts`, and `parent` and `launch` are rows.
    `end_ns` is cut where rounding let an event overlap another; `duration_ns` is as it was stored.
    """

    tracks: list[Track]
    events: Columns
    texts: list[str]
    total: int
    shortest_ns: int | None  # If only the events that are longer were kept.

    @cached_property
    def levels(self) -> list[Column]:
        """The rows at each depth."""
        return levels(self.events["depth"])

    def brackets(self) -> tuple[Column, np.ndarray]:
        """Every beginning and end, in order: its event's row, and whether it is a beginning."""
        parent, count = self.events["parent"], len(self.events["parent"])
        sizes = np.ones(count, np.int64)
        for rows in self.levels[:0:-1]:
            np.add.at(sizes, parent[rows], sizes[rows])
        opening = 2 * np.arange(count) - self.events["depth"]
        rows, begins = np.empty(2 * count, np.int64), np.zeros(2 * count, bool)
        rows[opening] = rows[opening + 2 * sizes - 1] = np.arange(count)
        begins[opening] = True
        return rows, begins

    def self_ns(self) -> Column:
        lengths, parent = self.events["end_ns"] - self.events["start_ns"], self.events["parent"]
        inside = np.bincount(parent[parent >= 0], lengths[parent >= 0], len(parent))
        return np.asarray(lengths - inside.astype(np.int64))


def levels(depths: Column) -> list[Column]:
    order = np.argsort(depths, kind="stable")
    return np.split(order, np.cumsum(np.bincount(depths))[:-1])


def nest(lanes: Column, starts: Column, ends: Column) -> tuple[Column, Column, Column, Column]:
    """An order, and in that order each event's overflow lane, parent and strict end.

    An event that overlaps another without lying in it moves to the next overflow lane.
    """
    overflow = np.zeros(len(lanes), np.int64)
    order = np.lexsort((-ends, starts, lanes))
    for attempt in range(_OVERFLOWS):
        keys, start, end = (lanes * _OVERFLOWS + overflow)[order], starts[order], ends[order]
        parent = nesting.parents(keys, start + np.minimum((end - start) // 2, _ROUNDING_NS), end)
        astray = (parent >= 0) & (end > end[parent] + _ROUNDING_NS)
        if not astray.any() or attempt == _OVERFLOWS - 1:
            break
        overflow[order[astray]] += 1
        order = np.lexsort((-ends, starts, overflow, lanes))
    for depth, rows in enumerate(levels(nesting.depths(parent))):
        if depth:
            end[rows] = np.minimum(end[rows], end[parent[rows]])
        following = np.where(np.diff(keys[rows]) == 0, start[rows[1:]], end[rows[:-1]])
        end[rows[:-1]] = np.minimum(end[rows[:-1]], following)
    return order, overflow[order], parent, end


def process_names(run: Run) -> dict[int, str]:
    names: dict[int, str] = {}
    taken: set[str] = set()
    for row in run.query(
        "FROM processes ORDER BY rank IS NULL, role = 'loader', rank, role <> 'main', pid"
    ):
        owner = "launcher" if row["rank"] is None else f"rank {row['rank']}"
        what = "loader" if row["role"] == "loader" else row["name"]
        named = what and not what.lower().startswith(owner)
        name = f"{owner}, {what} ({row['pid']})" if named else owner
        names[row["process"]] = f"{name}, process {len(names) + 1}" if name in taken else name
        taken.add(name)
    return names


def thread_name(run: Run, process: int, tid: int) -> str:
    own = run.database.processes[process]
    return "main thread" if tid == own.pid and tid else own.threads.get(tid) or f"thread {tid}"


def _track(run: Run, process: int, sort: int, first: int, second: int, overflow: int) -> Track:
    owner = process, run.database.ranks[process], run.database.processes[process].pid
    more = f", overlapping {overflow}" * bool(overflow)
    if sort == _STREAM:
        return Track(*owner, None, first, second, f"device {first} stream {second}{more}")
    if sort == _STEPS:
        return Track(*owner, None, None, None, f"steps{more}")
    return Track(*owner, second, None, None, thread_name(run, process, second) + more)


def _fetch(run: Run, limit: int | None) -> tuple[Columns, int, int | None]:
    total, shortest, kinds = (
        int(run.columns("SELECT count(*) AS n FROM events")["n"][0]),
        None,
        [k.name.lower() for k in Kind],
    )
    if limit is not None and total > limit:
        sql = f"SELECT quantile_disc(duration_ns, {1 - limit / total}) AS ns FROM events"
        shortest = int(run.columns(sql)["ns"][0])
    texts = ", ".join(f"(hash({c}) >> 1)::BIGINT AS {c}" for c in ("name", "inputs", "called_from"))
    ties = f"duration_ns = {shortest} AND hash(id) % {total} < {(limit or 0) // 20}"
    longer = f"(duration_ns <= {shortest}) IS NOT true OR {ties}"
    events = run.columns(
        f"""SELECT id, parent, process, tid, device, stream, step, start_ns, duration_ns, bytes,
                peer,
                   correlation, list_position({kinds}, kind) - 1 AS kind, {texts}
            FROM events WHERE
                {"true" if shortest is None else longer}"""
    )
    return events, total, shortest


def _number_texts(run: Run, events: Columns) -> list[str]:
    known = dict(
        run.rows(
            """SELECT (hash(text) >> 1)::BIGINT, text FROM (
                   SELECT text FROM _name UNION VALUES ('step'), ('(lost name)')
                   UNION SELECT 'barrier' || text[5:] FROM _name WHERE text LIKE 'work %')"""
        )[1]
    )
    places: dict[str, int] = {}
    for column in ("name", "inputs", "called_from"):
        keys, which = np.unique(events[column], return_inverse=True)
        numbers = [
            places.setdefault(known[k], len(places)) if k in known else NULL for k in keys.tolist()
        ]
        events[column] = np.array(numbers, np.int64)[which]
    return list(places)


def load(run: Run, limit: int | None = None) -> Tracks:
    """With a `limit`, about that many: the longest, which keeps every event's ancestors."""
    events, total, shortest = _fetch(run, limit)
    texts, processes = _number_texts(run, events), np.array(list(process_names(run)), np.int64)
    on_device = np.isin(events["kind"], ON_DEVICE)
    sorts = np.where(on_device, _STREAM, np.where(events["kind"] == Kind.STEP, _STEPS, _THREAD))
    pids = np.array([run.database.processes[key].pid for key in processes.tolist()], np.int64)
    by_key = np.argsort(processes)
    owner = by_key[np.searchsorted(processes[by_key], events["process"])]
    firsts = np.where(
        on_device, events["device"], (sorts == _THREAD) & (events["tid"] != pids[owner])
    )
    seconds = np.where(on_device, events["stream"], events["tid"] * (sorts == _THREAD))
    numbers, which = np.unique(seconds, return_inverse=True)
    lanes = ((owner * 3 + sorts) * 4096 + firsts % 4096) * len(numbers) + which
    lasting = np.where(
        events["duration_ns"] == NULL, run.end_ns - events["start_ns"], events["duration_ns"]
    )
    order, overflow, parent, ends = nest(
        lanes, events["start_ns"], events["start_ns"] + lasting.clip(0)
    )
    for name, column in events.items():
        events[name] = column[order]
    opens = np.flatnonzero(np.diff(lanes[order] * _OVERFLOWS + overflow, prepend=-1))
    described = (
        events["process"][opens],
        *(c[order[opens]] for c in (sorts, firsts, seconds)),
        overflow[opens],
    )
    tracks = [
        _track(run, *key) for key in zip(*(column.tolist() for column in described), strict=True)
    ]
    by_id = np.argsort(events["id"])
    launches = by_id[
        np.searchsorted(events["id"][by_id], events["parent"]).clip(max=len(by_id) - 1)
    ]
    launched = on_device[order] & (events["id"][launches] == events["parent"])
    events |= {"launch": np.where(launched, launches, NULL), "parent": parent, "end_ns": ends}
    events["track"] = np.searchsorted(opens, np.arange(len(order)), "right") - 1
    events["depth"] = nesting.depths(parent)
    return Tracks(tracks, events, texts, total, shortest)
