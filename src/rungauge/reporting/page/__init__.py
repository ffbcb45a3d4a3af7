"""One offline HTML page. The verdict and the fixed tables are HTML; scripts draw the rest."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup

from rungauge.analysis import stored
from rungauge.analysis.compare import compare
from rungauge.analysis.study import Study
from rungauge.progress import Progress
from rungauge.reporting import output, wording
from rungauge.reporting.page import panels, payload, tables
from rungauge.run.reader import Run
from rungauge.version import VERSION

_SIGNATURE = '<meta name="generator" content="rungauge'
_SCRIPTS = ("core", "charts", "steps", "tables", "events", "bars", "timeline", "flame", "main")


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _is_ours(path: Path) -> bool:
    return _SIGNATURE.encode() in output.head(path, 512)


def report(runs: Sequence[Run], path: Path | None, force: bool, progress: Progress) -> Path:
    path = output.choose(path, runs[-1].path, ".html", force, _is_ours)
    with output.writing(path) as draft:
        progress("Analysing", 0)
        *earlier, study = studies = [Study(run) for run in runs]
        summary = stored.summary(study)
        comparisons = [compare(earlier[:1], [later]) for later in studies[1:]]
        progress("Gathering events", 0.3)
        data = panels.gather(study, earlier[0] if earlier else None)
        progress("Writing the page", 0.8)
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        page = environment.from_string(_asset("page.html")).render(
            version=VERSION,
            summary=summary,
            wording=wording,
            comparisons=[(found, tables.of_comparison(found)) for found in reversed(comparisons)],
            tiles=tables.tiles(summary),
            tables=tables.of_summary(summary, study.run),
            data=data,
            payload=payload.encode(data),
            style=Markup(_asset("page.css")),
            script=Markup("\n".join(_asset(f"{name}.js") for name in _SCRIPTS)),
        )
        draft.write_text(page, "utf-8", errors="replace")
    return path
