"""One module for each format. Each can also tell whether a file is one that it wrote."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rungauge.errors import RungaugeError
from rungauge.progress import Progress
from rungauge.reporting import output
from rungauge.reporting.exports import chrome, csv, otf2_archive, perfetto, pprof, speedscope, tau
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
    "csv": Format(".csv", csv.write, csv.is_ours),
}


def export(
    run: Run, name: str, path: Path | None, force: bool, table: str | None, progress: Progress
) -> Path:
    if name == "perfetto" and path and path.suffix == ".json":
        name = "chrome"  # Perfetto opens both.
    if name not in FORMATS:
        raise RungaugeError(f"{name!r} is not a format. Choose one of {', '.join(FORMATS)}.")
    chosen = FORMATS[name]
    if path and path.suffix == ".gz" and name != "pprof":
        raise RungaugeError(f"{name} is not written gzipped. Leave .gz out of {path}.")
    if table is not None and name != "csv":
        raise RungaugeError("--table is for --format csv. Leave it out.")
    path = output.choose(path, run.path, chosen.suffix, force, chosen.is_ours)
    with output.writing(path) as draft:
        progress("Reading the run", 0)
        csv.write(run, draft, progress, table) if table else chosen.write(run, draft, progress)
    return path
