"""The documents of a run: what its JSON files and journal entries hold."""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct, field

FORMAT = 1
PROFILE = "profile"


class Kind(IntEnum):
    STEP = 0
    OP = 1
    ANNOTATION = 2
    COLLECTIVE = 3
    KERNEL = 4
    MEMCPY = 5
    MEMSET = 6
    RUNTIME = 7
    OPENMP = 8
    MPI = 9
    IO = 10
    FUNCTION = 11


ON_DEVICE = (Kind.KERNEL, Kind.MEMCPY, Kind.MEMSET)


class Phase(IntEnum):
    DATA = 1
    FORWARD = 2
    BACKWARD = 3
    COMMUNICATION = 4
    OPTIMIZER = 5
    INFERENCE = 6  # A forward pass without gradients.


class StepSource(IntEnum):
    """What ended a step. A process's steps are those of its highest source."""

    BATCH = 1
    MODULE = 2
    BACKWARD = 3
    OPTIMIZER = 4
    RANGE = 5  # One that an imported trace marks as a step.


class Manifest(Struct, kw_only=True):
    """`run.json`, the same whichever task of the job writes it."""

    tool: str = "rungauge"
    format: int = FORMAT
    version: str
    job: str
    tasks: int | None = 1
    created: str
    user: str = ""
    source: str = PROFILE  # Or the format that was imported.
    files: list[str] = []  # The names of those that were imported.
    command: list[str]
    options: dict[str, float | int | str | list[str] | None] = {}


class Process(Struct, omit_defaults=True):
    key: int
    pid: int
    parent: int | None = None
    name: str = ""
    launched_as: tuple[str, int] | None = None
    joined_as: int | None = None  # Its rank in torch.distributed.
    loader: bool = False
    python: str | None = None
    probed: bool = False
    torch: str | None = None
    gaps: dict[str, str] = {}  # What was not recorded, and why.
    runtimes: dict[str, str] = {}  # Those that the probe met: empty, or why it could not record.
    libraries: list[str] = []  # The runtimes whose libraries it loaded.
    preloaded: bool | None = None  # Whether the probe's library was among them.
    ended: bool = False
    threads: dict[int, str] = {}  # Their names, where an imported trace gives them.


class Status(Struct, kw_only=True, omit_defaults=True):
    """A recorder's state at `time_ns`."""

    entry: int = 0
    time_ns: int
    since_ns: int | None = None  # When recording began and ended; unset until it does.
    until_ns: int | None = None
    finished: bool = False
    interrupted: bool = False
    exit_code: int | None = None
    sampling_ticks: int = 0
    coverage: dict[str, str] = {}
    warnings: list[str] = []


class Part(Struct):
    table: str
    file: Annotated[str, Meta(pattern=r"^[a-z]+-[0-9]+\.parquet\Z")]
    bytes: int
    crc32: int
    last_ns: int = 0


Members = list[tuple[int, int, int]]  # Ranges of ranks: start, stop, stride.


class Recorder(Struct, kw_only=True):
    """`recorder.json`: one writer's share of the run, up to its journal."""

    node: str
    node_key: str = ""
    machine: dict[str, str | int | None] = {}
    environment: dict[str, str] = {}
    task: int | None = 0  # Unset for an agent, which records for a task on another node.
    restart: int = 0
    owner: tuple[str, int, int, int] | None = None  # Boot id, pid namespace, pid, start time.
    spool: str | None = None
    max_bytes: int = 10**9
    started_ns: int
    wall_offset_ns: int  # Unix time less the clock of this recorder's tables.
    status: Status
    journal: int = 0
    parts: list[Part] = []
    thinned_until_ns: dict[str, int] = {}
    processes: dict[int, Process] = {}
    groups: dict[int, Members] = {}


class Entry(Struct, kw_only=True, omit_defaults=True):
    """What a recorder learnt in about a second. Columns are little-endian 64-bit integers."""

    status: Status
    tables: dict[str, dict[str, bytes]] = {}
    unfinished: dict[str, bytes] = {}  # Events in progress; replaces those of earlier entries.
    names: dict[int, str] = {}
    processes: list[Process] = field(default_factory=list)
    groups: dict[int, Members] = {}
