"""What a run holds, what it lacks, and why."""

from collections.abc import Iterator

from rungauge import units
from rungauge.analysis.steps import Series
from rungauge.run.reader import Run
from rungauge.run.records import Kind, Process

RECORDED = "recorded"
UNUSED = "not used"

_NOT_LOADED = (
    "the probe is not loaded in {}, which is static or setuid, or has no LD_PRELOAD or no sight "
    "of rungauge's files"
)
# What it means that a runtime's library was loaded and the probe never met it.
_UNMET = {
    "openmp": "",
    "ompt": "no region was seen: none ran, or the job has an OMPT tool of its own",
    "cuda": "",
    "trace": "",
    "mpi": "its library was loaded, but MPI_Init was not seen",
    "opencl": "its loader was not called or takes no layers; ocl-icd 2.3 or newer does",
}
_NO_PROBE = (
    "the probe did not start. The job replaced PYTHONPATH (append to it instead), "
    "ran Python with -I, -E or -S, or cannot see rungauge's files"
)
_FALLBACKS = {
    "backward": "no optimizer stepped, so each backward pass counts as a step",
    "module": "nothing was trained, so each round of outermost module calls counts as a step",
    "batch": "no model ran, so each batch counts as a step",
}
_THINNED = {
    "operators": "operators",
    "shaped": "operator shapes",
    "spans": "phases, ranges, collectives and MPI calls",
    "samples": "stack samples",
    "counters": "CPU, memory and GPU readings",
    "native": "native samples",
    "counts": "hardware and software counts",
    "device": "kernels and launches",
    "openmp": "OpenMP regions",
    "io": "file I/O",
    "calls": "traced calls",
}


def _verdict(processes: list[Process], *subjects: str) -> str:
    """Recorded, unless some of the processes report a gap in one of the subjects."""
    reasons = [next((p.gaps[s] for s in subjects if s in p.gaps), None) for p in processes]
    lacking = [reason for reason in reasons if reason]
    if not lacking:
        return RECORDED
    if len(lacking) == len(processes):
        return f"not recorded: {lacking[0]}"
    return f"not recorded in {len(lacking)} of {len(processes)} processes: {lacking[0]}"


def _python(run: Run, processes: list[Process]) -> str:
    pythons = [p for p in processes if p.python or p.probed or "python" in p.gaps]
    if not pythons:
        return UNUSED
    unread = [p for p in pythons if not p.python and "python" in p.gaps]
    if unread:
        return _verdict([*unread, *(Process(0, 0) for p in pythons if p.python)], "python")
    if not run.query("SELECT 1 FROM stored_samples LIMIT 1"):
        return "not recorded: no sample was taken while Python code ran"
    return RECORDED


def _no_probe(run: Run) -> str | None:
    return next(filter(None, (r.status.coverage.get("probe") for r in run.recorders)), None)


def _pytorch(run: Run, processes: list[Process], all_series: list[Series]) -> dict[str, str]:
    if reason := _no_probe(run):
        return {"pytorch": f"not recorded: {reason}"}
    torches = [p for p in processes if p.torch and not p.loader]
    unprobed = [p for p in processes if p.python and not p.probed]
    if unprobed and not all_series:
        where = f" in {units.counted(len(unprobed), 'process')}" if torches else ""
        return {"pytorch": f"not recorded{where}: {_NO_PROBE}"}
    if not torches:
        return {"pytorch": UNUSED}
    steps = "none found: no optimizer, backward pass, module or DataLoader ran"
    if all_series:
        [row] = run.query("SELECT mode(ended_by) AS source FROM steps")
        note = _FALLBACKS.get(row["source"])
        steps = f"{RECORDED}: {note}" if note else RECORDED
    return {
        "pytorch": RECORDED,
        "steps": steps,
        "phases": _verdict(torches, "data", "forward", "backward", "optimizer", "communication"),
        "operators": _operators(run, torches, all_series),
        "shapes": _shapes(run, torches),
        "collectives": _verdict(torches, "operators"),
    }


def _operators(run: Run, torches: list[Process], all_series: list[Series]) -> str:
    mode = run.manifest.options.get("ops")
    if mode == "none":
        return "not recorded: --ops none"
    if (verdict := _verdict(torches, "operators")) != RECORDED or mode == "all":
        return verdict
    if not all_series:
        return f"{RECORDED} in short windows; --ops all records every one"
    whole = sum(int(s.steps["has_operators"].sum()) for s in all_series)
    total = sum(len(s.timed) for s in all_series)
    ranks = len({s.rank for s in all_series})
    return (
        RECORDED
        if whole == total
        else f"{RECORDED} on {whole // ranks:,} of {total // ranks:,} steps"
    )


def _shapes(run: Run, torches: list[Process]) -> str:
    if (verdict := _verdict(torches, "operators", "shapes")) != RECORDED:
        return verdict
    [row] = run.query("SELECT min(step) AS step FROM steps WHERE has_shapes AND has_operators")
    if row["step"] is None:
        return "not recorded: they are taken with the operators of the third step"
    return f"{RECORDED} on step {row['step']}"


def _unprobed(processes: list[Process]) -> str | None:
    if names := sorted({p.name for p in processes if p.preloaded is False}):
        return _NOT_LOADED.format(", ".join(names[:3]))
    return None


def _unreadable(processes: list[Process]) -> str | None:
    if names := sorted({p.name for p in processes if "native" in p.gaps}):
        return f"not recorded in {', '.join(names[:3])}: it is setuid or otherwise protected"
    return None


