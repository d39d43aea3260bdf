"""The processor time of other processes: all their threads, and none of their children."""

import ctypes
import time

import psutil

from tests.support.processes import is_recorder

_QUIET_SECONDS, _QUIET_SHARE = 0.25, 0.02


def with_recorder(pid: int) -> list[int]:
    """The process, and its recorder process if it has one."""
    return [pid, *(child.pid for child in psutil.Process(pid).children() if is_recorder(child))]


def seconds_used(pid: int) -> float:
    """To the nanosecond, where /proc counts in ticks of 10 ms."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def seconds_when_idle(*pids: int) -> float:
    """Waits for the work that follows a response: findings, the store and the export."""
    used = sum(map(seconds_used, pids))
    while True:
        time.sleep(_QUIET_SECONDS)
        earlier, used = used, sum(map(seconds_used, pids))
        if used - earlier < _QUIET_SECONDS * _QUIET_SHARE:
            return used
