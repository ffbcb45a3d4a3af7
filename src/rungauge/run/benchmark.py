"""What a benchmark run stores: its cases, and what each of its processes measured."""

from typing import Literal

from msgspec import Struct

BENCH = "bench"
MLPERF = "mlperf"
NVIDIA_SMI = "nvidia-smi"
SOURCES = (BENCH, MLPERF, NVIDIA_SMI)

Mode = Literal["train", "infer", "ceiling", "collective", "accuracy", "method", "command"]
Outcome = Literal["ok", "out-of-memory", "crashed", "hung", "invalid"]


class Case(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One point of a sweep."""

    workload: str
    mode: Mode
    variant: str | None = None  # A method or its baseline; the letter of a command.
    preset: str | None = None
    device: str | None = None
    batch: int | None = None  # Of each device; of them all under strong scaling.
    precision: str | None = None
    compiled: bool = False
    threads: int | None = None
    devices: int | None = 1  # In all, over `nodes`. An imported log may not say.
    nodes: int = 1
    scaling: str | None = None
    size_bytes: int | None = None  # Of a collective's whole buffer, as nccl-tests counts it.
    env: str | None = None
    tenants: int = 1


class Window(Struct, omit_defaults=True):
    """A stretch of a soak."""

    time_s: float
    step_s: float
    clock_mhz: float | None = None
    temperature_c: float | None = None
    throttled: list[str] = []


class Sample(Struct, kw_only=True, omit_defaults=True):
    """What one process measured. The amounts of work are those of one step, on all its devices."""

    case: int = 0
    round: int = 0
    tenant: int = 0
    outcome: Outcome = "ok"
    message: str | None = None
    steps: int = 1
    elapsed_s: float | None = None  # Of those steps, after warm-up.
    step_quantiles_s: list[float] = []  # Evenly spaced.
    samples: float | None = None
    flops: float | None = None
    bytes: float | None = None
    rate: float | None = None  # Samples a second, where a command printed it.
    batch: int | None = None
    threads: int | None = None
    backend: str | None = None
    first_step_s: float | None = None
    warm_up_steps: int | None = None
    peak_memory_bytes: int | None = None
    ceiling_flops_per_s: float | None = None
    energy_j: float | None = None
    steal: float | None = None  # The share of CPU time that the hypervisor withheld.
    time_to_quality_s: float | None = None
    samples_to_quality: float | None = None
    quality: float | None = None
    windows: list[Window] = []


class Slice(Struct):
    """A MIG instance."""

    multiprocessors: int | None
    memory_bytes: int | None


class Accelerator(Struct, kw_only=True):
    name: str
    memory_bytes: int | None = None
    virtualization: Literal["none", "pass-through", "vgpu", "vgpu-host"] | None = None
    licensed: bool | None = None
    mig: bool | None = None
    slices: list[Slice] = []


class Environment(Struct, kw_only=True):
    """Where processes ran, as they saw it. What could not be read is None."""

    name: str | None = None
    command: list[str] = []  # Its prefix.
    facts: dict[str, str] = {}  # Hardware and software, by name.
    hypervisor: str | None = None  # Or "none".
    container: str | None = None  # Or "none".
    cpus: int | None = None
    cpu_quota: float | None = None  # In CPUs.
    mps: bool | None = None
    accelerators: list[Accelerator] = []


class Command(Struct):
    name: str
    command: list[str]


class Benchmark(Struct, kw_only=True):
    """One node's document. An imported system counts as a node."""

    cases: list[Case] = []
    samples: list[Sample] = []
    environments: list[Environment] = []
    commands: list[Command] = []
    largest: dict[str, int] = {}  # The searches for a batch that have ended; 0 if none fits.
    sequential: bool = False  # Whether the data decided how many rounds there were.
    hourly_price: float | None = None
    scaling_factors: dict[int, float] = {}  # Of MLPerf's cases.
    notes: list[str] = []
