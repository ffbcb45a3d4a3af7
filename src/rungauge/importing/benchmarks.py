"""Makes a benchmark run from MLPerf's result folders, or from captures of nvidia-smi."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from rungauge import units
from rungauge.formats import mllog, nvidia_smi
from rungauge.importing.trace import Unreadable
from rungauge.progress import Progress
from rungauge.run import documents, folder
from rungauge.run.benchmark import MLPERF, NVIDIA_SMI, Benchmark, Case, Environment, Sample

T = TypeVar("T")

_HEAD = 1 << 20
_RUNS_ASKED = dict.fromkeys(("resnet", "ssd", "maskrcnn", "dlrm"), 5) | {"unet3d": 40, "gpt3": 3}
_RUNS_ASKED |= dict.fromkeys(("bert", "rnnt", "minigo", "gnmt", "transformer"), 10)
_FACTS = {
    "accelerator_model_name": "accelerator",
    "accelerators_per_node": "accelerators a node",
    "number_of_nodes": "nodes",
    "host_processor_model_name": "CPU",
    "host_processor_vcpu_count": "virtual CPUs",
    "host_memory_capacity": "memory",
    "framework": "framework",
    "operating_system": "system",
    "status": "availability",
    "division": "division",
}


class _Scaling(msgspec.Struct):
    scaling_factor: Annotated[float, msgspec.Meta(gt=0)]


def _text(path: Path, size: int = -1) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(size)
    except OSError as error:
        raise Unreadable(path, error.strerror) from None


def _json(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(_text(path), type=shape)
    except ValueError as error:
        raise Unreadable(path, f"it is not what MLPerf keeps under that name ({error})") from None


def source_of(path: Path) -> str | None:
    head = _text(path, _HEAD) if path.is_file() else ""
    return (
        MLPERF
        if mllog.LINE.search(head)
        else NVIDIA_SMI
        if nvidia_smi.BEGINS.search(head)
        else None
    )


def find(paths: Sequence[Path]) -> dict[Path, str]:
    """Each log's or capture's source. Empty unless every path is one, or holds some."""
    found: dict[Path, str] = {}
    for path in paths:
        held = [own for own in sorted(path.rglob("*")) if own.suffix in (".txt", ".log", ".xml")]
        known = {file.resolve(): source for file in held or [path] if (source := source_of(file))}
        # A run that died before its first line still counts against its set.
        sets = {file.parent for file, source in known.items() if source == MLPERF}
        named = (file.resolve() for file in held if re.fullmatch(r"result_\d+\.txt", file.name))
        if not known:
            return {}
        found |= {file: MLPERF for file in named if file.parent in sets} | known
    logs = {path: source for path, source in found.items() if source == MLPERF}
    return dict(sorted((logs or found).items()))


def _system(results: Path) -> tuple[str | None, dict[str, str]]:
    """A submission keeps logs in SUBMITTER/results/SYSTEM/BENCHMARK, and SUBMITTER/systems."""
    for system in (results, *results.parents):
        if system.parent.name == "results":
            file = system.parent.parent / "systems" / f"{system.name}.json"
            if file.is_file():
                told = {key: str(v).strip() for key, v in _json(file, dict[str, Any]).items()}
                facts = {name: told[key] for key, name in _FACTS.items() if told.get(key)}
                return f"{told.get('submitter', '')} {system.name}".strip(), facts
    return None, {}


def _case(benchmark: str, batch: int | None, facts: dict[str, str]) -> Case:
    nodes, devices = 1, None
    with suppress(KeyError, ValueError):
        nodes = int(facts["nodes"])
        devices = nodes * int(facts["accelerators a node"]) or None
    device = facts.get("accelerator")
    return Case(
        workload=benchmark,
        mode="accuracy",
        device=device,
        batch=batch,
        devices=devices,
        nodes=nodes,
    )


def _sets(results: Path, files: Sequence[Path]) -> dict[tuple[str, str, str], list[mllog.Logged]]:
    """The runs of one folder, by benchmark, platform and, for our own logs, case."""
    sets: dict[tuple[str, str, str], list[mllog.Logged]] = defaultdict(list)
    empty = []
    for file in files:
        ours = re.fullmatch(r"result_(\d+)_\d+\.txt", file.name)
        logged = mllog.runs(_text(file).splitlines())
        for run in logged:
            sets[run.benchmark or results.name, run.platform or "", ours[1] if ours else ""].append(
                run
            )
        empty += [file] * (not logged and file.name.startswith("result_"))
    if not sets:
        raise Unreadable(files[0], "it has MLPerf log lines, but no run_start")
    for file in empty:
        message = f"{file.name} has no run_start, and counts as the slowest."
        next(iter(sets.values())).append(
            mllog.Logged(None, None, Sample(outcome="invalid", message=message))
        )
    return sets


def _systems(files: Sequence[Path], progress: Progress) -> Iterator[tuple[str, Benchmark]]:
    folders: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        folders[file.parent].append(file)
    for done, (results, held) in enumerate(folders.items()):
        progress(f"Reading {results}", done / len(folders))
        name, facts = _system(results)
        for (benchmark, platform, _), logged in _sets(results, held).items():
            samples = [msgspec.structs.replace(run.sample, round=n) for n, run in enumerate(logged)]
            cases = [_case(benchmark, samples[0].batch, facts)]
            document = Benchmark(
                cases=cases, samples=samples, environments=[Environment(facts=facts)]
            )
            if (scaling := results / "scaling.json").is_file():
                document.scaling_factors[0] = _json(scaling, _Scaling).scaling_factor
            system = name or platform or results.parent.name
            if len(samples) < (asked := _RUNS_ASKED.get(benchmark, 3)):
                document.notes.append(
                    f"{system} has {units.counted(len(samples), 'run')} of {benchmark}, and "
                    f"MLPerf's rules ask for {asked}, so its time is not a score."
                )
            yield system, document


def _captures(files: Sequence[Path]) -> Iterator[tuple[str, Benchmark]]:
    for file in files:
        try:
            accelerators, facts = nvidia_smi.read(_text(file))
        except ValueError as error:
            raise Unreadable(file, str(error)) from None
        if not accelerators:
            raise Unreadable(file, "it lists no GPU")
        yield (
            file.stem,
            Benchmark(environments=[Environment(facts=facts, accelerators=accelerators)]),
        )


def import_run(found: dict[Path, str], run: Path, force: bool, progress: Progress) -> Path:
    files, [source] = list(found), set(found.values())
    shares = list(_systems(files, progress) if source == MLPERF else _captures(files))
    manifest, seen = documents.manifest(source, files=files), defaultdict[object, int](int)
    for index, (name, document) in enumerate(shares):
        # The same system may have results in several of MLPerf's versions.
        seen[key := (name, *(case.workload for case in document.cases))] += 1
        node = name + f" ({seen[key]})" * (seen[key] > 1)
        share = folder.claim(run, manifest, f"{index:05}", force=force)
        documents.store(share, documents.recorder(node), document)
    return run
