"""A device's energy, clock and heat, where they can be read."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from .wire import Fields

_REASONS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "power brake",
}


class Packages:
    """The CPU's sockets, through RAPL. Most kernels let only root read it."""

    def __init__(self, root: Path = Path("/sys/class/powercap")) -> None:
        self._zones = []
        with suppress(OSError):
            zones = (zone for zone in root.glob("intel-rapl:*") if zone.name.count(":") == 1)
            self._zones = [z for z in zones if (z / "name").read_text().startswith("package")]
        self._last: dict[Path, int] = {}
        self._microjoules = 0

    def joules(self) -> float | None:
        """A counter wraps within minutes, so it must be read more often than that."""
        try:
            for zone in self._zones:
                now, span = (
                    int((zone / n).read_text()) for n in ("energy_uj", "max_energy_range_uj")
                )
                self._microjoules += (now - self._last.get(zone, now)) % span
                self._last[zone] = now
        except OSError:
            return None
        return self._microjoules / 1e6 if self._zones else None

    def state(self) -> Fields:
        return {}


class Card:
    """An NVIDIA GPU. A MIG slice has no handle by this name, and power would be the board's."""

    def __init__(self, device: torch.device) -> None:
        self._nvml: Any = None
        with suppress(ImportError):
            import pynvml

            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                uuid = torch.cuda.get_device_properties(device).uuid
                self._handle, self._nvml = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"), pynvml

    def _read(self, reader: Callable[[Any], Any]) -> Any:
        if self._nvml:
            with suppress(self._nvml.NVMLError):
                return reader(self._nvml)
        return None

    def joules(self) -> float | None:
        if self._read(lambda nvml: nvml.nvmlDeviceGetMigMode(self._handle)[0]):
            return None
        read = self._read(lambda nvml: nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle))
        return None if read is None else read / 1000

    def state(self) -> Fields:
        bits = self._read(lambda nvml: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle))
        return {
            "clock_mhz": self._read(
                lambda n: n.nvmlDeviceGetClockInfo(self._handle, n.NVML_CLOCK_SM)
            ),
            "temperature_c": self._read(
                lambda nvml: nvml.nvmlDeviceGetTemperature(self._handle, nvml.NVML_TEMPERATURE_GPU)
            ),
            "throttled": sorted({name for bit, name in _REASONS.items() if (bits or 0) & bit}),
        }


def of(device: torch.device) -> Packages | Card | None:
    if device.type == "cuda" and not torch.version.hip:
        return Card(device)
    return Packages() if device.type == "cpu" else None
