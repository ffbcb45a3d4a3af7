"""The sheet of a predicted run."""

from collections.abc import Iterator, Sequence

from rungauge import units
from rungauge.analysis.predictions import distinctions
from rungauge.analysis.summary import Summary
from rungauge.reporting import planned
from rungauge.reporting.predictions import charts, study
from rungauge.reporting.sheet import Headline, Sheet, Table, table
from rungauge.run.predictions import STUDY, Prediction

_SATURATED = 0.3  # Of the wait. A link that is busy for less than this is not what limits.
_MOST_ROWS = 2000
_MOST_PICTURES = 5  # Of one network's circuits.


def _headline(summary: Summary) -> Headline:
    shown = summary.predictions[summary.shown]
    took = units.format_seconds(shown.step_s)
    where = charts.title(shown, summary.predictions)
    title, details = f"{where}: {took}" if where else f"The last flow ends after {took}", []
    if shown.speedup and shown.efficiency:
        speedup = units.format_count(shown.speedup)
        title += f" a step, {speedup}× one rank ({shown.efficiency:.0%} efficient)"
    exposed = shown.exposed_communication_s
    if exposed is not None:
        share = exposed / shown.step_s if exposed else 0
        hidden = f"{share:.1%} of the step waits for communication."
        details.append(hidden if exposed else "No communication is exposed.")
    if shown.links:
        use = shown.links[0]
        details.append(
            f"The busiest link is {use.busiest}, which carries {units.format_size(use.bytes)} and "
            f"is {use.peak_share:.1%} used."
        )
        if use.peak_share * shown.step_s < _SATURATED * (exposed or 0):
            details.append("Latency or imbalance costs more than bandwidth does.")
    if summary.measured_step_s:
        details.append(
            f"The run itself took {units.format_seconds(summary.measured_step_s)} a step."
        )
    return Headline(title, " ".join(details))


def _predictions(predictions: Sequence[Prediction]) -> Table:
    name = distinctions(predictions)
    return table(
        "Predictions",
        "",
        "case, ranks #, step s, speed-up #, efficiency %, exposed communication s, bus B/s, "
        "limiting link",
        (
            (
                name(p),
                p.ranks or None,
                p.step_s,
                p.speedup,
                p.efficiency,
                p.exposed_communication_s,
                p.bus_bytes_per_s,
                p.limiting_link,
            )
            for p in predictions
        ),
    )


def _details(summary: Summary) -> Iterator[Table]:
    predictions = summary.predictions
    name = distinctions(predictions)
    links = [
        (
            name(p),
            p.ranks or None,
            use.kind,
            use.links,
            use.busiest,
            use.bytes,
            use.peak_share,
            use.mean_share,
        )
        for p in predictions
        for use in p.links
    ]
    columns = "case, ranks #, sort, links #, busiest, it carries B, its use .%, mean use .%"
    yield table("Links", "In a step.", columns, links[:_MOST_ROWS])
    lit = [
        (name(p), p.ranks, own.source, own.target, " ".join(map(str, own.channels)))
        for p in predictions
        for own in p.circuits
    ]
    note = f"The first {_MOST_ROWS:,}; --json has them all." * (len(lit) > _MOST_ROWS)
    yield table(
        "Circuits",
        note,
        "case, ranks #, from rack id, to rack id, wavelengths or ports",
        lit[:_MOST_ROWS],
    )


def _data(predictions: Sequence[Prediction]) -> Table:
    return table(
        "All figures",
        "",
        "cluster, network, architecture, case, ranks #, step s, compute s, exposed communication "
        "s, speed-up ×, efficiency %, bus B/s, circuit set-up s, limiting link, algorithms",
        (
            (
                *(
                    p.cluster,
                    p.network,
                    p.architecture,
                    p.label,
                    p.ranks or None,
                    p.step_s,
                    p.compute_s,
                ),
                *(p.exposed_communication_s, p.speedup, p.efficiency, p.bus_bytes_per_s, p.setup_s),
                *(p.limiting_link, ", ".join(p.algorithms)),
            )
            for p in predictions
        ),
    )


def sheet(summary: Summary) -> Sheet:
    predictions, shown = summary.predictions, summary.predictions[summary.shown]
    facts = [units.counted(len(predictions), "prediction")]
    for field in ("cluster", "network", "architecture", "label"):
        if len(values := {getattr(own, field) for own in predictions}) == 1:
            facts += filter(None, values)
    common = Sheet(
        f"Prediction for {summary.predicted}",
        facts,
        details=list(_details(summary)),
        data=_data(predictions),
        notes=summary.assumptions,
    )
    if summary.predicted == STUDY:
        return common._replace(
            title="The optical study",
            headlines=[study.headline(predictions)],
            tables=[study.ratios(predictions)],
            charts=list(study.pictures(predictions)),
        )
    calibration = table(
        "Calibration",
        "The share of the stated bandwidth that each collective reaches, and the fit's own error.",
        "collective, measurements #, inside nodes .%, between nodes .%, overhead s, mean error .%",
        (
            (
                f.collective,
                f.measurements,
                f.inside_share,
                f.between_share,
                f.overhead_s,
                f.mean_error,
            )
            for f in summary.calibration
        ),
    )
    lit = [own for own in predictions if own.circuits and own.ranks == shown.ranks]
    largest = [
        own
        for network in dict.fromkeys(own.network for own in lit)
        for own in [own for own in lit if own.network == network][:_MOST_PICTURES]
    ]
    plans = planned.parts(predictions)
    return common._replace(
        facts=[*facts, *plans.facts],
        headlines=plans.headlines or [_headline(summary)],
        tables=[*plans.tables, _predictions(predictions), calibration],
        details=[*plans.details, *common.details],
        charts=[
            *plans.charts,
            *charts.scaling(predictions),
            charts.link_use(shown, predictions),
            *(charts.circuits(own, charts.title(own, predictions)) for own in largest),
        ],
    )
