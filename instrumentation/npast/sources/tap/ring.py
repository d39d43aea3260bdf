"""The reading end of native/tap_ring.h."""

import mmap
import os
import struct
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from npast.pipeline import health

CAPACITY = 32 * 1024 * 1024  # A vocabulary is up to 4 MB, a prompt 4 bytes a token, a token 140.
MAX_PROCESSES = 32  # At once. A ring takes memory only as it is written.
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


def open_rings(count: int = MAX_PROCESSES) -> "list[Ring]":
    if reason := why_no_tap():
        raise NoTap(reason)
    try:
        return [Ring() for _ in range(count)]
    except OSError as error:
        raise NoTap(f"the tap's shared memory cannot be made: {error.strerror}") from None


# With this, the tap also copies each request as the engine reads it.
COPY_REQUESTS = {"NPAST_TAP_REQUESTS": "1"}


def tap_environment(rings: "Sequence[Ring]", top_k: int, tap: str | None = None) -> dict[str, str]:
    """The variables that put the tap into processes, each of which takes the first free ring."""
    # By descriptor, since LD_PRELOAD cannot quote a path with a space or a colon.
    files = f"/proc/{os.getpid()}/fd"
    opened = os.open(tap or library() or "", os.O_RDONLY)
    preload = f"{os.environ.get('LD_PRELOAD', '')} {files}/{opened}"
    return {
        "LD_PRELOAD": preload.strip(),
        "NPAST_TAP_RING": " ".join(f"{files}/{ring.file}" for ring in rings),
        "NPAST_TAP_TOP_K": str(top_k),
    }


class Ring:
    """It is read with system calls, which also order the reads on any processor."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self.file = os.memfd_create("npast-tap")
        os.ftruncate(self.file, _HEADER.size + capacity)
        self._dropped = 0

    @property
    def owner(self) -> int:
        """The id of the process that writes to it, or 0."""
        return self._header()[3]

    @property
    def unread(self) -> bool:
        written, read, _, _ = self._header()
        return written > read

    def release(self) -> None:
        """Its owner is gone: give the memory back, and let another process take it."""
        # Not by truncating it, which would crash a process that is looking for a free ring.
        with mmap.mmap(self.file, 0) as memory:
            if len(memory) > mmap.PAGESIZE:
                memory.madvise(mmap.MADV_REMOVE, mmap.PAGESIZE)
        self._dropped = 0
        os.pwrite(self.file, bytes(_HEADER.size - 8), 0)
        os.pwrite(self.file, bytes(8), _HEADER.size - 8)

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
        data = os.pread(self.file, first, _HEADER.size + start)
        data += os.pread(self.file, size - first, _HEADER.size)
        os.pwrite(self.file, struct.pack("=Q", written), 8)
        return data

    def _header(self) -> tuple[int, ...]:
        return _HEADER.unpack(os.pread(self.file, _HEADER.size, 0))
