"""One tapped process, from when it takes a ring until its last answer is recorded."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from npast.protocol import frames
from npast.protocol.llama_server.arguments import offload_settings, read_arguments
from npast.record import Generation, Runtime
from npast.sources.http.upstream import Facts, Upstream
from npast.sources.tap.limits import ProcessorLimits
from npast.sources.tap.reader import TapReader
from npast.sources.tap.ring import Ring


class TappedProcess:
    """`words` stand in for the command line of a process that is already gone."""

    def __init__(
        self,
        ring: Ring,
        arrived: Callable[["TappedProcess", frames.Arrived], None],
        words: Sequence[str] = (),
    ) -> None:
        self.ring: Ring | None = ring  # Until the process is gone.
        self.reader = TapReader(lambda frame: arrived(self, frame))
        self.upstream: Upstream | None = None  # Its own port, once a request has shown it.
        self._pid = ring.owner
        self.limits = ProcessorLimits(self._pid)
        own = os.fsdecode(self._read("cmdline")).split("\0")[:-1]
        self._name, self._defaults = read_arguments(own or words)
        variables = os.fsdecode(self._read("environ")).split("\0")
        self._asked = offload_settings(own or words, variables) if own or words else None
        self.reader.read(ring.kept_frames(), 0)

    @property
    def alive(self) -> bool:
        state = self._read("stat").rpartition(b") ")[2][:1]
        return self.ring is not None and state not in (b"", b"Z", b"X")

    @property
    def facts(self) -> Facts:
        """What is known without asking it."""
        runtime = Runtime()
        if loaded := self.reader.loaded:
            runtime.n_ctx, runtime.n_ctx_train, runtime.n_slots = (n or None for n in loaded[1:4])
        return Facts(self._name, runtime, self._defaults)

    def add_limits(self, generation: Generation, throttlings: int | None) -> None:
        """`throttlings` is the count that `limits` gave when the request arrived, if known."""
        runtime, limits, loaded = generation.runtime, self.limits, self.reader.loaded
        runtime.threads = (loaded and loaded.threads) or None
        runtime.cores, runtime.cpu_quota = limits.cores, limits.quota
        if generation.pressure and throttlings is not None and limits.throttlings() > throttlings:
            generation.pressure = replace(generation.pressure, throttled=True)

    def poll(self, now_ns: int, stopped: bool) -> None:
        """With `stopped`, it is taken to be gone."""
        if ring := self.ring:
            gone = stopped or not self.alive  # First, so that its last frames are read.
            self.reader.read(ring.take(now_ns), now_ns)
            if (model := self.reader.tasks.model) and model.asked != self._asked:
                self.reader.tasks.model = model._replace(asked=self._asked)
            if gone and not ring.unread:
                self.ring = None
                if not stopped:
                    ring.release()
        self.reader.settle(now_ns, self.ring is None)

    def _read(self, name: str) -> bytes:
        try:
            return Path(f"/proc/{self._pid}/{name}").read_bytes()
        except OSError:
            return b""
