"""Devices that wait for their host."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rungauge.analysis import sources
from rungauge.analysis.breakdown import Breakdown
from rungauge.analysis.device import LAUNCH_GAP_NS, REASONS
from rungauge.analysis.findings.finding import WORTH_FIXING, Finding, placed
from rungauge.analysis.intervals import Cover
from rungauge.analysis.study import Study
from rungauge.units import format_seconds


class _Idle(NamedTuple):
    part: Breakdown
    seconds: float
    whole_s: float
    each: str  # What the seconds are per.


def _idle(study: Study, *reasons: str) -> _Idle | None:
    """On the rank that is at the median for these reasons, if it is worth fixing there."""
    if study.run.imported and not study.run.complete:
        return None  # The kernels that a cut trace lost look like idle time.
    columns, found = [REASONS.index(reason) for reason in reasons], []
    for part in study.steppers or study.breakdowns:
        if part.series and (split := part.split.reasons) is not None:
            found.append(
                _Idle(part, float(split[:, columns].sum(axis=1).mean()), study.span_s, " a step")
            )
        elif not part.series and (totals := part.device_totals) is not None:
            found.append(_Idle(part, float(totals[4:][columns].sum()) / 1e9, study.span_s, ""))
    middle = sorted(found, key=lambda idle: idle.seconds)[(len(found) - 1) // 2 :][:1]
    return next((idle for idle in middle if idle.seconds >= WORTH_FIXING * idle.whole_s), None)


def synchronization(study: Study) -> Iterator[Finding]:
    if (idle := _idle(study, "synchronization")) is None:
        return
    part, run = idle.part, study.run
    assert part.work
    waits = part.work.waits
    line = sources.hottest(
        sources.during(run, part.process, Cover(waits["start_ns"], waits["end_ns"]))
    )
    longest = run.lend({"start_ns": waits["start_ns"], "blocked": waits["blocked_ns"]})
    [row] = run.query(
        f"""SELECT arg_max(name, blocked) AS name FROM (
                SELECT coalesce(o.name, l.name) AS name, sum(blocked) AS blocked
                FROM _launches l JOIN {longest} USING (start_ns)
                LEFT JOIN _operators o ON o.id = l.parent WHERE l.process = ? GROUP BY 1)""",
        [part.process],
    )
    call = {"aten::_local_scalar_dense": ".item()", "aten::copy_": "a blocking copy"}.get(
        row["name"], row["name"]
    )
    yield Finding(
        id="synchronization",
        message=f"The host stops until the device has finished{f', mostly for {call}' * bool(call)}"
        f"{placed(line, ' ')}. The device then sits idle {format_seconds(idle.seconds)}{idle.each} "
        "while the host catches up.",
        advice="Keep values on the device and read them rarely: sum losses in a tensor, and call "
        ".item(), .cpu() or print every few hundred steps. Copy from pinned memory with "
        "non_blocking=True.",
        saving_s=idle.seconds,
        share=idle.seconds / idle.whole_s,
        source=line.place,
    )


def launch_bound(study: Study) -> Iterator[Finding]:
    if (idle := _idle(study, "launch")) is None:
        return
    work = idle.part.work
    assert work
    lengths = (work.ends - work.starts)[work.is_kernel] / 1e9
    count = len(lengths) / max(int(idle.part.traced.sum()), 1)
    line = sources.hottest(
        sources.sampled(study.run, f"process = {idle.part.process} AND tid = pid AND step > 1")
    )
    yield Finding(
        id="launch-bound",
        message=f"The device sits idle {format_seconds(idle.seconds)}{idle.each} between kernels, "
        f"since the host launches them more slowly than they run: {count:,.0f}{idle.each}, half "
        f"of them under {format_seconds(float(np.median(lengths)) if len(lengths) else 0)}."
        + " The profiler that wrote this trace slowed the host too."
        * study.run.imported,
        advice='Launch fewer and larger kernels: torch.compile(mode="reduce-overhead") or a CUDA '
        "graph, a fused optimizer (fused=True), or a larger batch.",
        saving_s=idle.seconds,
        share=idle.seconds / idle.whole_s,
        source=line.place,
    )


def host_bound(study: Study) -> Iterator[Finding]:
    if not study.grid or (idle := _idle(study, "host")) is None:
        return
    saving_s = idle.seconds - float(study.grid.stalls.max(axis=0).mean())
    if saving_s < WORTH_FIXING * idle.whole_s:
        return
    part, own = idle.part, idle.part.series
    assert own
    assert part.work
    _, starts, ends = part.work.busy.gaps(
        own.host_starts[part.split.mask], own.host_ends[part.split.mask]
    )
    long = ends - starts > LAUNCH_GAP_NS
    line = sources.hottest(sources.during(study.run, part.process, Cover(starts[long], ends[long])))
    yield Finding(
        id="host-bound",
        message=f"The device sits idle {format_seconds(saving_s)} a step while the host launches "
        f"nothing for milliseconds at a time{placed(line, ', mostly ')}.",
        advice="Move that work off the training thread, or do it right after launching the "
        "device's work, so that the two overlap.",
        saving_s=saving_s,
        share=saving_s / idle.whole_s,
        source=line.place,
    )
