"""A run that is still being read."""

import hashlib
import re
from typing import NamedTuple

from msgspec.structs import replace

from npast.protocol.commands import port_in, settings_in, without_secrets
from npast.protocol.llama_server.arguments import model_in
from npast.record import HOST, Buffer, Crash, Engine, Launcher, Run, RunOutcome
from npast.sources.logs.lines import Line, Process, exact_bytes
from npast.sources.logs.runs.clues import Clues, as_evidence
from npast.sources.logs.runs.start_up import StartUp

_ORDINARY_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_MOST_PROOFS = 6
_MOST_WORDS = 1024
_BLOB = re.compile(r"(sha256-[0-9a-f]{12})[0-9a-f]{52}")


class Exit(NamedTuple):
    code: int | None = None
    signal: str | None = None

    @property
    def is_ordinary(self) -> bool:
        return self.code == 0 or self.signal in _ORDINARY_SIGNALS


class RunDraft:
    def __init__(self, process: Process) -> None:
        self.process = process
        self.id: str | None = None
        self.start_up = StartUp()
        self.clues = Clues()
        self.engine: Engine | None = None
        self.launcher: Launcher | None = "router" if process[-1] else None
        self.version: str | None = None  # Its launcher's, if the engine names none.
        self.name: str | None = None  # As its launcher calls the model.
        self.port = int(process[-1]) if process[-1] else None
        self.words: list[str] = []
        self.variables: dict[str, str] = {}
        self.outcome: RunOutcome = "running"
        self.is_ready = False
        self.is_stopping = False  # It was asked to stop, so whatever follows is no failure.
        self.used_by: str | None = None  # The name of the format whose requests it describes.
        self.start_ns: int | None = None
        self.end_ns: int | None = None
        self.load_ms: float | None = None
        self.began_ms: float | None = None  # These two are by `Line.clock_ms`.
        self.used_ms: float | None = None
        self.unused_ms: float | None = None
        self.last_line = 0
        self.digest = b""  # Of its start-up lines.
        self.proofs: dict[str, dict[str, None]] = {}  # For each finding's code, lines that show it.

    @property
    def is_over(self) -> bool:
        return self.outcome != "running"

    @property
    def has_begun(self) -> bool:
        return bool(self.start_up.file or self.is_past_loading)

    @property
    def is_past_loading(self) -> bool:
        return bool(self.is_ready or self.used_by or self.is_over or self.clues.fatal)

    @property
    def is_known(self) -> bool:
        """Whether the lines say enough of it to make a record."""
        start_up, facts = self.start_up, self.start_up.facts
        said = start_up.model, facts.n_ctx, facts.gpu_layers is not None, facts.gpu_missed
        if self.outcome == "failed":
            return True
        if self.launcher == "router" and not self.port:  # That is the router itself.
            return False
        return any((*said, (facts.threads or 0) > (facts.cores or 0), self.words, self.name))

    @property
    def model_key(self) -> str | None:
        return self.start_up.file if self.launcher == "ollama" else self.name

    def seen(self, line: Line, codes: str = "") -> None:
        """Note a line about it, which can be evidence for the findings with these `codes`."""
        self.last_line = line.number
        if not self.is_past_loading:
            self.start_ns = self.start_ns or line.time_ns
            self.began_ms = line.clock_ms if self.began_ms is None else self.began_ms
            self.digest = hashlib.sha256(self.digest + exact_bytes(line.raw[:1024])).digest()
        for code in codes.split():
            if len(proofs := self.proofs.setdefault(code, {})) < _MOST_PROOFS:
                proofs[as_evidence(line.text)] = None

    def add_words(self, *words: str) -> None:
        self.words = list(without_secrets([*self.words, *words][:_MOST_WORDS]))
        self.port = port_in(self.words) or self.port

    def ready(self, line: Line, load_ms: float | None = None) -> None:
        if not self.is_ready:
            self.is_ready, self.load_ms = True, load_ms
            self.start_ns = self.start_ns or line.time_ns
            self.clues.clear()

    def since_start(self, line: Line) -> float | None:
        now_ms = line.clock_ms
        return (
            None
            if now_ms is None or self.began_ms is None
            else max(now_ms - self.began_ms, 0) or None
        )

    def stopping(self) -> None:
        self.is_stopping = not (self.clues.fatal or self.outcome == "failed")

    def exited(self, exit: Exit, time_ns: int | None) -> None:
        """The engine has ended. Lines that say how can come later, and from several programs."""
        crash = self.clues.crash
        self.end_ns = self.end_ns or time_ns
        if self.is_stopping or (exit.is_ordinary and not self.clues.fatal):
            self.outcome = "failed" if self.outcome == "failed" else "stopped"
            return
        self.outcome = "failed"
        if not exit.is_ordinary:
            crash.signal = crash.signal or exit.signal
            crash.exit_code = None if crash.signal else crash.exit_code or exit.code

    def vanished(self, time_ns: int | None) -> None:
        """It is gone, and nothing says how it ended."""
        if not self.is_over:
            self.exited(Exit() if self.clues else Exit(0), time_ns)

    def close(self) -> None:
        """No more lines are about it."""
        if self.clues or self.is_stopping:
            self.vanished(None)
        elif not self.is_over:
            self.outcome = "unknown"

    def record(self, inside: StartUp | None = None, memory_limit: int = 0) -> Run:
        """Give it as it is now, without findings. `inside` is from the lines that only the tap saw,
        and `memory_limit` is what the system lets it have."""
        start_up, command = self.start_up, tuple(self.words)
        placed = inside if inside and inside.file else start_up
        asked = settings_in(command, self.variables)
        buffers = placed.memory.buffers()
        on_host = sum(buffer.bytes for buffer in buffers if buffer.device == HOST)
        known = {name: value for name, value in _fields(placed) if value not in (None, ())}
        model = self.name or model_in({"--alias": asked.get("--alias", "")}) or start_up.model
        model = model or placed.model or model_in(asked)
        runtime, crash = replace(start_up.runtime, **known), None
        if self.outcome == "failed":
            crash = replace(self.clues.crash, loading=not self.is_ready and self._showed_loading())
            if crash.fault == "allocation" and not crash.free_bytes:
                self._add_room(crash, placed, buffers, memory_limit)
        return Run(
            id=self.id or "",
            capture="log",
            engine="ollama" if self.launcher == "ollama" else start_up.engine or self.engine,
            model=model and _BLOB.sub(r"\1", model),
            model_file=start_up.file or placed.file,
            command=command,
            launcher=self.launcher,
            variables=self.variables,
            settings=start_up.settings | placed.settings | _stated(asked, placed),
            runtime=replace(runtime, version=runtime.version or self.version),
            buffers=buffers,
            host_bytes=max(on_host, start_up.memory.host) or None,
            ram_bytes=start_up.ram or placed.ram or None,
            start_ns=self.start_ns,
            end_ns=self.end_ns,
            load_ms=self.load_ms and round(self.load_ms, 1),
            unused_ms=self.unused_ms,
            outcome=self.outcome,
            crash=crash,
        )

    def with_lines(self, run: Run) -> Run:
        """Give each finding of its record the lines that show it."""
        for finding in run.findings:
            is_crash = finding.code == "engine_failed"
            finding.lines = tuple(
                self.clues.lines if is_crash else self.proofs.get(finding.code, ())
            )
        return run

    def _showed_loading(self) -> bool:
        """A log that begins late does not show whether the model had been loaded."""
        file_faults = "damaged_file", "missing_file", "too_new"
        return bool(self.digest or self.words) or self.clues.crash.fault in file_faults

    def _add_room(
        self, crash: Crash, start_up: StartUp, buffers: tuple[Buffer, ...], limit: int
    ) -> None:
        """Work out what was left on the device, from what it had before the model was loaded."""
        free_by_gpu = self.start_up.memory.free_by_gpu | start_up.memory.free_by_gpu
        number = self.clues.gpu or re.sub(r"\D", "", crash.device or "") or "0"
        if crash.device == HOST:
            had = min(filter(None, (self.start_up.ram, limit)), default=0)
            own = [buffer for buffer in buffers if buffer.device == HOST]
        else:
            had = free_by_gpu.get(number, 0)
            own = [buffer for buffer in buffers if buffer.device.endswith(number)]
            crash.device = crash.device or (own[0].device if own else self.clues.gpu and "GPU")
        taken = sum(buffer.bytes for buffer in own if buffer.kind != crash.buffer)
        if had and (own or crash.buffer == "weights" or crash.device == HOST):
            crash.free_bytes = max(had - taken, 0)


def _fields(start_up: StartUp) -> list[tuple[str, object]]:
    runtime = start_up.runtime
    return [(name, getattr(runtime, name)) for name in runtime.__struct_fields__]


def _stated(asked: dict[str, str], start_up: StartUp) -> dict[str, str]:
    """A size of 0 or -1 leaves the choice to the engine, so there its own figure counts."""
    return {f: v for f, v in asked.items() if v not in ("0", "-1") or f not in start_up.settings}
