"""Recognises what `predict` was given, and makes a predictor of it."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rungauge import units
from rungauge.analysis import comparing
from rungauge.analysis.step_program import extraction
from rungauge.analysis.step_program.program import Program
from rungauge.analysis.study import Study
from rungauge.errors import RungaugeError
from rungauge.prediction import architectures, assumptions, documents, jobs
from rungauge.prediction.architectures import Exchange
from rungauge.prediction.cluster import Cluster
from rungauge.prediction.planning.options import PlanOptions
from rungauge.prediction.request import Request
from rungauge.prediction.simulation import Setting
from rungauge.prediction.training import Job
from rungauge.prediction.workloads import chakra, description, flows
from rungauge.run import folder
from rungauge.run.predictions import Prediction, Span
from rungauge.run.reader import Run

Choices = dict[str, Any]  # One value of each option that is swept over.
Answer = tuple[Prediction, list[Span], list[str]]
Source = Program | flows.FlowList | list[chakra.Trace] | Path  # A path is a model to be planned.

_SERVERS = ("parameter-server", "sharded-server")
_ONLY_WITH = {
    "bucket_size": ("ddp",),
    "algorithm": ("ddp",),
    "servers": _SERVERS,
    "staleness": _SERVERS,
}


class Predictor(NamedTuple):
    what: str
    options: tuple[str, ...]  # That it takes, beside those about the cluster.
    predict: Callable[[Cluster, int | None, Setting, Choices], Answer]
    other_ranks: int = 0  # Of the jobs beside it.
    sets_ranks: bool = False


def read(path: Path) -> Source:
    if (path / folder.MANIFEST).exists():
        run = Run(path)
        if (sort := comparing.one_sort([run])) != "recording":
            raise RungaugeError(
                f"{path} is a {sort}, which has no steps to predict. Name a run that "
                "`rungauge profile` or `rungauge import` made."
            )
        return extraction.program(Study(run))
    if traces := chakra.files(path):
        return chakra.read(traces)
    if path.is_dir() and (path / "config.json").exists():
        return path
    if path.suffix.lower() == ".toml":
        document = documents.read_toml(path)
        if document.keys() & {"network", "nodes", "node"}:
            raise RungaugeError(f"{path} describes a cluster. Name it with --cluster.")
        return description.read(document, path) if "step" in document else path
    if path.suffix.lower() == ".json":
        text = documents.read_text(path)
        try:
            keys = msgspec.json.decode(text, type=dict[str, msgspec.Raw]).keys()
        except msgspec.DecodeError as error:
            raise RungaugeError(f"{path} is not a JSON object: {error}. Correct it.") from None
        if "traceEvents" not in keys:
            return flows.read(text, path) if keys & {"flows", "links"} else path
    raise RungaugeError(
        f"{path} {'cannot be predicted' if path.exists() else 'does not exist'}. Name a run, a "
        "step or job file (.toml), a flow list (.json) or Chakra traces (.et). Other traces "
        "become a run with `rungauge import`."
    )


def applicable(choices: Choices) -> Choices:
    """Without the options that its architecture has no use for."""
    architecture = choices.get("architecture", "ddp")
    return {n: v for n, v in choices.items() if architecture in _ONLY_WITH.get(n, (architecture,))}


def _neighbours(request: Request) -> Iterator[Job]:
    for given in request.alongside:
        found = re.fullmatch(r"(.+)@([1-9][0-9]{0,8})", given)
        if not found or not isinstance(program := read(Path(found[1])), Program):
            raise RungaugeError(
                f"--alongside {given}: name a run or a step file and its ranks, as in step.toml@16."
            )
        yield Job(program, int(found[2]))


def _of_program(program: Program, request: Request) -> Predictor:
    for name, takers in _ONLY_WITH.items():
        if getattr(request, name) and set(takers).isdisjoint(request.architecture or ("ddp",)):
            option = f"--{name.replace('_', '-')}"
            raise RungaugeError(
                f"{option} needs --architecture {takers[0]}. Add that, or leave it out."
            )
    others = list(_neighbours(request))

    def predict(cluster: Cluster, ranks: int | None, setting: Setting, choices: Choices) -> Answer:
        assert ranks
        exchange = Exchange(**{name: choices[name] for name in Exchange._fields if name in choices})
        factors = choices.get("speed", 1), choices.get("straggler", 1)
        job = Job(program, ranks, exchange, *factors, request.replay)
        notes = [
            *program.notes,
            "Each rank keeps its batch. The speed-up is over one rank that does not communicate.",
            architectures.ASSUMPTIONS[exchange.architecture],
            assumptions.INDEPENDENT,
        ]
        if program.backend == "gloo" and not setting.algorithm:
            notes.append("As in gloo, collectives use a ring and broadcasts a tree, two at a time.")
        if exchange.compression != 1:
            notes.append("Compressing gradients takes no time, and changes nothing else.")
        if exchange.staleness:
            notes.append("A stale step is counted as worth as much as a synchronous one.")
        if others:
            notes.append(f"The network is shared with {', '.join(request.alongside)}.")
        return *jobs.training(job, others, cluster, setting), notes

    options = (*Exchange._fields, "speed", "straggler", "alongside", "replay")
    return Predictor("a training step", options, predict, sum(job.ranks for job in others))


def _of_traces(traces: list[chakra.Trace]) -> Predictor:
    notes = [
        f"The step is the whole trace, of {units.counted(len(traces), 'rank')}; further ranks "
        "repeat these. Device nodes share their rank's device, and host nodes only follow their "
        "dependencies."
    ]

    def predict(cluster: Cluster, ranks: int | None, setting: Setting, choices: Choices) -> Answer:
        assert ranks
        factors = choices.get("speed", 1), choices.get("straggler", 1)
        return *jobs.traced(traces, ranks, *factors, cluster, setting), notes

    return Predictor("a Chakra trace", ("speed", "straggler"), predict)


def of_collective(request: Request) -> Predictor:
    if not (request.collective and request.size):
        raise RungaugeError(
            "--collective and --size go together, as in --collective all-reduce --size 1GiB."
        )

    def predict(cluster: Cluster, ranks: int | None, setting: Setting, choices: Choices) -> Answer:
        assert ranks
        found = jobs.collective(choices["collective"], choices["size"], ranks, cluster, setting)
        return *found, ["The size is the whole buffer, as nccl-tests counts it."]

    return Predictor("one collective", ("collective", "size"), predict)


def _of_model(path: Path, options: PlanOptions) -> Predictor:
    from rungauge.prediction.planning import planner

    def predict(cluster: Cluster, ranks: int | None, setting: Setting, choices: Choices) -> Answer:
        speed, straggler = choices.get("speed", 1.0), choices.get("straggler", 1.0)
        return planner.plan(
            path, cluster, ranks, setting, options, speed=speed, straggler=straggler
        )

    return Predictor("a job file", ("speed", "straggler"), predict, sets_ranks=True)


def predictor(
    source: Program | list[chakra.Trace] | Path, request: Request, options: PlanOptions
) -> Predictor:
    if isinstance(source, Program):
        return _of_program(source, request)
    return _of_model(source, options) if isinstance(source, Path) else _of_traces(source)
