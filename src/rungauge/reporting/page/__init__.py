"""One offline HTML page. The verdict and the fixed tables are HTML; scripts draw the rest."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from rungauge.analysis import comparing, stored
from rungauge.analysis.compare import compare
from rungauge.analysis.study import Study
from rungauge.analysis.summary import Summary
from rungauge.errors import RungaugeError
from rungauge.progress import Progress, silent
from rungauge.reporting import compared, drawing, output, sheets, wording
from rungauge.reporting.page import panels, payload, tables
from rungauge.reporting.predictions import charts
from rungauge.reporting.sheet import Sheet
from rungauge.run.reader import Run
from rungauge.version import VERSION

_SIGNATURE = '<meta name="generator" content="rungauge'
_SCRIPTS = ("core", "charts", "steps", "tables", "events", "bars", "timeline", "flame", "main")


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _is_ours(path: Path) -> bool:
    return _SIGNATURE.encode() in output.head(path, 512)


def _between(runs: Sequence[Run]) -> Iterator[Sheet]:
    """Each run against the first that has a result in common with it."""
    for index, later in enumerate(runs):
        for earlier in runs[:index]:
            with suppress(RungaugeError):
                yield compared.sheet(comparing.compare([earlier], [later], silent))
                break


def _of_sheet(sheet: Sheet, runs: Sequence[Run], summaries: Sequence[Summary]) -> dict[str, Any]:
    findings = [finding for summary in summaries for finding in summary.findings]
    return {"sheet": sheet, "between": list(_between(runs)), "findings": findings}


def _of_simulation(run: Run, summary: Summary) -> dict[str, Any]:
    """Of all the panels, only the timeline."""
    unused: dict[str, Any] = {"steps": [], "profiles": [], "totals": []}
    data = panels.gather(Study(run), None) | unused
    shown = charts.title(summary.predictions[summary.shown], summary.predictions)
    return {"data": data, "payload": payload.encode(data), "simulated": shown or "the flows"}


def _of_recording(studies: Sequence[Study], summary: Summary, progress: Progress) -> dict[str, Any]:
    *earlier, study = studies
    comparisons = [compare(earlier[:1], [later]) for later in studies[1:]]
    progress("Gathering events", 0.3)
    data = panels.gather(study, earlier[0] if earlier else None)
    return {
        "comparisons": [(found, tables.of_comparison(found)) for found in reversed(comparisons)],
        "findings": summary.findings,
        "tiles": tables.tiles(summary),
        "tables": tables.of_summary(summary, study.run),
        "data": data,
        "payload": payload.encode(data),
    }


def report(runs: Sequence[Run], path: Path | None, force: bool, progress: Progress) -> Path:
    sort = comparing.one_sort(runs)
    path = output.choose(path, runs[-1].path, ".html", force, _is_ours)
    with output.writing(path) as draft:
        progress("Analysing", 0)
        if sort == "recording":
            studies = [Study(run) for run in runs]
            summary = stored.summary(studies[-1])
            content = _of_recording(studies, summary, progress)
        else:
            *_, summary = summaries = [stored.summary(run) for run in runs]
            sheet = sheets.of_runs(summaries)
            assert sheet
            content = _of_sheet(sheet, runs, summaries)
            if summary.ranks:
                content |= _of_simulation(runs[-1], summary)
        progress("Writing the page", 0.8)
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        page = environment.from_string(_asset("page.html")).render(
            version=VERSION,
            summary=summary,
            wording=wording,
            svg=drawing.svg,
            style=Markup(_asset("page.css")),
            script=Markup("\n".join(_asset(f"{name}.js") for name in _SCRIPTS)),
            **content,
        )
        draft.write_text(page, "utf-8", errors="replace")
    return path
