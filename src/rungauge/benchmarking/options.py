"""What the user asked for, checked before anything runs."""

import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from rungauge import units
from rungauge.analysis.ratios import MOST_ROUNDS
from rungauge.benchmarking import catalogue
from rungauge.errors import RungaugeError

T = TypeVar("T")

LARGEST = 1 << 30  # Stands for `max` among batches.
MOST_BATCH = 1 << 20
MOST_PROCESSES = 64  # On one node.
PRECISIONS = ("fp32", "tf32", "bf16", "fp16", "fp64")
NATIVE = "native"

_FOR_WORKLOADS = (
    *("device", "batch", "precision", "compile", "threads", "devices", "nodes", "hosts"),
    *("scaling", "mode", "preset", "size", "seconds", "memory"),
)


class Env(Struct, frozen=True):
    name: str | None
    prefix: tuple[str, ...] = ()
    python: str = sys.executable

    def around(self, words: Sequence[str], tenant: int = 0) -> list[str]:
        return [*(word.replace("{tenant}", str(tenant)) for word in self.prefix), *words]


class Plan(Struct, kw_only=True):
    """An empty list leaves the choice to each workload."""

    workloads: list[str]
    required: set[str]  # Those named one by one, which are refused and not left out if unfit.
    commands: dict[str, list[str]]
    envs: list[Env]
    device: list[str]
    batch: list[tuple[int, int]]  # Each doubles from the first to the last.
    precision: list[str]
    compile: list[bool]
    threads: list[int]
    devices: list[int]
    nodes: list[int]
    hosts: list[str]
    scaling: list[str]
    mode: list[str]
    preset: list[str]
    size: list[int]
    tenants: list[int]
    runs: int | None
    budget_s: float | None
    seconds: float
    soak_s: float | None
    timeout_s: float | None
    memory_bytes: int | None
    price: float | None
    pattern: re.Pattern[str] | None
    cold: bool
    each_node: bool


def _repeated(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value] * (value is not None)


def _each(given: Mapping[str, Any], name: str, parse: Callable[[str], T]) -> list[T]:
    """An option may be repeated, or hold values between commas."""
    words = [word.strip() for own in _repeated(given.get(name)) for word in str(own).split(",")]
    try:
        return list(dict.fromkeys(parse(word) for word in filter(None, words)))
    except RungaugeError as error:
        raise RungaugeError(f"--{name}: {error}") from None


def _one(given: Mapping[str, Any], name: str, parse: Callable[[str], T]) -> T | None:
    try:
        return None if given.get(name) is None else parse(str(given[name]).strip())
    except RungaugeError as error:
        raise RungaugeError(f"--{name}: {error}") from None


def _count(most: int) -> Callable[[str], int]:
    def parse(word: str) -> int:
        if not (re.fullmatch("[0-9]{1,9}", word) and 1 <= int(word) <= most):
            raise RungaugeError(f"{word!r} is not a whole number from 1 to {most:,}.")
        return int(word)

    return parse


def _choice(*choices: str, **aliases: str) -> Callable[[str], str]:
    def parse(word: str) -> str:
        if (found := aliases.get(word.lower(), word.lower())) not in choices:
            raise RungaugeError(f"{word!r} is not one of {', '.join(choices)}.")
        return found

    return parse


def _positive(parse: Callable[[str], T]) -> Callable[[str], T]:
    def checked(word: str) -> T:
        if not (found := parse(word)):
            raise RungaugeError(f"{word!r} is zero. Give more, or leave the option out.")
        return found

    return checked


def _batches(word: str) -> tuple[int, int]:
    first, _, last = word.lower().partition("..")
    low, high = (LARGEST if w == "max" else _count(MOST_BATCH)(w) for w in (first, last or first))
    if low > high:
        raise RungaugeError(f"{word!r} runs backwards. Write it like 1..64 or 8..max.")
    return low, high


def _device(word: str) -> str:
    if not re.fullmatch(r"[a-z]+(:[0-9]+)?", word.lower()):
        raise RungaugeError(f"{word!r} is not a device. Write it like cpu, cuda, cuda:1 or all.")
    return word.lower()


def _host(word: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]*", word):
        raise RungaugeError(f"{word!r} is not a host's name.")
    return word


def _memory(word: str) -> int:
    if (size := units.size(word)) < 10**6:
        raise RungaugeError(f"{word!r} is under a megabyte. Give a unit, as in 8GB.")
    return size


def _price(word: str) -> float:
    if not re.fullmatch(r"[$€£]?([0-9]+\.?[0-9]*|\.[0-9]+)(/h(our|r)?)?", word):
        raise RungaugeError(f"{word!r} is not a price for an hour; write it like 3.20.")
    return float(word.lstrip("$€£").partition("/")[0])


def _pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise RungaugeError(f"{text!r} is not a regular expression: {error}.") from None
    if pattern.groups != 1:
        raise RungaugeError(f"{text!r} needs one group around the number: '([0-9.]+) samples/s'.")
    return pattern