def _runtime(name: str, processes: list[Process]) -> str:
    """Judged by what the probe met, and by which libraries were loaded where it met nothing."""
    users = [p for p in processes if name in p.runtimes or name in p.libraries]
    gaps = [gap for p in users if (gap := p.runtimes.get(name) or _unprobed([p]))]
    recorded = sum(p.runtimes.get(name) == "" for p in users)
    if recorded and gaps:
        return f"not recorded in {len(gaps)} of {recorded + len(gaps)} processes: {gaps[0]}"
    if recorded:
        return RECORDED
    if gaps or (users and _UNMET[name]):
        return f"not recorded: {gaps[0] if gaps else _UNMET[name]}"
    return UNUSED


def _runtimes(run: Run, processes: list[Process], has_steps: bool) -> dict[str, str]:
    found = {name: _runtime(name, processes) for name in ("openmp", "mpi", "opencl", "cuda")}
    if found["openmp"] == UNUSED:
        found["openmp"] = _runtime("ompt", processes)
    working = [p for p in processes if run.database.ranks[p.key] is not None]
    found["io"] = RECORDED
    if gap := _unprobed(working):
        probed = any(p.preloaded for p in working)
        found["io"] = f"not recorded{' in some processes' * probed}: {gap}"
    with_torch = any(p.torch for p in processes) and run.manifest.options.get("ops") != "all"
    for name in ("openmp", "cuda") if has_steps else ("openmp",):
        if found[name] == RECORDED and with_torch:
            found[name] += " with the operators"
    kineto = [p.runtimes["kineto"] for p in processes if "kineto" in p.runtimes]
    for name in ("hip", "level-zero"):
        if any(name in p.libraries for p in processes):
            found[name] = "not recorded: only PyTorch's use of it can be"
    if kineto:
        window = f"not recorded: {kineto[0]}" if kineto[0] else f"{RECORDED} on a few steps"
        found |= dict.fromkeys(found.keys() & {"hip", "level-zero"} or {"device"}, window)
    if run.manifest.options.get("trace"):
        found["trace"] = _runtime("trace", processes)
        if found["trace"] in (RECORDED, UNUSED) and not run.holds("calls"):
            found["trace"] = "not recorded: no Python function that ran matches --trace"
    if reason := _no_probe(run):
        found = dict.fromkeys(found, f"not recorded: {reason}")
    skipped = run.manifest.options.get("skip")
    for name in skipped if isinstance(skipped, list) else ():
        found[name] = f"not recorded: --skip {name}"
    return found


def _imported(run: Run, all_series: list[Series]) -> dict[str, str]:
    kinds = {kind for (kind,) in run.rows("SELECT DISTINCT kind FROM stored_spans")[1]}
    if run.holds("timers"):
        return {"functions": RECORDED, "timeline": "not recorded: a TAU profile holds only totals"}
    held = {
        "steps": (all_series, "no range marks them; in PyTorch, call the profiler's step()"),
        "operators": (run.holds("operators"), None),
        "ranges": (Kind.ANNOTATION in kinds, None),
        "collectives": (Kind.COLLECTIVE in kinds, None),
        "mpi": (Kind.MPI in kinds, None),
        "device": (
            run.query(f"SELECT 1 FROM stored_device WHERE kind <> {Kind.RUNTIME:d} LIMIT 1"),
            "the trace has no timed kernels",
        ),
        "python" if run.manifest.source == "kineto" else "functions": (
            run.holds("calls"),
            "the trace has no Python calls (with_stack=True)"
            if run.manifest.source == "kineto"
            else None,
        ),
        "counters": (run.holds("counters") or run.holds("counts"), None),
    }
    return {
        name: RECORDED if present else f"not recorded: {gap}" if gap else UNUSED
        for name, (present, gap) in held.items()
    }


def coverage(run: Run, all_series: list[Series]) -> dict[str, str]:
    if run.imported:
        return _imported(run, all_series)
    database = run.database
    processes = list(database.processes.values())
    found = {"python": _python(run, processes), **_pytorch(run, processes, all_series)}
    found |= _runtimes(run, processes, bool(all_series))
    stated = [item for recorder in run.recorders for item in recorder.status.coverage.items()]
    # A gap on any node shows, but a node without a GPU says nothing of the others.
    for name, state in sorted(stated, key=lambda item: not item[1].startswith(RECORDED)):
        if name != "probe" and not (name == "cuda" and found[name].startswith(RECORDED)):
            found[name] = state
    if found.get("native") == RECORDED and (gap := _unreadable(processes)):
        found["native"] = gap
    if len(database.nodes) > 1:
        loose = len(database.nodes) - max(1, len(database.corrections))
        found["clocks"] = (
            f"{units.counted(loose, 'node')} aligned by wall clock only"
            if loose
            else "aligned by collectives"
        )
    return found


def warnings(run: Run, all_series: list[Series]) -> Iterator[str]:
    if run.missing_tasks:
        yield f"{run.missing_tasks} of {run.manifest.tasks} tasks have not joined this run."
    thinned: dict[str, int] = {}
    for share in run.shares:
        yield from share.recorder.status.warnings
        for table, until_ns in share.recorder.thinned_until_ns.items():
            thinned[table] = max(thinned.get(table, 0), until_ns + run.database.offset_ns(share))
    if thinned:
        listed = "; ".join(
            f"{_THINNED.get(table, table)} before {units.format_seconds(until_ns / 1e9)}"
            for table, until_ns in thinned.items()
        )
        yield f"Old detail was thinned to fit --max-size: {listed}. Every step is kept."
    if any(s.inflated for s in all_series):
        yield "Operators were recorded in the timed steps, which slows them a little."
    if not any(recorder.status.since_ns for recorder in run.recorders):
        yield "Nothing is recorded: the --delay has not passed."
