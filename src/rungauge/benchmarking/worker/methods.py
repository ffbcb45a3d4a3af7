"""rungauge's training methods as workloads, each beside what it replaces.

`METHODS` maps a workload's name to its variants, the baseline first. A builder gets the device and
whether the preset is small, and returns the `Work` of one step. The planner reads this table, so
builders import what they need themselves, `rungauge.methods` by its full name.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .work import Work


class Method(NamedTuple):
    variants: dict[str, Callable[[Any, bool], Work]]
    packages: tuple[str, ...] = ()  # What it needs beyond PyTorch and rungauge: "sklearn".
    cpu_only: bool = False


METHODS: dict[str, Method] = {}
