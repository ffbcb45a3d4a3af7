"""Reads the NVIDIA GPUs that the job uses, through NVML."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rungauge.profiling.ledger import Ledger
from rungauge.profiling.watcher import Watcher

_EVERY_S = 0.25  # GPM needs over 100 ms between samples.
_GPM = {
    "gpu_sm_percent": ("SM_UTIL", 1),
    "gpu_occupancy_percent": ("SM_OCCUPANCY", 1),
    "gpu_tensor_percent": ("ANY_TENSOR_UTIL", 1),
    "gpu_dram_percent": ("DRAM_BW_UTIL", 1),
    "gpu_pcie_sent_bytes_per_second": ("PCIE_TX_PER_SEC", 1 << 20),
    "gpu_nvlink_sent_bytes_per_second": ("NVLINK_TOTAL_TX_PER_SEC", 1 << 20),
}
# Power cap, hardware slowdown, sync boost, the two thermal limits and the power brake.
_THROTTLING = 0x4 | 0x8 | 0x10 | 0x20 | 0x40 | 0x80


class _Device:
    def __init__(self, nvml: Any, bus: str) -> None:
        self._nvml = nvml
        self._handle = nvml.nvmlDeviceGetHandleByPciBusId(bus)
        self._samples: list[Any] = []
        self._primed = False
        with suppress(nvml.NVMLError):
            if nvml.nvmlGpmQueryDeviceSupport(self._handle).isSupportedDevice:
                self._samples = [nvml.nvmlGpmSampleAlloc() for _ in range(2)]

    def read(self) -> Iterator[tuple[str, float]]:
        """What this device cannot tell is left out."""
        nvml, handle = self._nvml, self._handle
        readers: dict[str, Callable[[], float]] = {
            "gpu_busy_percent": lambda: nvml.nvmlDeviceGetUtilizationRates(handle).gpu,
            "gpu_memory_bytes": lambda: (
                nvml.nvmlDeviceGetMemoryInfo(handle, nvml.nvmlMemory_v2).used
            ),
            "gpu_power_watts": lambda: nvml.nvmlDeviceGetPowerUsage(handle) / 1000,
            "gpu_clock_mhz": lambda: nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM),
            "gpu_throttle_reasons": lambda: (
                nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle) & _THROTTLING
            ),
        }
        for name, reader in readers.items():
            with suppress(nvml.NVMLError):
                yield name, reader()
        if self._samples:
            with suppress(nvml.NVMLError):
                yield from self._hardware_counters()

    def _hardware_counters(self) -> Iterator[tuple[str, float]]:
        nvml = self._nvml
        self._samples.reverse()
        primed, self._primed = self._primed, False
        nvml.nvmlGpmSampleGet(self._handle, self._samples[1])
        self._primed = True
        if not primed:
            return
        request = nvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM)
        request.sample1, request.sample2 = self._samples
        for metric, (constant, _) in zip(request.metrics, _GPM.values(), strict=False):
            metric.metricId = getattr(nvml, f"NVML_GPM_METRIC_{constant}")
        nvml.nvmlGpmMetricsGet(request)
        for metric, (name, (_, scale)) in zip(request.metrics, _GPM.items(), strict=False):
            if metric.nvmlReturn == nvml.NVML_SUCCESS and metric.value >= 0:
                yield name, metric.value * scale


def read_gauges(ledger: Ledger, watcher: Watcher, stop: threading.Event) -> str | None:
    """Runs until `stop`. Returns why NVML could not be read, if so."""
    import pynvml

    devices: dict[str, _Device] = {}
    try:
        pynvml.nvmlInit()
        while not stop.is_set():
            users = {
                u: bus
                for u, bus in dict(ledger.devices).items()
                if not ledger.processes[u[0]].ended
            }
            for bus in set(users.values()) if watcher.recording else ():
                if bus not in devices:
                    devices[bus] = _Device(pynvml, bus)
                readings, now = list(devices[bus].read()), time.monotonic_ns()
                with ledger.lock:
                    watcher.rows["counters"] += [
                        (process, now, watcher.catalogue.text(name), round(value), number)
                        for (process, number), own in users.items()
                        for name, value in readings
                        if own == bus
                    ]
            stop.wait(_EVERY_S)
    except pynvml.NVMLError as error:
        return f"NVML failed: {error}"
    return None
