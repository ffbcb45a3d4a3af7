"""The sentences that the terminal and the page share."""

import os
import shlex
from collections import Counter

from msgspec import structs

from rungauge import units
from rungauge.analysis.compare import Change, Compared
from rungauge.analysis.critical_path import CriticalPath
from rungauge.analysis.device import Device
from rungauge.analysis.findings.finding import TITLES, Finding
from rungauge.analysis.ratios import SAME_WITHIN, Comparison
from rungauge.analysis.slow_steps import SlowStep
from rungauge.analysis.summary import Summary
from rungauge.run.records import PROFILE

_SOURCES = {"kineto": "PyTorch trace", "chrome": "Chrome trace", "nsys": "Nsight Systems trace"}
_SOURCES |= {"tau": "TAU profile", "otf2": "OTF2 archive"}
IDLE_REASONS = {"launch": "launches", "host": "host work", "queue": "queued work"}


def title(summary: Summary) -> str:
    if summary.source == PROFILE:
        return shlex.join(summary.command)
    more = f" and {len(summary.files) - 1} more" * (len(summary.files) > 1)
    subject = shlex.join(summary.command) or "".join(summary.files[:1]) + more
    return _SOURCES.get(summary.source, summary.source) + f": {subject}" * bool(subject)


def state(summary: Summary) -> str:
    code = "" if summary.exit_code is None else f", exit code {summary.exit_code}"
    return "still running" if summary.running else f"{'in' * (not summary.complete)}complete{code}"


def facts(summary: Summary) -> list[str]:
    found, ranks = [units.format_seconds(summary.elapsed_s)], summary.ranks
    if len(ranks) > 1:
        found.append(units.counted(len(ranks), "rank"))
    if (nodes := len({rank.node for rank in ranks})) > 1:
        found.append(units.counted(nodes, "node"))
    if workers := sum(rank.workers for rank in ranks):
        found.append(units.counted(workers, "loader worker"))
    if used := [rank for rank in ranks if rank.cpu_s is not None and rank.peak_rss_bytes]:
        found.append(f"CPU {units.format_seconds(sum(rank.cpu_s or 0 for rank in used))}")
        found.append(
            f"largest process {units.format_size(max(r.peak_rss_bytes or 0 for r in used))}"
        )
    return found


def saving(finding: Finding, summary: Summary) -> str:
    if finding.saving_s is None:
        return ""
    each = " a step" if summary.step_s else ""
    return (
        f"fixing it saves about {units.format_seconds(finding.saving_s)}{each} "
        f"({finding.share:.0%})"
    )


def no_findings(summary: Summary) -> str:
    whole = "step" if summary.step_s else "run"
    text = f"No known fault takes a tenth of the {whole}, as far as it was captured."
    for rank in summary.ranks[:1]:
        if (device := rank.device) and device.idle_s > device.covered_s / 2:
            text += f" Yet the device idles {device.idle_s / device.covered_s:.0%} of the time."
        elif rank.phases and rank.step_s and (other := rank.phases.other_s / rank.step_s) > 0.4:
            text += f" Yet {other:.0%} of the step is in none of its usual phases."
    return text


def _largest(seconds: dict[str, float], count: int) -> str:
    total, ranked = sum(seconds.values()), Counter(seconds).most_common(count)
    return ", ".join(f"{name} {s / total:.0%}" for name, s in ranked if s > 0.05 * total)


def idleness(device: Device) -> str:
    reasons = {name[:-2]: seconds for name, seconds in structs.asdict(device.idle).items()}
    return _largest({IDLE_REASONS.get(name, name): s for name, s in reasons.items()}, 2)


def critical_path(path: CriticalPath) -> str:
    by_sort: dict[str, float] = {}
    by_rank: dict[str, float] = {}
    for part in path.parts:
        for totals, key in ((by_sort, part.what), (by_rank, f"rank {part.rank}")):
            totals[key] = totals.get(key, 0) + part.seconds
    return _largest(by_sort, 4) + f"; on {_largest(by_rank, 2)}" * (len(by_rank) > 1)


def slow_step(step: SlowStep, ranks: int) -> str:
    cause = step.cause and TITLES.get(step.cause, step.cause.replace("-", " ")).lower()
    parts = [f"rank {step.rank}" * (ranks > 1), cause or (step.phase and f"{step.phase} phase")]
    parts += [
        step.doing and f"in {step.doing}",
        step.source and f"at {os.path.basename(step.source)}",
    ]
    return ", ".join(filter(None, parts))


def verdict(found: Comparison) -> str:
    first, second, change = found.first, found.second, found.ratio - 1
    return {
        "faster": f"{second} is faster: it takes {-change:.1%} less time",
        "slower": f"{second} is slower: it takes {change:.1%} more time",
        "same": f"{second} is the same as {first}, within {SAME_WITHIN:.0%}",
        "inconclusive": f"Inconclusive: a change of {change:+.1%} is within noise",
    }[found.verdict]


def ratio(found: Comparison) -> str:
    subject = {"elapsed": "run", "sample": "time for a sample"}.get(found.measure, found.measure)
    before, after = (units.format_seconds(side or 0) for side in (found.first_s, found.second_s))
    within = "one pair has no interval"
    if found.low is not None:
        within = f"95% interval {found.low:.3f} to {found.high:.3f}"
    return f"The {subject} goes from {before} to {after}, a ratio of {found.ratio:.3f} ({within})."


def comparison(found: Compared) -> tuple[str, str]:
    """A headline, and the figures behind it."""
    [overall] = found.comparisons
    headline, detail = verdict(overall), ratio(overall)
    moved = [c for c in found.phases or found.device if c.change_s * (overall.ratio - 1) > 0]
    if moved and overall.verdict in ("faster", "slower"):
        detail += (
            f" The largest part of that is {moved[0].name}: "
            f"{units.format_change(moved[0].change_s)}."
        )
    return headline, detail


def changes(found: Compared) -> dict[str, list[Change]]:
    names = ("phases", "device", "operators", "kernels", "collectives", "functions")
    return {name.capitalize(): getattr(found, name) for name in names if getattr(found, name)}
