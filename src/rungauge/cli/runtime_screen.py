"""The summary's sections for whichever runtimes the program used."""

import os
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from rungauge import units
from rungauge.analysis.runtimes import Call, Gpu, Messages
from rungauge.analysis.summary import Summary
from rungauge.cli.layout import ROWS, count, duration, figures, label, section, short, size, table
from rungauge.cli.output import plain

_MATRIX_RANKS = 8
_NOTICEABLE = 0.01  # Of the run's time.


def _native(summary: Summary) -> Iterator[RenderableType]:
    found = summary.runtimes
    if not (functions := [f for f in found.native[:ROWS] if f.share >= 2 * _NOTICEABLE]):
        return
    ipc = ["IPC"] if "ipc" in found.counts else []
    grid = table(*figures("CPU", "share", *ipc), label("function"), label("where"))
    for function in functions:
        place = os.path.basename(function.file) + (f":{function.line}" if function.line else "")
        cells = [duration(function.self_s), f"{function.share:.0%}"]
        cells += [count(function.counts.get("ipc")) for _ in ipc]
        grid.add_row(*cells, short(function.name), Text(plain(place), "dim"))
    counts = "".join(f", {count(value)} {name}" for name, value in found.counts.items())
    yield section("Native code", f"own CPU time{counts}", grid)


def _openmp(summary: Summary) -> Iterator[RenderableType]:
    if regions := summary.runtimes.openmp[:ROWS]:
        grid = table(*figures("time", "calls", "threads", "waiting", "imbalance"), label("region"))
        for r in regions:
            waiting = r.barrier_s / (r.barrier_s + r.work_s)
            cells = duration(r.total_s), count(r.calls), str(r.threads)
            grid.add_row(*cells, f"{waiting:.0%}", f"{r.imbalance:.0%}", short(r.name))
        yield section("OpenMP", "in all that was recorded", grid)


def _calls(title: str, note: str, header: str, calls: list[Call]) -> Iterator[RenderableType]:
    if calls:
        sizes = ["size"] if any(call.bytes for call in calls) else []
        grid = table(*figures("time", "calls", *sizes), label(header))
        for call in calls:
            cells = duration(call.total_s), count(call.calls), *(size(call.bytes) for _ in sizes)
            grid.add_row(*cells, short(call.name))
        yield section(title, note, grid)


def _matrix(pairs: list[Messages]) -> Iterator[RenderableType]:
    ranks = sorted({p.rank for p in pairs if p.rank is not None} | {p.peer for p in pairs})
    if len(ranks) > _MATRIX_RANKS:
        grid = table(*figures("from", "to", "messages", "size"))
        for pair in pairs[:ROWS]:
            grid.add_row(str(pair.rank), str(pair.peer), count(pair.messages), size(pair.bytes))
        yield section("Messages", "the busiest pairs of ranks", grid)
    elif ranks:
        sent = {(pair.rank, pair.peer): size(pair.bytes) for pair in pairs}
        grid = table(*figures("from", *(f"to {rank}" for rank in ranks)))
        for rank in ranks:
            grid.add_row(str(rank), *(sent.get((rank, peer), "") for peer in ranks))
        yield section("Messages", "point to point, between world ranks", grid)


def _gpus(gpus: list[Gpu]) -> Iterator[RenderableType]:
    if not gpus:
        return
    shown = {"busy": "busy_percent", "SMs": "sm_percent", "tensor": "tensor_percent"}
    shown = {h: n for h, n in (shown | {"DRAM": "dram_percent"}).items() if n in gpus[0].readings}
    grid = table(*figures("rank", "GPU", *shown, "power", "memory", "throttled"))
    for gpu in gpus[:_MATRIX_RANKS]:
        grid.add_row(
            *(str(gpu.rank), str(gpu.device)),
            *(
                f"{count(gpu.readings.get(name) and round(gpu.readings[name]))}%"
                for name in shown.values()
            ),
            *(f"{count(gpu.readings.get('power_watts'))} W", size(gpu.peak_memory_bytes)),
            f"{count(gpu.throttled and round(100 * gpu.throttled))}%",
        )
    yield section("GPUs", "means, and the most memory", grid)


def _files(summary: Summary) -> Iterator[RenderableType]:
    files = [
        file
        for file in summary.runtimes.files[:ROWS]
        if (file.total_s or 0) > _NOTICEABLE * summary.elapsed_s
    ]
    if files:
        grid = table(*figures("time", "calls", "read", "written"), label("file"))
        for file in files:
            sizes = (
                "" if n is None else units.format_size(n)
                for n in (file.read_bytes, file.written_bytes)
            )
            grid.add_row(duration(file.total_s), count(file.calls), *sizes, plain(file.path))
        yield section("Files", "in all", grid)


def _traced(summary: Summary) -> Iterator[RenderableType]:
    if functions := summary.runtimes.traced[: 2 * ROWS]:
        grid = table(*figures("time", "calls", "each"), label("function"), label("file"))
        for f in functions:
            each = f.total_s / f.calls if f.total_s and f.calls else None
            place = Text(plain(os.path.basename(f.file)), "dim")
            grid.add_row(duration(f.total_s), count(f.calls), duration(each), short(f.name), place)
        yield section("Traced", "every call, with its callees", grid)


def sections(summary: Summary) -> Iterator[RenderableType]:
    found = summary.runtimes
    yield from _traced(summary)
    yield from _native(summary)
    yield from _openmp(summary)
    yield from _calls("MPI", "summed over ranks", "call", found.mpi[:ROWS])
    if found.mpi:
        yield from _matrix(found.messages)
    yield from _calls(
        "Device calls",
        "the host's time, summed over the run and its ranks",
        "call",
        found.launches[:3],
    )
    yield from _gpus(found.gpus)
    yield from _files(summary)
