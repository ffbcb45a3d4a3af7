"""The page's fixed tables and headline figures."""

import os

from rungauge import units
from rungauge.analysis.compare import Compared
from rungauge.analysis.coverage import UNUSED
from rungauge.analysis.device import short_name
from rungauge.analysis.summary import Summary
from rungauge.reporting import compared, wording
from rungauge.reporting.sheet import Table, table
from rungauge.run.reader import Run

_LISTED = 200


def tiles(summary: Summary) -> list[tuple[str, str, str]]:
    """Each one's title, figure and remark."""
    found = []
    slowest = max(summary.ranks, key=lambda rank: rank.step_s or 0, default=None)
    if slowest and slowest.step_s and (spread := slowest.spread):
        low, high = map(units.format_seconds, (spread.p5_s, spread.p95_s))
        within = f"90% within {low} to {high}" if spread.stdev_s is not None else "from one step"
        found.append(
            (
                "Step of the slowest rank" if len(summary.ranks) > 1 else "Step",
                units.format_seconds(slowest.step_s),
                within,
            )
        )
        warm_up = (
            f"{slowest.warm_up_steps} set apart as warm-up "
            f"({units.format_seconds(slowest.warm_up_s or 0)})"
        )
        found.append(
            (
                "Steps",
                f"{slowest.steps:,}",
                warm_up if slowest.warm_up_steps else "none set apart as warm-up",
            )
        )
    else:
        found.append(("Run", units.format_seconds(summary.elapsed_s), "it has no steps"))
    if used := [rank.device for rank in summary.ranks if rank.device]:
        computing = sum(own.compute_s for own in used) / sum(own.covered_s for own in used)
        idle = sum(own.idle_s for own in used) / sum(own.covered_s for own in used)
        found.append(("Device computes", f"{computing:.0%}", f"idle {idle:.0%} of the time"))
    if summary.findings and (first := summary.findings[0]).share and first.share < 1:
        found.append(
            ("With the first fix", f"{1 / (1 - first.share):.2f}×", "as fast, by estimate")
        )
    return found


def _steps(summary: Summary) -> list[Table]:
    path, slow = summary.critical_path, summary.slow_steps
    subject = "the run" if not path or path.step is None else f"step {path.step}, a typical one,"
    used = [(rank.rank, rank.device) for rank in summary.ranks if rank.device]
    return [
        table(
            "Devices",
            "Shares of the time that each rank's device was traced.",
            "rank id, traced s, compute %, communication %, overlap %, memory %, idle %, idle for",
            (
                (
                    rank,
                    d.covered_s,
                    *(
                        s / d.covered_s
                        for s in (d.compute_s, d.communication_s, d.overlap_s, d.memory_s, d.idle_s)
                    ),
                    wording.idleness(d),
                )
                for rank, d in used
            ),
        ),
        table(
            "Critical path",
            f"What the end of {subject} waited for.",
            "time s, share %, rank id, doing",
            (
                (p.seconds, p.seconds / path.length_s, p.rank, p.what)
                for p in path.parts[:12]
                if p.seconds > path.length_s / 200
            )
            if path
            else (),
        ),
        table(
            "Slow steps",
            f"{units.counted(slow.count, 'step')} stood out, for "
            f"{units.format_seconds(slow.excess_s)} more in all.",
            "step id, time s, over median ±, what differed",
            (
                (s.step, s.duration_s, s.excess_s, wording.slow_step(s, len(summary.ranks)))
                for s in slow.slowest
            ),
        ),
        table(
            "Collectives",
            f"Means {'a step' if summary.step_s else 'a rank'}, hidden time included. "
            "Waiting is for the last rank to arrive.",
            "time s, transfer s, waiting s, calls #, size B, rate B/s, bus rate B/s, ranks "
            "#, group, collective",
            (
                (
                    c.total_s,
                    c.transfer_s,
                    c.waiting_s,
                    c.calls,
                    c.bytes,
                    c.bytes_per_s,
                    c.bus_bytes_per_s,
                    c.ranks,
                    c.group,
                    c.name,
                )
                for c in summary.collectives[:_LISTED]
            ),
        ),
    ]


def _runtimes(summary: Summary, run: Run) -> list[Table]:
    found = summary.runtimes
    counts = f"""FROM (
                     SELECT sum(value)::DOUBLE AS total, counter, name FROM counts
                     WHERE rank IS NOT NULL AND name <> '(rest of the stack)' GROUP BY ALL
                 ) WHERE total > 0
                 QUALIFY row_number() OVER (PARTITION BY counter ORDER BY total DESC, name) <= 8
                 ORDER BY counter, total DESC, name LIMIT {_LISTED}"""
    readings = f"SELECT value, rank, name FROM counters ORDER BY name, rank LIMIT {_LISTED}"
    return [
        table(
            "OpenMP regions",
            "Imbalance is the share of a region's time that equal work would save.",
            "time s, calls #, threads #, work s, at barriers s, imbalance %, region",
            (
                (r.total_s, r.calls, r.threads, r.work_s, r.barrier_s, r.imbalance, r.name)
                for r in found.openmp
            ),
        ),
        table(
            "Files",
            "In the whole run.",
            "time s, calls #, read B, written B, file",
            (
                (f.total_s, f.calls, f.read_bytes, f.written_bytes, f.path)
                for f in found.files
                if (f.total_s or 0) > summary.elapsed_s / 1000
            ),
        ),
        table(
            "Traced functions",
            "Every call, with its callees.",
            "time s, calls #, function, file",
            ((f.total_s, f.calls, f.name, os.path.basename(f.file)) for f in found.traced),
        ),
        table(
            "Counts",
            "The functions with most of each, in the whole run.",
            "count #, counter, function",
            ((value, counter, short_name(name)) for value, counter, name in run.rows(counts)[1]),
        ),
        table(
            "User events",
            "",
            "value #, rank id, event",
            run.rows(readings)[1] if run.holds("timers") else (),
        ),
    ]


def of_summary(summary: Summary, run: Run) -> dict[str, list[Table]]:
    machine = run.recorders[0].machine if run.recorders else {}
    held = [(name, state) for name, state in summary.coverage.items() if state != UNUSED]
    described = [
        (
            name.removesuffix("_bytes"),
            units.format_size(float(value)) if name.endswith("_bytes") else str(value),
        )
        for name, value in machine.items()
        if value
    ]
    groups = {
        "steps": _steps(summary),
        "runtimes": _runtimes(summary, run),
        "coverage": [
            table("Coverage", "", "subject, state", held),
            table("Machine", "", "part, value", described),
        ],
    }
    return {name: [own for own in group if own.rows] for name, group in groups.items()}


def of_comparison(found: Compared) -> list[Table]:
    each = "A step and rank." if found.comparisons[0].measure == "step" else "A rank."
    tables = [
        table(
            title,
            each,
            "A s, B s, change ±, name",
            ((c.first_s, c.second_s, c.change_s, c.name) for c in changes[:8]),
        )
        for title, changes in wording.changes(found).items()
    ]
    return [own for own in (*tables, compared.differences(found)) if own.rows]
