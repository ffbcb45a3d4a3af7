"""What torchrun, Slurm and MPI launchers tell a process about its place in the job."""

from collections.abc import Mapping
from typing import NamedTuple

from rungauge.probe.wire import RANK_VARIABLES

_TASK_COUNTS = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE")
_TASK_COUNTS_ON_NODE = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "PALS_LOCAL_SIZE",
)
# Together these tell one launch from the next. A restart keeps them.
_JOB_NAMES = (
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID", "PALS_APID"),
    *("PMIX_NAMESPACE", "TORCHELASTIC_RUN_ID"),
)
_RESTARTS = ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")


class Task(NamedTuple):
    """One of several copies of a command that a launcher started."""

    job: str
    number: int
    total: int | None
    on_node: int
    restart: int


def _number(environment: Mapping[str, str], name: str) -> int | None:
    value = environment.get(name, "").strip()
    return int(value) if value.isascii() and value.isdigit() and len(value) < 10 else None


def _first(environment: Mapping[str, str], names: tuple[str, ...]) -> int | None:
    return next((n for name in names if (n := _number(environment, name)) is not None), None)


def launched_rank(environment: Mapping[str, str]) -> tuple[str, int] | None:
    """The variable that holds the rank, and the rank."""
    ranks = ((name, _number(environment, name)) for name in RANK_VARIABLES)
    return next(((name, rank) for name, rank in ranks if rank is not None), None)


def current_task(environment: Mapping[str, str], named: str | None = None) -> Task | None:
    """`named` joins commands that no launcher ties together, one to a node or to a rank."""
    found = launched_rank(environment)
    if named is not None:
        return Task(f"named {named}", found[1] if found else 0, None, 1, 0)
    if found is None:
        return None
    variable, index = found
    slurm_tasks = _number(environment, "SLURM_STEP_NUM_TASKS")
    count = _first(environment, _TASK_COUNTS) or slurm_tasks
    if variable == "SLURM_PROCID":
        count = slurm_tasks or 1  # A batch script has a SLURM_PROCID too, and is alone.
    restart = sum(_number(environment, name) or 0 for name in _RESTARTS)
    nodes = _number(environment, "SLURM_STEP_NUM_NODES") or 1
    on_node = _first(environment, _TASK_COUNTS_ON_NODE) or -(-(count or 1) // nodes)
    job = " ".join(f"{name}={environment[name]}" for name in _JOB_NAMES if name in environment)
    if count == 1 and not restart and not job:
        return None
    return Task(f"{job} tasks={count}", index, count, on_node, restart)
