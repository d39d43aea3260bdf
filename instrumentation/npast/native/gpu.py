"""Readings from NVIDIA GPUs. Without a GPU or its driver there are none."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A value is `None` where the card does not report it."""

    index: int
    name: str
    utilization: float | None
    memory_used: float | None
    memory_total: float | None
    watts: float | None
    celsius: float | None


@functools.cache
def _devices() -> tuple[tuple[str, Any], ...]:
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return tuple((pynvml.nvmlDeviceGetName(handle), handle) for handle in handles)
    except pynvml.NVMLError:
        return ()


def names() -> tuple[str, ...]:
    return tuple(name for name, _ in _devices())


def read() -> list[Reading]:
    return [_read(index, name, handle) for index, (name, handle) in enumerate(_devices())]


def _read(index: int, name: str, handle: Any) -> Reading:
    return Reading(
        index=index,
        name=name,
        utilization=_supported(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100),
        memory_used=_supported(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).used),
        memory_total=_supported(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total),
        watts=_supported(lambda: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000),
        celsius=_supported(
            lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)
        ),
    )


def _supported(query: Callable[[], float]) -> float | None:
    try:
        return query()
    except pynvml.NVMLError:
        return None
