"""Spreads a plan into its cases, for the devices that are there."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from rungauge import units
from rungauge.benchmarking import catalogue
from rungauge.benchmarking.options import LARGEST, Plan
from rungauge.benchmarking.surveys import Survey
from rungauge.benchmarking.worker.methods import METHODS
from rungauge.errors import RungaugeError
from rungauge.run.benchmark import Case

MOST_CASES = 5000
_SIZES = [4 << 10, 256 << 10, 4 << 20, 32 << 20]
_OPTIONS = {"batch": "batch", "compile": "compiled", "preset": "preset", "size": "size_bytes"}
_OPTIONS |= {"precision": "precision", "scaling": "scaling"}

Axes = dict[str, Sequence[Any]]


class Unfit(RungaugeError):
    """This workload cannot run here, though others may."""


def _devices(plan: Plan, surveys: Sequence[Survey]) -> list[str]:
    """Without a choice, the first accelerator that every environment has."""
    shared = [name for name in surveys[0].devices if all(name in s.devices for s in surveys)]
    chosen = []
    for word in plan.device or shared[:1]:
        if word == "all":
            chosen += shared[:-1] or shared
        elif found := {word, f"{word}:0", word.replace("rocm", "cuda")} & set(shared):
            chosen += found
        else:
            where = " in every environment" * (len(surveys) > 1)
            raise RungaugeError(f"--device: there is no {word}{where}. Choose {', '.join(shared)}.")
    return list(dict.fromkeys(chosen))


def _workloads(plan: Plan) -> list[str]:
    under_several = len(plan.envs) > 1
    if plan.workloads:
        explains = under_several and not plan.soak_s and set(plan.workloads) - {*catalogue.CEILINGS}
        return list(dict.fromkeys([*plan.workloads, *(catalogue.CEILINGS if explains else ())]))
    if plan.soak_s or len(plan.tenants) > 1:
        return ["resnet50"]
    if under_several:
        return ["resnet50", "bert", *catalogue.CEILINGS]
    if plan.batch or plan.devices or plan.nodes or plan.threads or plan.compile:
        return ["resnet50", "bert"]
    return [*catalogue.MODELS, *catalogue.ACCURACY, *catalogue.CEILINGS, "all-reduce"]


def doubled(low: int, high: int) -> list[int]:
    return [*itertools.takewhile(lambda n: n < high, (low << n for n in itertools.count())), high]


def _batches(plan: Plan, workload: str, device: str, preset: str | None, total: int) -> list[Any]:
    if plan.batch:
        return [
            n
            for low, high in plan.batch
            for n in ([high] if high == LARGEST else doubled(low, high))
        ]
    defaults = (catalogue.MODELS | catalogue.ACCURACY).get(workload)
    if defaults is None:
        return [32 * total] if "strong" in plan.scaling else [None]
    one = defaults.small if preset == "small" else defaults[device == "cpu"]
    return [math.lcm(one, total) if "strong" in plan.scaling else one]


def _layouts(plan: Plan, device: str, survey: Survey, fewest: int) -> list[tuple[int, int]]:
    """Devices in all, and nodes."""
    kind, _, first = device.partition(":")
    there = sum(name.startswith(kind) for name in survey.devices) - int(first or 0)
    if kind != "cpu" and max(plan.devices, default=1) > there:
        raise RungaugeError(
            f"--devices: {max(plan.devices)} is more than the {there} from {device} on."
        )
    each = plan.devices or [1 if fewest == 1 or plan.nodes else 2 if kind == "cpu" else there]
    layouts = [(own * nodes, nodes) for nodes in plan.nodes or [1] for own in each]
    if not (enough := [layout for layout in layouts if layout[0] >= fewest]):
        raise Unfit("needs two devices or more. Add --devices 2, or --device cpu")
    return enough


def _precisions(plan: Plan, device: str, survey: Survey, every: bool) -> Sequence[str]:
    fast = survey.devices[device].precisions
    if "tf32" in plan.precision and "tf32" not in fast:
        raise RungaugeError(f"--precision: {device} has no tf32. Choose {', '.join(sorted(fast))}.")
    return plan.precision or (sorted(fast, key=lambda name: name != "fp32") if every else fast[-1:])


def _need(survey: Survey, *packages: str) -> None:
    for package in {*packages} - {*survey.packages}:
        name = {"sklearn": "scikit-learn"}.get(package, package)
        raise Unfit(f"needs one more package where it runs: pip install {name}")


def _axes(plan: Plan, workload: str, device: str, survey: Survey) -> Iterator[Axes]:
    single = [(1, 1)]
    if workload in catalogue.COLLECTIVES:
        sizes = plan.size or _SIZES + [256 << 20] * (device != "cpu")
        if len(plan.tenants) > 1:
            raise Unfit("has several devices, and a tenant has one. Leave out --tenants")
        layouts = _layouts(plan, device, survey, fewest=2)
        yield {"mode": ["collective"], "layout": layouts, "size_bytes": sizes}
    elif workload in catalogue.CEILINGS:
        if workload == "copy" and device == "cpu":
            raise Unfit("is between the host and an accelerator. Name one with --device")
        kinds = _precisions(plan, device, survey, every=True) if workload == "matmul" else [None]
        yield {"mode": ["ceiling"], "layout": single, "precision": kinds}
    elif workload in METHODS:
        _need(survey, "rungauge", *METHODS[workload].packages)
        presets, variants = plan.preset or ["standard"], list(METHODS[workload].variants)
        yield {"mode": ["method"], "layout": single, "preset": presets, "variant": variants}
    elif workload in catalogue.ACCURACY:
        _need(survey, "sklearn")
        if plan.soak_s or any(high == LARGEST for _, high in plan.batch):
            raise Unfit("ends when it has learnt, so it takes neither --soak nor --batch max")
        axes: Axes = {
            "mode": ["accuracy"],
            "layout": single,
            "precision": plan.precision or ["fp32"],
        }
        yield axes | {"batch": _batches(plan, workload, device, None, 1)}
    else:
        layouts = _layouts(plan, device, survey, fewest=1)
        overview = not plan.workloads
        presets = plan.preset or ["small" if overview and device == "cpu" else "standard"]
        for preset in [None] if catalogue.is_own(workload) else presets:
            yield {
                "mode": plan.mode
                or ["train"] + ["infer"] * (len(_workloads(plan)) > 6 and overview),
                "preset": [preset],
                "precision": _precisions(plan, device, survey, every=False),
                "compiled": plan.compile or [False],
                "scaling": plan.scaling or ["weak" if len(layouts) > 1 else None],
                "batch": _batches(
                    plan, workload, device, preset, math.lcm(*(n for n, _ in layouts))
                ),
                "layout": layouts,
            }


def _grids(plan: Plan, surveys: Sequence[Survey]) -> Iterator[Axes]:
    if plan.commands:
        yield {"workload": ["command"], "mode": ["command"], "variant": list(plan.commands)}
        return
    for workload in _workloads(plan):
        cpu_only = workload in METHODS and METHODS[workload].cpu_only
        for device in ["cpu"] if cpu_only else _devices(plan, surveys):
            try:
                # Every environment must be fit for it, and the first decides the defaults.
                grids, *_ = [list(_axes(plan, workload, device, survey)) for survey in surveys]
            except Unfit as error:
                if workload in plan.required:
                    raise RungaugeError(f"{workload} {error}.") from None
                continue
            fixed: Axes = {"workload": [workload], "device": [device]}
            fixed["threads"] = plan.threads if plan.threads else (None,)
            yield from (fixed | axes for axes in grids)


def _check(plan: Plan, cases: Sequence[Case]) -> None:
    if not cases:
        raise RungaugeError("None of these workloads can run here. Name one to see the reason.")
    for option, axis in _OPTIONS.items():
        if any(getattr(plan, option)) and not any(getattr(case, axis) for case in cases):
            raise RungaugeError(f"--{option} does not apply to {cases[0].workload}. Leave it out.")
    if max([1, *plan.devices, *plan.nodes]) > max(case.devices or 1 for case in cases):
        raise RungaugeError(
            f"{cases[0].workload} runs on one device. Leave out --devices and --nodes."
        )
    for case in (case for case in cases if case.scaling == "strong"):
        if case.batch == LARGEST:
            raise RungaugeError("--scaling strong needs a fixed batch. Give one instead of max.")
        if (case.batch or 0) % (case.devices or 1):
            raise RungaugeError(
                f"--scaling strong cannot divide a batch of {case.batch} among "
                f"{units.counted(case.devices or 1, 'device')}. Choose a multiple of each count."
            )


def expand(plan: Plan, surveys: Sequence[Survey]) -> list[Case]:
    """A batch of LARGEST stands for those that a search will give."""
    shared: Axes = {"tenants": plan.tenants, "env": [env.name for env in plan.envs]}
    grids = [grid | shared for grid in _grids(plan, surveys)]
    if (count := sum(math.prod(map(len, grid.values())) for grid in grids)) > MOST_CASES:
        raise RungaugeError(
            f"The sweep has {count:,} cases, and the limit is {MOST_CASES:,}. Narrow it."
        )
    cases = []
    for grid in grids:
        for values in itertools.product(*grid.values()):
            fields = dict(zip(grid, values, strict=True))
            fields["devices"], fields["nodes"] = fields.pop("layout", (1, 1))
            cases.append(Case(**fields))
    _check(plan, cases)
    return list(dict.fromkeys(cases))


def up_to(plan: Plan, case: Case, largest: int) -> list[Case]:
    """The cases that one with a batch of LARGEST stands for."""
    starts = [min(low, largest) for low, high in plan.batch if high == LARGEST]
    return [structs.replace(case, batch=n) for start in starts for n in doubled(start, largest)]
