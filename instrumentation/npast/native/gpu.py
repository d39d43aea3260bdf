"""Readings from NVIDIA GPUs. Without a GPU or its driver there are none."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import psutil
import pynvml

T = TypeVar("T")

_THROTTLES = {
    "power_cap": pynvml.nvmlClocksEventReasonSwPowerCap,
    "power_brake": pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "thermal": pynvml.nvmlClocksEventReasonSwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    "hardware": pynvml.nvmlClocksEventReasonHwSlowdown,
    "clock_setting": pynvml.nvmlClocksEventReasonApplicationsClocksSetting,
}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A value is `None` where the card does not report it."""

    index: int
    name: str
    utilization: float | None
    memory_used: float | None
    memory_total: float | None
    memory_others: float | None  # It is also `None` where the engine is not seen on the card.
    watts: float | None
    celsius: float | None
    throttled: dict[str, bool]  # By reason. It is empty where the card does not say.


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


def read(server_pid: int) -> list[Reading]:
    """That process and those below it are the engine, and any other is another program."""
    return [_read(*device, server_pid) for device in _devices()]


def _read(index: int, name: str, handle: Any, server_pid: int) -> Reading:
    # Version 1 counts what the driver reserves as used, which nvidia-smi does not.
    memory = _newest(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2),
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
    )
    own = _own_memory(handle, server_pid)
    reasons = _newest(
        lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle),
        lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
    )
    return Reading(
        index=index,
        name=name,
        utilization=_supported(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100),
        memory_used=memory and memory.used,
        memory_total=memory and memory.total,
        # A sum of the others would miss those that a container cannot see.
        memory_others=max(memory.used - own, 0) if memory and own else None,
        watts=_supported(lambda: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000),
        celsius=_newest(
            lambda: pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU),
            lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
        ),
        throttled={} if reasons is None else {r: bool(reasons & b) for r, b in _THROTTLES.items()},
    )


def _own_memory(handle: Any, server_pid: int) -> int:
    # CUDA is in the first list. Vulkan may be in either, or in both with the same bytes.
    lists = (
        pynvml.nvmlDeviceGetComputeRunningProcesses,
        pynvml.nvmlDeviceGetGraphicsRunningProcesses,
    )
    held = {
        process.pid: process.usedGpuMemory or 0  # Windows does not say.
        for query in lists
        for process in _supported(partial(query, handle)) or ()
    }
    return sum(size for pid, size in held.items() if _is_within(pid, server_pid))


def _is_within(pid: int, root: int) -> bool:
    try:
        return pid == root or any(above.pid == root for above in psutil.Process(pid).parents())
    except psutil.Error:
        return False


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
