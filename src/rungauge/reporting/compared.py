"""Named comparisons as a table and a chart."""

from collections.abc import Sequence

from msgspec import structs

from rungauge.analysis.compare import Compared
from rungauge.analysis.ratios import Comparison
from rungauge.reporting.sheet import Bar, Bars, Sheet, Table, table


def _change(ratio: float | None) -> float | None:
    return None if ratio is None else ratio - 1


def _measure(found: Comparison) -> str:
    return "" if found.measure in ("sample", "step", "elapsed") else found.measure


def _name(found: Comparison, every: Sequence[Comparison]) -> str:
    several = sum(own.name == found.name and own.second == found.second for own in every) > 1
    measure = _measure(found) or (
        "time per sample" if several and found.measure == "sample" else ""
    )
    return found.name + f": {measure}" * bool(measure)


def renamed(found: Comparison, origin: str) -> Comparison:
    return structs.replace(found, name=f"{origin}: {found.name}") if origin else found


def as_table(title: str, every: Sequence[Comparison]) -> Table:
    named = any(found.axis for found in every)
    return table(
        title,
        "The change in time, with its 95% interval.",
        "case, of, against, change ±%, from ±%, to ±%, verdict, pairs #",
        (
            (
                *(_name(found, every), found.second * named, found.first * named),
                *(found.ratio - 1, _change(found.low), _change(found.high)),
                *(found.verdict, found.pairs),
            )
            for found in every
        ),
    )


def as_chart(title: str, every: Sequence[Comparison]) -> Bars:
    groups = [f"{found.second} against {found.first}" for found in every]
    note = f"{groups[0]}. " if len(set(groups)) == 1 else ""
    bars = [
        Bar(_name(found, every), found.ratio - 1, _change(found.low), _change(found.high), group)
        for found, group in zip(every, groups, strict=True)
    ]
    return Bars(title, note + "More time is to the right; lines are 95% intervals.", "±%", bars)


def differences(found: Compared) -> Table:
    rows = ((own.name, own.first or "–", own.second or "–") for own in found.differences)
    return table("Also different", "", "what, A, B", rows)


def sheet(found: Compared) -> Sheet:
    sides = [
        f"{letter} is {runs[0]}" + f" and {len(runs) - 1} more" * (len(runs) > 1)
        for letter, runs in (("A", found.first), ("B", found.second))
    ]
    return Sheet(
        "B against A",
        sides,
        tables=[as_table("Comparisons", found.comparisons), differences(found)],
        charts=[as_chart("Comparisons", found.comparisons)],
        notes=[*found.warnings, *filter(None, dict.fromkeys(c.note for c in found.comparisons))],
    )
