"""MLPerf's log lines: reads the runs that a log tells of, and writes such lines."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from rungauge.run.benchmark import Sample

# Version 0.6 put seconds and the key before the JSON. A launcher may put its tag before either.
LINE = re.compile(r':::MLLOG (\{\s*".*\})|:::MLL ([\d.]+) (\w+): (\{.*\})')
_DATASET_SAMPLES = {"resnet": 1_281_167}  # Version 0.6 does not log them.
_MOST_EPOCHS = 10_000  # Language models log samples as their `epoch_num`.


class Event(msgspec.Struct):
    time_ms: float = 0
    key: str = ""
    value: Any = None
    metadata: dict[str, Any] | None = None


class Logged(NamedTuple):
    benchmark: str | None
    platform: str | None
    sample: Sample


def _events(lines: Iterable[str]) -> Iterator[Event]:
    for found in filter(None, (LINE.search(line) for line in lines if ":::MLL" in line)):
        # A diverged loss is logged as a bare NaN, which is not JSON.
        text = re.sub(r"(?<=: )-?(NaN|Infinity)\b", "null", found[1] or found[4])
        try:
            event = msgspec.json.decode(text, type=Event)
            if found[2]:
                event.time_ms, event.key = 1000 * float(found[2]), found[3]
        except ValueError:
            continue  # Ranks that share a file tear each other's lines.
        yield event


def _number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 < value < math.inf else None


def _samples(values: dict[str, Any], place: dict[str, Any]) -> float | None:
    """How many it had trained on at the evaluation whose metadata is `place`."""
    if counted := _number(place.get("samples_count")):
        return counted
    epochs = _number(place.get("epoch_num"))
    if not epochs or epochs > _MOST_EPOCHS:
        return epochs
    known = _DATASET_SAMPLES.get(str(values.get("submission_benchmark")))
    size = _number(values.get("train_samples")) or known
    return epochs * size if size else None


def _run(values: dict[str, Any], start: Event, last: Event, stop: Event | None) -> Logged:
    batch = _number(values.get("global_batch_size"))
    sample = Sample(batch=round(batch) if batch else None, quality=_number(last.value))
    status = (stop.metadata or {}).get("status", "success") if stop else "cut off"
    if stop and status == "success" and stop.time_ms > start.time_ms:
        sample.time_to_quality_s = seconds = (stop.time_ms - start.time_ms) / 1000
        sample.samples_to_quality = samples = _samples(values, last.metadata or {})
        sample.rate = samples / seconds if samples else None
    else:
        cause = "over before it began" if status == "success" else status
        sample.outcome, sample.message = "invalid", f"A run was {cause}, and counts as the slowest."
    benchmark, platform = (values.get(f"submission_{key}") for key in ("benchmark", "platform"))
    return Logged(benchmark and str(benchmark), platform and str(platform), sample)


def runs(lines: Iterable[str]) -> list[Logged]:
    """Several ranks may each log the start and the stop; the first of each counts."""
    values: dict[str, Any] = {}
    found, start, evaluation = [], None, Event()
    for event in _events(lines):
        if event.key == "run_start":
            start = start or event
        elif event.key == "eval_accuracy":
            evaluation = event
        elif event.key != "run_stop":
            values[event.key] = event.value
        elif start:
            found.append(_run(values, start, evaluation, event))
            start, evaluation = None, Event()
    return [*found, _run(values, start, evaluation, None)] if start else found


def line(event: Event) -> str:
    kind = {"start": "INTERVAL_START", "stop": "INTERVAL_END"}.get(event.key.rpartition("_")[2])
    document = {
        "namespace": "",
        "time_ms": round(event.time_ms),
        "event_type": kind or "POINT_IN_TIME",
        "key": event.key,
        "value": event.value,
        "metadata": {"file": "rungauge", "lineno": 0, **(event.metadata or {})},
    }
    return ":::MLLOG " + msgspec.json.format(msgspec.json.encode(document), indent=0).decode()
