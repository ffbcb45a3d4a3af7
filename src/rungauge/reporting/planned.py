"""What a sheet adds for planned jobs: speed, memory, budget, accuracy and ranked layouts."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from rungauge.reporting.sheet import Bar, Bars, Chart, Headline, Sheet, Table, table
from rungauge.run.planned import LIMITS, Accuracy, Plan
from rungauge.run.predictions import Prediction
from rungauge.units import format_count, format_seconds, format_size

_SHOWN_LAYOUTS = 10


def parts(predictions: Sequence[Prediction]) -> Sheet:
    """A sheet with no title, to be merged into the run's."""
    plans = [(own, own.plan) for own in predictions if own.plan]
    if not plans:
        return Sheet("", [])
    names = _names([own for own, _ in plans])
    named = [(name, plan) for name, (_, plan) in zip(names, plans, strict=True)]
    tables = [_layouts(named), _speeds(named), _steps(named), _memories(named)]
    details: list[Table] = []
    charts: list[Chart] = []
    for name, plan in named:
        suffix = f": {name}" if name else ""
        causes = [Bar(LIMITS[key], s) for key, s in _causes(plan).items()]
        charts.append(Bars(f"Where a step goes{suffix}", "On the busiest stage.", "s", causes))
        if plan.search:
            tables.append(_ranking(f"Fastest layouts{suffix}", plan, _SHOWN_LAYOUTS))
            if len(plan.search.layouts) > _SHOWN_LAYOUTS:
                details.append(_ranking(f"All layouts{suffix}", plan, len(plan.search.layouts)))
    first = plans[0][1]
    batches = " or ".join(dict.fromkeys(f"{plan.global_batch:,}" for _, plan in plans))
    facts = [f"{_large(first.parameters)} parameters", f"global batch {batches}"]
    if first.active_parameters < first.parameters:
        facts[0] += f", {_large(first.active_parameters)} of them for each token"
    headlines = [_headline(*plans[0])] if len(plans) == 1 else []
    headlines += _accuracies([plan.accuracy for _, plan in plans])
    return Sheet("", facts, headlines, tables, charts, details)


def _large(count: float) -> str:
    scale, letter = next(
        pair for pair in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1, "")) if count >= pair[0]
    )
    return format_count(count / scale) + letter


def _names(predictions: Sequence[Prediction]) -> list[str]:
    """Only what tells the predictions apart."""
    words = [(f"{own.ranks:,} ranks", own.cluster, own.network, own.label) for own in predictions]
    telling = [len(set(column)) > 1 for column in zip(*words, strict=True)]
    return [
        ", ".join(word for word, tells in zip(own, telling, strict=True) if tells and word)
        for own in words
    ]


def _headline(prediction: Prediction, plan: Plan) -> Headline:
    speed = f"{format_count(plan.samples_per_s)} samples"
    if plan.tokens_per_s:
        speed = f"{format_count(plan.tokens_per_s)} tokens"
    detail = f"Limited by {plan.limit}. A device holds {format_size(plan.memory.total_bytes)}."
    if plan.tokens and plan.days:
        cost = "" if plan.cost is None else f" and cost {format_count(plan.cost)}"
        detail += f" {_large(plan.tokens)} tokens take {format_count(plan.days)} days{cost}."
    return Headline(f"{format_seconds(prediction.step_s)} a step, {speed} a second", detail)


def _accuracies(all_known: list[Accuracy]) -> Iterator[Headline]:
    """One for each table of measurements that is drawn on."""
    for known in {own.kind: own for own in all_known}.values():
        alike = [own for own in all_known if own.kind == known.kind]
        measured = (
            f"On {known.rows:,} published runs of {known.kind}, the mean error was "
            f"{known.mean_error:.1%} and the worst {known.worst_error:.0%}."
        )
        if outside := ", ".join(dict.fromkeys(word for own in alike for word in own.outside)):
            detail = f"{measured} Expect more here. They do not cover: {outside}."
            yield Headline("Outside what was checked", detail)
        else:
            yield Headline("Within what was checked", measured)


def _layouts(named: list[tuple[str, Plan]]) -> Table:
    return table("Layout", "", "case, layout", ((name, str(plan.layout)) for name, plan in named))


def _speeds(named: list[tuple[str, Plan]]) -> Table:
    return table(
        "Training",
        "MFU is the model's arithmetic over the devices' peak. HFU counts recomputation too.",
        "case, tokens/s #, samples/s #, MFU .%, HFU .%, days #, device-hours #, cost #, limited by",
        (
            (
                name,
                plan.tokens_per_s,
                None if plan.tokens_per_s else plan.samples_per_s,
                plan.utilisation,
                plan.hardware_utilisation,
                plan.days,
                plan.accelerator_hours,
                plan.cost,
                plan.limit,
            )
            for name, plan in named
        ),
    )


def _causes(plan: Plan) -> dict[str, float]:
    """Those that take a thousandth of the step or more."""
    spent = structs.asdict(plan.breakdown)
    return {key: seconds for key, seconds in spent.items() if seconds >= sum(spent.values()) / 1000}


def _steps(named: list[tuple[str, Plan]]) -> Table:
    causes = [key for key in LIMITS if any(key in _causes(plan) for _, plan in named)]
    return table(
        "Where a step goes",
        "On the busiest stage. Communication counts where it is exposed.",
        ", ".join(["case", *(key.replace("_", " ") for key in causes)]),
        ((name, *(getattr(plan.breakdown, key) for key in causes)) for name, plan in named),
    )


def _memories(named: list[tuple[str, Plan]]) -> Table:
    return table(
        "Memory of the fullest device",
        "",
        "case, weights B, gradients B, optimizer B, activations B, runtime B, total B, capacity B",
        ((name, *structs.astuple(plan.memory), plan.capacity_bytes) for name, plan in named),
    )


def _ranking(title: str, plan: Plan, most: int) -> Table:
    search = plan.search
    assert search
    rows: list[tuple[Any, ...]] = []
    for place, own in enumerate(search.layouts[:most], 1):
        layout = own.layout
        degrees = f"{layout.data}×{layout.tensor}×{layout.pipeline}"
        extras = [f"interleave {layout.interleave}"] * (layout.interleave > 1)
        extras += [f"expert {layout.expert}"] * (layout.expert > 1)
        extras += ["sequence"] * layout.sequence
        extras += [f"shard {layout.sharding}"] * (layout.sharding != "none")
        extras += [f"recompute {layout.recompute}"] * (layout.recompute != "none")
        figures = (own.step_s, own.memory_bytes, own.utilisation)
        limit = f"{own.limit} {own.limit_s / own.step_s:.0%}"
        rows.append((place, degrees, layout.micro_batch, ", ".join(extras), *figures, limit))
    return table(
        title,
        f"{search.fitting:,} of {search.possible:,} layouts fit. "
        "D×T×P is data × tensor × pipeline.",
        "no. id, D×T×P, micro id, with, step s, memory B, MFU .%, limited by",
        rows,
    )
