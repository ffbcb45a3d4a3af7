"""One module for each format. Each can also tell whether a file is one that it wrote."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rungauge.analysis import comparing, stored
from rungauge.errors import RungaugeError
from rungauge.progress import Progress
from rungauge.reporting import output, sheets
from rungauge.reporting.exports import (
    chakra,
    chrome,
    csv,
    otf2_archive,
    perfetto,
    pprof,
    sheet_tables,
    speedscope,
    tau,
)
from rungauge.run.reader import Run


class Format(NamedTuple):
    suffix: str
    write: Callable[[Run, Path, Progress], None]
    is_ours: Callable[[Path], bool]


FORMATS = {
    "perfetto": Format(".pftrace", perfetto.write, perfetto.is_ours),
    "chrome": Format(".trace.json", chrome.write, chrome.is_ours),
    "speedscope": Format(".speedscope.json", speedscope.write, speedscope.is_ours),
    "pprof": Format(".pb.gz", pprof.write, pprof.is_ours),
    "tau": Format("-tau", tau.write, tau.is_ours),
    "otf2": Format("-otf2", otf2_archive.write, otf2_archive.is_ours),
    "chakra": Format("-chakra", chakra.write, chakra.is_ours),
    "csv": Format(".csv", csv.write, csv.is_ours),
}


def _of_sheet(run: Run, name: str, table: str | None) -> Format:
    sheet = sheets.of_runs([stored.summary(run)])
    assert sheet
    if name == "csv":
        return Format(
            ".csv",
            lambda _, path, __: sheet_tables.write_csv(sheet, run.path.name, path, table),
            sheet_tables.is_csv,
        )
    return Format(
        ".md",
        lambda _, path, __: sheet_tables.write_markdown(sheet, path, table),
        sheet_tables.is_markdown,
    )


def _format(run: Run, name: str, table: str | None) -> Format:
    if name not in (known := [*FORMATS, "markdown"]):
        raise RungaugeError(f"{name!r} is not a format. Choose one of {', '.join(known)}.")
    if table is not None and name not in ("csv", "markdown"):
        raise RungaugeError("--table is for --format csv and markdown. Leave it out.")
    sort = comparing.one_sort([run])
    if sort != "recording" and name in ("csv", "markdown"):
        return _of_sheet(run, name, table)
    if sort == "benchmark":
        raise RungaugeError(f"{run.path} is a benchmark, without events. Choose csv or markdown.")
    if sort == "prediction" and name == "chakra":
        raise RungaugeError(f"{run.path} is a prediction. Export the run that it was made from.")
    if name == "markdown":
        raise RungaugeError(f"{run.path} is a recording, whose tables export as csv.")
    if table:
        return FORMATS[name]._replace(write=partial(csv.write, table=table))
    return FORMATS[name]


def export(
    run: Run, name: str, path: Path | None, force: bool, table: str | None, progress: Progress
) -> Path:
    if name == "perfetto" and path and path.suffix == ".json":
        name = "chrome"  # Perfetto opens both.
    chosen = _format(run, name, table)
    if path and path.suffix == ".gz" and name != "pprof":
        raise RungaugeError(f"{name} is not written gzipped. Leave .gz out of {path}.")
    path = output.choose(path, run.path, chosen.suffix, force, chosen.is_ours)
    with output.writing(path) as draft:
        progress("Reading the run", 0)
        chosen.write(run, draft, progress)
    return path
