"""One tapped process, from when it takes a ring until its last answer is recorded."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from npast.protocol import frames
from npast.protocol.commands import engine_variables, settings_in
from npast.protocol.llama_server.arguments import model_in, offload_settings, request_defaults
from npast.record import Generation, Runtime
from npast.sources.http.upstream import Facts, Upstream
from npast.sources.tap.limits import ProcessorLimits, is_alive
from npast.sources.tap.reader import TapReader
from npast.sources.tap.ring import Ring

_ATTENTION: Final = (None, "plain", "sliding_window", "recurrent")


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
        self.pid = ring.owner
        self.limits = ProcessorLimits(self.pid)
        self.words = os.fsdecode(self._read("cmdline")).split("\0")[:-1] or list(words)
        environment = os.fsdecode(self._read("environ")).split("\0")
        self.variables = engine_variables(dict(pair.partition("=")[::2] for pair in environment))
        settings = settings_in(self.words, self.variables)
        self._name, self._defaults = model_in(settings), request_defaults(settings)
        self._asked = offload_settings(settings) if self.words else None
        self.reader.read(ring.kept_frames(), 0)

    @property
    def alive(self) -> bool:
        return self.ring is not None and is_alive(self.pid)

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
        runtime.attention = _ATTENTION[loaded.attention] if loaded else None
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
            return Path(f"/proc/{self.pid}/{name}").read_bytes()
        except OSError:
            return b""
