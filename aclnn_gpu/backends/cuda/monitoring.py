"""What NVML says of a GPU."""

from collections.abc import Callable
from typing import Any

from ..interface import Sensors


def read_sensors(bus_id: str) -> Sensors:
    """A figure is None if NVML does not give it, as for a MIG instance."""
    import pynvml

    def ask(query: Callable[[Any], Any]) -> Any:
        try:
            pynvml.nvmlInit()
            try:
                return query(pynvml.nvmlDeviceGetHandleByPciBusId(bus_id))
            finally:
                pynvml.nvmlShutdown()
        except pynvml.NVMLError:
            return None

    return Sensors(
        bus_id,
        busy_percent=ask(lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu),
        used_bytes=ask(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used),
        watts=ask(lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000),
        celsius=ask(lambda gpu: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU)),
    )
