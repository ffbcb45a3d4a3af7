"""The data of the panels that scripts draw, thinned to what a browser handles well."""

from typing import Any

import numpy as np

from rungauge import units
from rungauge.analysis import critical_path, phases, tracks, trees
from rungauge.analysis.study import Study
from rungauge.reporting.page.payload import Rising
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.records import Kind
from rungauge.run.tables import NULL, Column

MOST_EVENTS = 1_100_000
_MOST_STEPS = 60_000  # Over all ranks, as are the next three.
_MOST_PHASES = 100_000
_MOST_SAMPLES = 150_000
_MOST_READINGS = 60_000
_MOST_TOTALS = 50_000
_SLICES = 500

Data = dict[str, Any]


def _ranks(run: Run, processes: Column) -> Column:
    keys, which = np.unique(processes, return_inverse=True)
    ranks = [run.database.ranks[key] for key in keys.tolist()]
    return np.array([NULL if rank is None else rank for rank in ranks], np.int64)[which]


def _window(study: Study) -> tuple[int, int]:
    """What the panels show until something is selected: the steps after warm-up."""
    starts = [int(own.host_starts[own.steady][0]) for own in study.series]
    ends = [int(own.ends[-1]) for own in study.series]
    return min(starts, default=0), max(ends, default=study.run.end_ns) + 1


