"""The processor time of another process: all its threads, and none of its children."""

import ctypes
import time

_QUIET_SECONDS, _QUIET_SHARE = 0.25, 0.02


def seconds_used(pid: int) -> float:
    """To the nanosecond, where /proc counts in ticks of 10 ms."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def seconds_when_idle(pid: int) -> float:
    """Waits for the work that follows a response: findings, the store and the export."""
    used = seconds_used(pid)
    while True:
        time.sleep(_QUIET_SECONDS)
        earlier, used = used, seconds_used(pid)
        if used - earlier < _QUIET_SECONDS * _QUIET_SHARE:
            return used
