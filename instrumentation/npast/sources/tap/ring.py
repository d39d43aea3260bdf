"""The reading end of native/tap_ring.h."""

import os
import struct
import sys
from importlib.util import find_spec

from npast.pipeline import health

CAPACITY = 32 * 1024 * 1024  # A vocabulary is up to 4 MB, a prompt 4 bytes a token, a token 140.
_HEADER = struct.Struct("=4Q")


def library() -> str | None:
    """The tap's file, if it was built."""
    spec = find_spec("npast.native._tap")
    return spec.origin if spec else None


def why_no_tap() -> str | None:
    if sys.platform != "linux":
        return "the tap needs Linux"
    return None if library() else "npast was installed without a C compiler, so it has no tap"


class NoTap(Exception):
    """Its message says why the tap cannot be used."""


def open_ring() -> "Ring":
    if reason := why_no_tap():
        raise NoTap(reason)
    try:
        return Ring()
    except OSError as error:
        raise NoTap(f"the tap's shared memory cannot be made: {error.strerror}") from None


class Ring:
    """It is read with system calls, which also order the reads on any processor."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._file = os.memfd_create("npast-tap")
        os.ftruncate(self._file, _HEADER.size + capacity)
        self._dropped = 0

    def environment(self, top_k: int, tap: str | None = None) -> dict[str, str]:
        """The variables that put the tap into a process and connect it to this ring."""
        # By descriptor, since LD_PRELOAD cannot quote a path with a space or a colon.
        files = f"/proc/{os.getpid()}/fd"
        opened = os.open(tap or library() or "", os.O_RDONLY)
        preload = f"{os.environ.get('LD_PRELOAD', '')} {files}/{opened}"
        return {
            "LD_PRELOAD": preload.strip(),
            "NPAST_TAP_RING": f"{files}/{self._file}",
            "NPAST_TAP_TOP_K": str(top_k),
        }

    @property
    def attached(self) -> bool:
        return bool(self._header()[3])

    def take(self) -> bytes:
        """All whole frames that were written since the last call."""
        written, read, dropped, _ = self._header()
        if dropped > self._dropped:
            health.drop("tap", "frames", dropped - self._dropped)
            health.warn_once(
                "tap", "the tap's buffer overflowed, so some tokens are marked missing"
            )
            self._dropped = dropped
        if written == read:
            return b""
        start, size = read % self._capacity, min(written - read, self._capacity)
        first = min(size, self._capacity - start)
        data = os.pread(self._file, first, _HEADER.size + start)
        data += os.pread(self._file, size - first, _HEADER.size)
        os.pwrite(self._file, struct.pack("=Q", written), 8)
        return data

    def _header(self) -> tuple[int, ...]:
        return _HEADER.unpack(os.pread(self._file, _HEADER.size, 0))
