"""A step described by its compute time and the sizes of its gradients."""

from pathlib import Path
from typing import Any

import numpy as np

from rungauge.analysis.step_program.program import Gradients, Program, Step
from rungauge.errors import RungaugeError
from rungauge.prediction import documents
from rungauge.prediction.cluster import Table
from rungauge.prediction.documents import Duration, Size
from rungauge.run.records import Phase


class Described(Table, frozen=True):
    gradients: list[Size]  # In the order in which they are ready. A single one is a total.
    compute: Duration | None = None
    forward: Duration | None = None
    backward: Duration | None = None
    optimizer: Duration = 0.0


class _File(Table, frozen=True):
    step: Described


def read(document: dict[str, Any], path: Path) -> Program:
    step = document["step"]
    if isinstance(step, dict) and not isinstance(step.get("gradients", []), list):
        step["gradients"] = [step["gradients"]]
    described = documents.convert(document, _File, path).step
    passes = (described.forward, described.backward)
    if passes != (None, None) if described.compute else None in passes or not any(passes):
        raise RungaugeError(
            f"{path}: give step.compute, or both step.forward and step.backward, as times above "
            'zero such as "80 ms".'
        )
    if not sum(described.gradients):
        raise RungaugeError(f'{path}: step.gradients is empty. Give a size such as "400 MB".')
    return program(described)


def program(described: Described) -> Program:
    forward, backward = described.forward or 0, described.backward or 0
    notes = ["Gradients become ready during backward, in proportion to their sizes."]
    if described.compute:
        forward, backward = described.compute / 3, described.compute * 2 / 3
        notes.append("A third of the compute is forward, and the rest backward.")
    ends = np.cumsum([forward, backward, described.optimizer])
    sizes = np.array(described.gradients, np.float64)
    ready = np.interp(np.cumsum(sizes), (0, sizes.sum()), ends[:2])
    phases = np.array([Phase.FORWARD, Phase.BACKWARD, Phase.OPTIMIZER])
    step = Step(ends, phases, gradients=Gradients(ready, sizes, divisible=len(sizes) == 1))
    return Program(ranks=[0], world=1, steps=[[step]], notes=notes)
