"""The reading end of native/tap_ring.h."""

import mmap
import os
import struct
import sys
from collections.abc import Sequence
from importlib.util import find_spec

import click

from npast.pipeline import health
from npast.protocol import frames

CAPACITY = 32 * 1024 * 1024  # A vocabulary is up to 4 MB, a prompt 4 bytes a token, a token 140.
MAX_PROCESSES = 32  # At once. A ring takes memory only as it is written.
_HEADER = struct.Struct("=4Q")
_COUNT = struct.Struct("=Q")
_OVERFLOWED = "the tap's buffer overflowed, so some tokens are marked missing"
# The tap writes these once for a model, so they are kept for the next recorder process.
_KEPT = frames.Kind.MODEL, frames.Kind.LOADED, frames.Kind.VOCABULARY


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
        return [Ring.create() for _ in range(count)]
    except OSError as error:
        raise NoTap(f"the tap's shared memory cannot be made: {error.strerror}") from None


def say_over_http(reason: str) -> None:
    said = f"npast: capturing over HTTP, which hides some tokens: {reason}. See `npast doctor`."
    click.echo(said, err=True)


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
    """It is read with system calls, which also order the reads on any processor.

    A second file holds what outlives a reader: the count of dropped frames that it has reported,
    and then the frames that describe the model.
    """

    def __init__(self, file: int, kept_file: int) -> None:
        self.file, self.kept_file = file, kept_file
        self._capacity = os.fstat(file).st_size - _HEADER.size

    @classmethod
    def create(cls, capacity: int = CAPACITY) -> "Ring":
        file, kept_file = os.memfd_create("npast-tap"), os.memfd_create("npast-tap-kept")
        os.ftruncate(file, _HEADER.size + capacity)
        os.ftruncate(kept_file, _COUNT.size)
        return cls(file, kept_file)

    @classmethod
    def of_process(cls, pid: int, files: tuple[int, int]) -> "Ring":
        return cls(*(os.open(f"/proc/{pid}/fd/{file}", os.O_RDWR) for file in files))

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
        os.ftruncate(self.kept_file, _COUNT.size)
        os.pwrite(self.kept_file, _COUNT.pack(0), 0)
        os.pwrite(self.file, bytes(_HEADER.size - 8), 0)
        os.pwrite(self.file, bytes(8), _HEADER.size - 8)

    def kept_frames(self) -> bytes:
        return os.pread(self.kept_file, self._capacity, _COUNT.size)

    def take(self, until_ns: int = sys.maxsize) -> bytes:
        """The frames that were written since the last call, up to this time."""
        written, read, dropped, _ = self._header()
        if dropped and (new := dropped - _COUNT.unpack(os.pread(self.kept_file, 8, 0))[0]):
            health.drop("tap", "frames", new)
            health.warn_once("tap", _OVERFLOWED)
            os.pwrite(self.kept_file, _COUNT.pack(dropped), 0)
        if written == read:
            return b""
        start, size = read % self._capacity, min(written - read, self._capacity)
        first = min(size, self._capacity - start)
        data = os.pread(self.file, first, _HEADER.size + start)
        data += os.pread(self.file, size - first, _HEADER.size)
        end, kept = frames.skim(data, until_ns, _KEPT)
        if kept:
            kept = frames.skim(self.kept_frames(), sys.maxsize, _KEPT)[1] | kept
            size = os.pwrite(self.kept_file, b"".join(kept.values()), _COUNT.size)
            os.ftruncate(self.kept_file, _COUNT.size + size)
        os.pwrite(self.file, _COUNT.pack(read + end), 8)
        return data[:end]

    def _header(self) -> tuple[int, ...]:
        return _HEADER.unpack(os.pread(self.file, _HEADER.size, 0))
