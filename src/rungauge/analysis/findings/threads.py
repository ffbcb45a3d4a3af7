"""More threads than CPUs, and threads with unequal work."""

from collections.abc import Iterator

import numpy as np

from rungauge.analysis import runtimes, sources
from rungauge.analysis.findings.finding import WORTH_FIXING, Finding, placed
from rungauge.analysis.study import Study
from rungauge.units import counted, format_seconds

_RUNTIME = r"/lib(gomp|omp|iomp5)[-.]"
_CROWDED = 0.3  # Threads that queue for each CPU, on average.


def _steady_window(study: Study) -> tuple[int, int]:
    own = next((part.series for part in study.steppers), None)
    return (int(own.starts[own.steady][0]), int(own.ends[-1])) if own else (0, study.run.end_ns)


def _oversubscription(study: Study) -> Finding | None:
    run, (start, end) = study.run, _steady_window(study)
    if not run.holds("native"):
        return None
    rows = run.query(
        """WITH queues AS (
               SELECT process, (max(value) - min(value)) / (max(time_ns)
                   - min(time_ns)) * 1e9 AS queued
               FROM counters WHERE name = 'queued_s' AND time_ns BETWEEN $1 - 5e8 AND $2 + 5e8
               GROUP BY process HAVING count(*) > 1
           ), kinds AS (
               SELECT stack, bool_or(regexp_matches(library, $3)) AS parallel,
                      bool_or(depth = 0 AND regexp_matches(library, $3 || '|/libc[-.]')) AS spinning
               FROM frames GROUP BY stack
           ), work AS (
               SELECT process, count(DISTINCT tid) FILTER (parallel) AS threads,
                      sum(cpu_ns) FILTER ((parallel OR tid <> pid)
                          AND spinning IS NOT true) AS shared,
                      sum(cpu_ns) FILTER (tid = pid AND parallel IS NOT true) AS serial
               FROM _native JOIN kinds USING (stack) WHERE time_ns BETWEEN $1 AND $2
               GROUP BY process
           )
           SELECT node, sum(queued) AS queued, sum(threads) AS threads, max(threads) AS widest,
                  count(*) FILTER (threads > 0) AS teams, sum(shared) AS shared,
                      max(serial) AS serial
           FROM work JOIN _process USING (process) LEFT JOIN queues USING (process)
           WHERE rank IS NOT NULL GROUP BY node ORDER BY queued DESC LIMIT 1""",
        [start, end, _RUNTIME],
    )
    if not rows or (node := rows[0])["widest"] < 2:
        return None
    cpus = max(int(r.machine.get("cpus") or 0) for r in run.recorders if r.node == node["node"])
    if not cpus or node["threads"] <= cpus or (node["queued"] or 0) < _CROWDED * cpus:
        return None
    # With a thread for each CPU, only the serial work and each CPU's share of the rest remain.
    needed = (node["serial"] or 0) * max(node["teams"] / cpus, 1) + (node["shared"] or 0) / cpus
    waiting = [r.phases.data_s or 0 for r in study.ranks if r.phases and r.workers]
    share = 1 - needed / (end - start) - min(waiting, default=0) / study.span_s
    if share < WORTH_FIXING:
        return None
    each = max(cpus // node["teams"], 1)
    return Finding(
        id="oversubscription",
        message=f"{node['threads']} OpenMP threads in {counted(node['teams'], 'process')} share "
        f"{counted(cpus, 'CPU')}, so {node['queued']:.1f} of them queue at any moment while the "
        "others wait for those at barriers.",
        advice=f"Set OMP_NUM_THREADS={each}"
        + f", or call torch.set_num_threads({each})" * bool(study.series)
        + ".",
        saving_s=share * study.span_s,
        share=share,
    )


def _imbalance(study: Study) -> Finding | None:
    """PyTorch's own regions are not the user's to balance."""
    run = study.run
    if not run.holds("openmp") or any(process.torch for process in run.database.processes.values()):
        return None
    regions = runtimes.regions(run, 1000)
    teams = int(run.columns("SELECT count(DISTINCT rank) AS n FROM _regions")["n"][0]) or 1
    savings = np.array([region.imbalance * region.total_s / teams for region in regions])
    if (saving_s := float(savings.sum())) < WORTH_FIXING * study.span_s:
        return None
    worst = regions[int(savings.argmax())]
    inside = "stack IN (SELECT stack FROM frames WHERE starts_with(name, ?))"
    line = sources.hottest(sources.sampled(run, inside, [worst.name], native=True))
    return Finding(
        id="openmp-imbalance",
        message=f"Threads wait {format_seconds(saving_s)} for those with more to do, most of all "
        f"in the region in {worst.name}, which equal work would shorten by {worst.imbalance:.0%}."
        f"{placed(line, ' The work is ')}{'.' * bool(line.function)}",
        advice=(
            "Add schedule(dynamic) or schedule(guided) to its loop, or divide the work by its cost."
        ),
        saving_s=saving_s,
        share=saving_s / study.span_s,
        source=line.place,
    )


def threads(study: Study) -> Iterator[Finding]:
    """Threads that queue for a CPU look uneven too, so that cause goes first."""
    if finding := _oversubscription(study) or _imbalance(study):
        yield finding