def _words(line: str | Sequence[str], option: str, here: bool) -> list[str]:
    """`here` says that its program must be on this machine."""
    try:
        words = shlex.split(line) if isinstance(line, str) else list(map(str, line))
    except ValueError as error:
        raise RungaugeError(f"{option}: cannot split {line!r}: {error}.") from None
    if isinstance(line, str):
        lexer = shlex.shlex(line, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        if operators := {"|", "||", "&&", ";", ">", ">>", "<", "&"} & set(words) & set(lexer):
            raise RungaugeError(
                f"{option}: no shell runs {line!r}, so its {operators.pop()} would be an argument. "
                f"Write it as {shlex.join(['sh', '-c', line])}."
            )
    program = next((word for word in words if not re.match(r"\w+=", word)), None)
    if here and program and not shutil.which(program):
        raise RungaugeError(f"{option}: cannot find the program {program!r}. Check {line!r}.")
    return ["env", *words] if words and program != words[0] else words


def _envs(given: Mapping[str, Any], here: bool) -> list[Env]:
    prefixes: dict[str | None, list[str]] = {}
    for text in _repeated(given.get("env")):
        if not (found := re.fullmatch(r"\s*([\w.%+-]+)\s*=(.*)", text, re.DOTALL)):
            raise RungaugeError(f"--env: {text!r} is not NAME=PREFIX, like pinned='taskset -c 0'.")
        if found[1] in prefixes:
            raise RungaugeError(f"--env: {found[1]} is named twice. Give each its own name.")
        prefixes[found[1]] = _words(found[2], f"--env {found[1]}", here)
    if len(prefixes) == 1 and any(prefixes.values()):
        prefixes = {NATIVE + "-host" * (NATIVE in prefixes): [], **prefixes}
    pythons = {}
    for text in _repeated(given.get("python")):
        name, _, path = str(text).rpartition("=")
        if name and name not in prefixes:
            raise RungaugeError(f"--python: {name} is not the name of an --env.")
        pythons[name] = path
    default = pythons.get("", sys.executable)
    return [
        Env(name, tuple(prefix), pythons.get(name or "", default))
        for name, prefix in (prefixes or {None: []}).items()
    ]


def _commands(given: Mapping[str, Any], here: bool) -> dict[str, list[str]]:
    lines = _repeated(given.get("command"))
    if len(lines) > 26:
        raise RungaugeError(f"There are {len(lines)} commands, and the limit is 26. Split them up.")
    found = {chr(65 + n): _words(line, "--command", here) for n, line in enumerate(lines)}
    if not all(found.values()):
        raise RungaugeError("--command is empty. Write it like --command 'python train.py'.")
    return found


def _check_together(plan: Plan, given: Mapping[str, Any]) -> None:
    def refuse(condition: object, message: str) -> None:
        if condition:
            raise RungaugeError(message)

    stray = next((name for name in _FOR_WORKLOADS if _repeated(given.get(name))), None)
    refuse(plan.commands and plan.workloads, "Name workloads or give --command, and not both.")
    refuse(plan.commands and stray, f"--{stray} is for workloads. Put it in the command itself.")
    refuse(plan.pattern and not plan.commands, "--pattern reads a --command's output. Add one.")
    several = max([1, *plan.devices, *plan.nodes]) > 1
    refuse(several and max(plan.tenants) > 1, "Each tenant has one device. Leave out --devices.")
    refuse(plan.soak_s and plan.runs, "--soak is one long run. Leave out --runs.")
    refuse(plan.runs and plan.budget_s, "--runs fixes the count, so leave out --budget.")
    refuse(plan.each_node and max(plan.nodes, default=1) > 1, "--each-node excludes --nodes.")
    refuse(plan.each_node and not given.get("slurm"), "--each-node is for --slurm. Add that.")
    for name in ("partition", "sbatch"):
        refuse(given.get(name) and not given.get("slurm"), f"--{name} is for --slurm. Add that.")
    for workload in filter(catalogue.is_own, plan.workloads):
        takes = catalogue.own_parameters(workload)
        refuse(
            (plan.batch or "strong" in plan.scaling)
            and takes is not None
            and not takes & {"batch", "batch_size"},
            f"{workload} cannot be given a batch size. Add a parameter `batch_size` to it.",
        )


def checked(given: Mapping[str, Any]) -> Plan:
    words = _each(given, "workloads", str)
    here, duration = not given.get("slurm"), _positive(units.seconds)
    precision = _choice(*PRECISIONS, float32="fp32", bfloat16="bf16", float16="fp16", half="fp16")
    compiled = _choice("eager", "compiled", false="eager", true="compiled")
    plan = Plan(
        workloads=list(dict.fromkeys(name for word in words for name in catalogue.named(word))),
        required={names[0] for word in words if len(names := catalogue.named(word)) == 1},
        commands=_commands(given, here and not _repeated(given.get("env"))),
        envs=_envs(given, here),
        device=_each(given, "device", _device),
        batch=_each(given, "batch", _batches),
        precision=_each(given, "precision", precision),
        compile=[word == "compiled" for word in _each(given, "compile", compiled)],
        threads=_each(given, "threads", _count(4096)),
        devices=sorted(_each(given, "devices", _count(MOST_PROCESSES))),
        nodes=sorted(_each(given, "nodes", _count(1024))),
        hosts=_each(given, "hosts", _host),
        scaling=_each(given, "scaling", _choice("weak", "strong")),
        mode=_each(given, "mode", _choice("train", "infer", training="train", inference="infer")),
        preset=_each(given, "preset", _choice("standard", "small")),
        size=_each(given, "size", _positive(units.size)),
        tenants=sorted({1, *_each(given, "tenants", _count(MOST_PROCESSES))}),
        runs=_one(given, "runs", _count(MOST_ROUNDS)),
        budget_s=_one(given, "budget", duration),
        seconds=_one(given, "seconds", duration) or 1.0,
        soak_s=_one(given, "soak", duration),
        timeout_s=_one(given, "timeout", duration),
        memory_bytes=_one(given, "memory", _memory),
        price=_one(given, "price", _price),
        pattern=_pattern(given["pattern"]) if given.get("pattern") else None,
        cold=bool(given.get("cold")),
        each_node=bool(given.get("each_node")),
    )
    _check_together(plan, given)
    return plan
