"""Readings from NVIDIA GPUs. Without a GPU or its driver there are none."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import pynvml

T = TypeVar("T")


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


@cache
def _devices() -> list[tuple[int, str, Any]]:
    """List the cards that answer. A container may be denied one and still have the others."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    handles = (_supported(partial(pynvml.nvmlDeviceGetHandleByIndex, n)) for n in range(count))
    return [(n, _name(handle), handle) for n, handle in enumerate(handles) if handle is not None]


def _name(handle: Any) -> str:
    try:
        return str(pynvml.nvmlDeviceGetName(handle))
    except (pynvml.NVMLError, UnicodeDecodeError):  # Under WSL, some drivers give other bytes.
        return "NVIDIA GPU"


def names() -> tuple[str, ...]:
    return tuple(name for _, name, _ in _devices())


def read() -> list[Reading]:
    return [_read(*device) for device in _devices()]


def _read(index: int, name: str, handle: Any) -> Reading:
    # Version 1 counts what the driver reserves as used, which nvidia-smi does not.
    memory = _newest(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2),
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
    )
    return Reading(
        index=index,
        name=name,
        utilization=_supported(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100),
        memory_used=memory and memory.used,
        memory_total=memory and memory.total,
        watts=_supported(lambda: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000),
        celsius=_newest(
            lambda: pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU),
            lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
        ),
    )


def _newest(query: Callable[[], T], for_older_drivers: Callable[[], T]) -> T | None:
    try:
        return query()
    except pynvml.NVMLError_FunctionNotFound:
        return _supported(for_older_drivers)
    except pynvml.NVMLError:
        return None


def _supported(query: Callable[[], T]) -> T | None:
    try:
        return query()
    except pynvml.NVMLError:
        return None