def _steps(study: Study) -> list[Data]:
    """Where there are too many, each row is the mean of several."""
    total = sum(len(part.series.numbers) for part in study.breakdowns if part.series)
    stride, found = max(-(-total // _MOST_STEPS), 1), []
    for part in study.breakdowns:
        if own := part.series:
            firsts = np.arange(0, len(own.numbers), stride)
            counts = np.diff(firsts, append=len(own.numbers))
            means = np.add.reduceat(part.every_step(), firsts) / counts[:, None] * 1e9
            found.append(
                {
                    "rank": part.rank,
                    "number": Rising(own.numbers[firsts]),
                    "count": counts,
                    "start": Rising(np.minimum(own.starts, own.host_starts)[firsts]),
                    "end": Rising(own.ends[firsts + counts - 1]),
                    "steady": own.steady[firsts],
                    "detailed": np.logical_or.reduceat(own.disturbed, firsts),
                    "phases": list(means.T),
                    "hidden": sorted(part.hidden),
                    "host_only": bool(part.work and not part.traced.all()),
                }
            )
    return found


def _phase_rows(study: Study) -> list[Data]:
    rows: list[Data] = [
        {
            "process": str(part.process),
            "phase": phase,
            "start": Rising(cover.starts),
            "length": cover.ends - cover.starts,
        }
        for part in study.breakdowns
        if part.series
        for phase, cover in enumerate(part.host.covers, 1)
    ]
    return rows if sum(len(row["length"]) for row in rows) <= _MOST_PHASES else []


def _tree(tree: trees.Tree) -> Data:
    names, files = ([frame[n] for frame in tree.frames] for n in (0, 1))
    return {"names": names, "files": files, "parent": Rising(tree.parents), "frame": tree.frame_of}


def _opening(study: Study, number: int) -> tuple[int, int] | None:
    """A typical step. If only some have their operators, it is the next of those."""
    found: list[tuple[int, int]] = []
    for part in study.steppers:
        own = part.series
        assert own
        detailed = np.flatnonzero(own.best_of(own.steps["has_operators"] == 1) | part.traced)
        rows = detailed if len(detailed) else np.arange(len(own.numbers))
        if not found:
            number = int(own.numbers[rows[abs(own.numbers[rows] - number).argmin()]])
        found += [
            (own.host_starts[i], part.window(int(i))[1])
            for i in np.flatnonzero(own.numbers == number)
        ]
    return (int(min(f[0] for f in found)), int(max(f[1] for f in found))) if found else None


def _timeline(study: Study, found: tracks.Tracks) -> Data:
    """Events are in order of track, depth and start, so that each row of the picture is a run."""
    tree, nodes = trees.of_events(found)
    order = np.lexsort((found.events["depth"], found.events["track"]))
    events = tables.take(found.events | {"node": nodes}, order)
    firsts = np.flatnonzero(
        np.diff(events["track"], prepend=-1) | np.diff(events["depth"], prepend=-1)
    )
    place = np.argsort(order)
    launches = np.where(events["launch"] == NULL, NULL, place[events["launch"]])
    kinds = np.zeros(len(tree.parents), np.int64)
    kinds[nodes] = found.events["kind"]
    inputs = np.where(events["kind"] == Kind.FUNCTION, NULL, events["inputs"])
    used, which = np.unique([inputs, events["called_from"]], return_inverse=True)
    names, (number, path) = tracks.process_names(study.run), critical_path.walk(study)
    return {
        "tracks": [
            {
                "process": str(t.process),
                "owner": names[t.process],
                "rank": t.rank,
                "name": t.name,
                "stream": t.stream,
                "device": t.device is not None,
                "thread": t.tid is not None,
            }
            for t in found.tracks
        ],
        "lanes": {
            "track": events["track"][firsts],
            "depth": events["depth"][firsts],
            "first": firsts,
        },
        "start": Rising(events["start_ns"]),
        "length": events["end_ns"] - events["start_ns"],
        "unfinished": np.flatnonzero(events["duration_ns"] == NULL),
        "node": events["node"],
        "launch": Rising(launches),
        "step": Rising(np.where(events["kind"] == Kind.STEP, events["step"], NULL)),
        "bytes": events["bytes"],
        "peer": events["peer"],
        "texts": ["" if key == NULL else found.texts[key] for key in used.tolist()],
        "inputs": which.reshape(2, -1)[0],
        "source": which.reshape(2, -1)[1],
        "tree": _tree(tree),
        "kinds": kinds,
        "phases": _phase_rows(study),
        "path": [(str(s.process), s.start_ns, s.end_ns, s.stream) for s in path[:20_000]],
        "opening": None if number is None else _opening(study, number),
        "thinned": found.shortest_ns
        and f"Thinned to the {len(order):,} longest of {found.total:,} events: those of "
        f"{units.format_seconds(found.shortest_ns / 1e9)} or less are left out here and from "
        "selections. Export to Perfetto for all of them.",
    }


def _profiles(run: Run, sampled: list[trees.Profile]) -> list[Data]:
    found = []
    for profile in sampled:
        rows = profile.rows | {"rank": _ranks(run, profile.rows["process"])}
        if profile.name == "wall":
            # Other threads mostly sleep, and would bury the ones that the job waits for.
            leading = run.columns(
                "SELECT process, pid FROM processes WHERE role IN ('main', 'process') ORDER "
                "BY process"
            )
            at = np.searchsorted(leading["process"], rows["process"]).clip(
                max=len(leading["pid"]) - 1
            )
            rows = (
                tables.take(rows, leading["pid"][at] == rows["tid"])
                if len(leading["pid"])
                else rows
            )
        width = 1
        while tables.row_count(rows) > _MOST_SAMPLES and width < run.end_ns:
            width = max(width * 8, run.end_ns // 4096)
            rows["time_ns"] = rows["time_ns"] // width * width + width // 2
            rows = trees.Profile("", "", profile.tree, rows).totals("time_ns", "rank")
        title = "Python main threads, wall time" if profile.name == "wall" else profile.title
        columns = {
            "time": Rising(rows["time_ns"]),
            "rank": rows["rank"],
            "node": rows["node"],
            "weight": rows["self_ns"],
        }
        if tables.row_count(rows):
            found.append(
                {
                    "name": profile.name,
                    "title": title,
                    "tree": _tree(profile.tree),
                    "slice": width,
                    **columns,
                }
            )
    return found


def _step_count(study: Study) -> int:
    return sum(int(own.steady.sum()) for own in study.series) or len(study.ranks)


def _baseline(study: Study, current: Study) -> dict[str, Data]:
    """Each profile's totals in the run that this one is compared with, for as many steps."""
    run, (start, end) = study.run, _window(study)
    found = _profiles(run, trees.sampled(run, lines=False))
    for data in found:
        data["time"] = data["time"].values
    if all(own.steps["has_operators"].all() for own in (*study.series, *current.series)):
        found += [
            {
                "name": p.name,
                "tree": _tree(p.tree),
                "time": p.rows["time_ns"],
                "node": p.rows["node"],
                "weight": p.rows["self_ns"],
            }
            for p in trees.traced(tracks.load(run, MOST_EVENTS))
        ]
    scale = _step_count(current) / _step_count(study)
    return {
        data["name"]: {
            "tree": data["tree"],
            "weight": np.bincount(data["node"], data["weight"] * within, len(data["tree"]["frame"]))
            * scale,
        }
        for data in found
        for within in [(data["time"] == NULL) | (data["time"] >= start) & (data["time"] < end)]
    }


def _totals(run: Run, window: tuple[int, int]) -> list[tuple[Any, ...]]:
    """Exact, however the timeline was thinned."""
    return run.rows(
        f"""SELECT rank, kind, name, count(*), sum(self_ns)::DOUBLE,
                sum(duration_ns)::DOUBLE AS total,
                   sum(bytes)::DOUBLE
            FROM events WHERE kind <> 'step' AND start_ns >= ? AND start_ns < ?
            GROUP BY ALL ORDER BY total DESC, rank, kind, name LIMIT {_MOST_TOTALS}""",
        window,
    )[1]


def _counters(run: Run) -> list[Data]:
    """A running total is shown as its rate. A slice of time keeps its highest reading."""
    [(count,)] = run.rows("SELECT count(DISTINCT (process, name, device)) FROM counters")[1]
    width = run.end_ns // max(min(_MOST_READINGS // max(count, 1), _SLICES), 2) + 1
    rows = run.query(
        """SELECT name, process, rank, device, list(time_ns ORDER BY time_ns) AS time,
                  list(value ORDER BY time_ns) AS value
           FROM (SELECT name, process, rank, device, max(time_ns) AS time_ns, max(value) AS value
                 FROM counters WHERE rank IS NOT NULL GROUP BY name, process, rank, device,
                     time_ns // ?)
           GROUP BY ALL HAVING count(*) > 1 ORDER BY name, rank, process, device""",
        [width],
    )
    names = tracks.process_names(run)
    for row in rows:
        row["owner"] = names[row.pop("process")] + f", device {row['device']}" * (
            row["device"] is not None
        )
        if not run.imported and row["name"] in ("cpu_s", "queued_s"):
            row["value"] = (
                (np.diff(row["value"]) / np.diff(row["time"]) * 1e9).clip(0).round(3).tolist()
            )
            row["time"] = row["time"][1:]
    return [row for row in rows if len(row["time"]) > 1]


def _messages(run: Run) -> Data | None:
    [(pairs,)] = run.rows("SELECT count(*) FROM messages WHERE rank IS NOT NULL")[1]
    width = run.end_ns // max(min(_MOST_SAMPLES // max(pairs, 1), _SLICES), 1) + 1
    timed = f"""SELECT rank, peer, min(start_ns) AS time, count(*) AS messages,
                    sum(bytes)::BIGINT AS bytes
                FROM _spans WHERE peer IS NOT NULL AND rank IS NOT NULL AND name ILIKE '%send%'
                GROUP BY rank, peer, start_ns // {width} ORDER BY time"""
    untimed = "SELECT *, NULL::BIGINT AS time FROM messages"
    return run.columns(untimed if run.holds("timers") else timed) if pairs else None


def gather(study: Study, baseline: Study | None) -> Data:
    run, window = study.run, _window(study)
    found = tracks.load(run, MOST_EVENTS)
    has_events = bool(tables.row_count(found.events))
    return {
        "end": run.end_ns,
        "window": window,
        "ranks": [
            {
                "rank": r.rank,
                "step": r.step_s,
                "phases": r.phases and [getattr(r.phases, f"{n}_s") for n in phases.NAMES],
            }
            for r in study.ranks
        ],
        "phase_names": phases.NAMES,
        "kind_names": [kind.name.lower() for kind in Kind],
        "steps": _steps(study),
        "timeline": _timeline(study, found) if has_events else None,
        "totals": _totals(run, window) if has_events else [],
        "profiles": _profiles(run, trees.sampled(run, lines=False)),
        "baseline": _baseline(baseline, study) if baseline else {},
        "counters": _counters(run),
        "messages": _messages(run),
    }
