"""Time by call path, from samples, from nested events and from imported profiles."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rungauge.analysis import tracks
from rungauge.analysis.tracks import Tracks
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.records import ON_DEVICE, Kind
from rungauge.run.tables import NULL, Column, Columns


class Frame(NamedTuple):
    name: str
    file: str = ""
    line: int | None = None


@dataclass
class Tree:
    """A node comes after its parent."""

    frames: list[Frame]
    parents: Column
    frame_of: Column

    def paths(self) -> list[tuple[int, ...]]:
        """Each node's frames, the outermost first."""
        found: list[tuple[int, ...]] = []
        for parent, frame in zip(self.parents.tolist(), self.frame_of.tolist(), strict=True):
            found.append((*found[parent], frame) if parent >= 0 else (frame,))
        return found


@dataclass
class Profile:
    """`rows` has process, tid, time_ns, node, self_ns and calls. A device's tid is its stream."""

    name: str
    title: str
    tree: Tree
    rows: Columns

    def totals(self, *keys: str) -> Columns:
        """Summed over all but the keys and the node, and in their order."""
        order = np.lexsort([self.rows[key] for key in ("node", *reversed(keys))])
        rows = tables.take(self.rows, order)
        changes = [np.diff(rows[key], prepend=-2) != 0 for key in (*keys, "node")]
        firsts = np.flatnonzero(np.any(changes, axis=0))
        sums = {name: np.add.reduceat(rows[name], firsts) for name in ("self_ns", "calls")}
        return tables.take(rows, firsts) | sums


def _grow(
    frames: list[Frame], levels: list[Column], parent: Column, frame: Column
) -> tuple[Tree, Column]:
    """The tree of a forest's distinct paths, and each row's node. Parents lie in earlier levels."""
    nodes, parents, frame_of, count = np.full(len(frame), NULL), [frame[:0]], [frame[:0]], 0
    for rows in levels:
        above = np.where(parent[rows] >= 0, nodes[parent[rows]], NULL)
        keys, which = np.unique((above + 1) * len(frames) + frame[rows], return_inverse=True)
        nodes[rows], count = count + which, count + len(keys)
        parents.append(keys // max(len(frames), 1) - 1)
        frame_of.append(keys % max(len(frames), 1))
    return Tree(frames, np.concatenate(parents), np.concatenate(frame_of)), nodes


def _from_stacks(run: Run, name: str, title: str, source: str, lines: bool) -> Profile | None:
    rows = run.columns(
        f"FROM ({source}) WHERE self_ns > 0 OR calls > 0 AND time_ns IS NULL ORDER BY time_ns"
    )
    if not tables.row_count(rows):
        return None
    used = run.lend({"stack": np.unique(rows["stack"])})
    place = "line" if lines else "NULL"
    held = f"FROM frames SEMI JOIN {used} USING (stack)"
    key = f"(hash(name, file, {place}) >> 1)::BIGINT"
    _, named = run.rows(
        f"SELECT DISTINCT {key} AS key, name, coalesce(file, ''), {place} {held} ORDER BY key"
    )
    found = run.columns(f"SELECT stack, {key} AS key {held} ORDER BY stack, depth DESC")
    stacks, firsts, sizes = np.unique(found["stack"], return_index=True, return_counts=True)
    depths = np.arange(len(found["stack"])) - np.repeat(firsts, sizes)
    tree, nodes = _grow(
        [Frame(*row[1:]) for row in named],
        tracks.levels(depths),
        np.where(depths > 0, np.arange(len(depths)) - 1, NULL),
        np.searchsorted(np.array([row[0] for row in named], np.int64), found["key"]),
    )
    rows = tables.take(rows, np.isin(rows["stack"], stacks))
    rows["node"] = nodes[firsts + sizes - 1][np.searchsorted(stacks, rows.pop("stack"))]
    return Profile(name, title, tree, rows) if tables.row_count(rows) else None


def sampled(run: Run, lines: bool) -> list[Profile]:
    """A sample counts as one call."""

    def samples(view: str, weight: str) -> str:
        return f"SELECT process, tid, time_ns, stack, {weight} AS self_ns, 1 AS calls FROM {view}"

    timers = """SELECT process, tid, NULL::BIGINT AS time_ns, stack, self_ns, calls FROM _timers
                QUALIFY flat = min(flat) OVER (PARTITION BY process, tid, name, file)"""
    sources = (
        ("samples", "wall", "Python, wall time", samples("_samples", "wall_ns")),
        ("samples", "cpu", "Python, CPU time", samples("_samples", "cpu_ns")),
        ("native", "native", "Native code, CPU time", samples("_native", "cpu_ns")),
        ("timers", "timers", "Timers", timers),
    )
    found = (_from_stacks(run, *source[1:], lines) for source in sources if run.holds(source[0]))
    return [profile for profile in found if profile]


def of_events(found: Tracks) -> tuple[Tree, Column]:
    """A tree, and each event's node. What a device did hangs from the call that launched it."""
    events, texts = found.events, found.texts
    files = np.where(events["kind"] == Kind.FUNCTION, events["inputs"], NULL)
    keys, frame = np.unique(events["name"] * (len(texts) + 1) + files + 1, return_inverse=True)
    places = (divmod(key, len(texts) + 1) for key in keys.tolist())
    frames = [Frame(texts[name], texts[file - 1] if file else "") for name, file in places]
    on_device = np.isin(events["kind"], ON_DEVICE)
    levels = [*(rows[~on_device[rows]] for rows in found.levels), np.flatnonzero(on_device)]
    return _grow(frames, levels, np.where(on_device, events["launch"], events["parent"]), frame)


def traced(found: Tracks) -> list[Profile]:
    events, (tree, nodes) = found.events, of_events(found)
    on_device = np.isin(events["kind"], ON_DEVICE)
    rows = {
        "process": events["process"],
        "tid": np.where(on_device, events["stream"], events["tid"]),
    }
    rows |= {"time_ns": events["start_ns"], "node": nodes, "calls": np.ones(len(nodes), np.int64)}
    rows["self_ns"] = np.where(on_device, events["duration_ns"].clip(0), found.self_ns())
    sorts = (
        ("host", "Host events", ~on_device & (events["kind"] != Kind.STEP)),
        ("device", "Device time, by what launched it", on_device),
    )
    return [
        Profile(name, title, tree, tables.take(rows, own))
        for name, title, own in sorts
        if own.any()
    ]
