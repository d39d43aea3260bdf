"""Follow every run under one command, and pass on each one's record whenever that changes."""

import os
import pickle
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from npast.analysis.findings.runs import RunHistory
from npast.pipeline.clock import epoch_ns
from npast.pipeline.recorder import Recorder
from npast.protocol import frames
from npast.protocol.commands import port_in, without_secrets
from npast.record import Runtime
from npast.sources.http.messages import ChildEnded, ChildStarted, Printed
from npast.sources.live_runs.ignored import IgnoredParts
from npast.sources.live_runs.lines import OutputLines, live_line
from npast.sources.live_runs.watched import Watched
from npast.sources.logs.formats.llama_server.events import ignored_part
from npast.sources.logs.lines import Line
from npast.sources.logs.runs import exits
from npast.sources.logs.runs.draft import Exit, RunDraft
from npast.sources.logs.runs.start_up import StartUp
from npast.sources.logs.runs.tracker import RunTracker
from npast.sources.tap.engines import TappedProcess
from npast.sources.tap.limits import MemoryLimits, is_alive, zombie_status

_OWN_OUTPUT = (None, None, None, None)  # The `Line.process` of a line with no prefix.
# An end is passed on only after this, by when its last lines and its requests' ends have come.
_SETTLE_NS = 10**9


@dataclass
class _State:
    """All that the next recorder process needs to go on. It holds no output, and no secret."""

    tracker: RunTracker
    command: ChildStarted | None = None
    watched: dict[RunDraft, Watched] = field(default_factory=dict)
    history: RunHistory = field(default_factory=RunHistory)
    lines: int = 0
    is_stopping: bool = False


class LiveRuns:
    """`keep` is given the state whenever that changes, and `kept` is the last that it was given."""

    def __init__(
        self, recorder: Recorder, may_swap: bool, kept: bytes | None, keep: Callable[[bytes], None]
    ) -> None:
        self.ignored = IgnoredParts()
        self._recorder, self._keep = recorder, keep
        self._state: _State = pickle.loads(kept) if kept else _State(RunTracker(True, may_swap))
        self._lives, self._watched = self._state.tracker.lives, self._state.watched
        self._output = OutputLines()
        self._limits = MemoryLimits(self._state.command.pid if self._state.command else os.getpid())
        self._address_space = 0

    def __iter__(self) -> Iterator[Watched]:
        """Yield the runs that are recorded, oldest first."""
        return (one for one in list(self._watched.values()) if one.draft.id)

    def started(self, command: ChildStarted) -> None:
        self._state.command, self._limits = command, MemoryLimits(command.pid)
        draft = self._lives.current(_OWN_OUTPUT)
        draft.variables = command.variables
        draft.seen(self._line("", command.time_ns))
        self._keep(pickle.dumps(self._state))

    def printed(self, printed: Printed) -> None:
        for stream, data, time_ns in printed.parts:
            for text in self._output.read(stream, data):
                self._read(self._line(text, time_ns))
        self.poll()

    def heard(self, engine: TappedProcess, frame: frames.Logged | frames.Reaped) -> None:
        if isinstance(frame, frames.Reaped):  # A router says "status 1" of any signal.
            for one in self._watched.values():
                if one.pid == frame.pid:
                    one.draft.exited(_exit(frame.status), epoch_ns() + frame.time_ns)
            return
        one = self.of_process(engine.pid) or self._adopt(engine)
        for text in frame.text.splitlines():
            line = self._line(text, frame.time_ns)
            self._state.tracker.read_inside(one.draft, one.inside or StartUp(), line)

    def stopping(self) -> None:
        self._state.is_stopping = True
        for draft in self._lives:
            draft.stopping()

    def ended(self, ended: ChildEnded) -> None:
        for text in self._output.finish():
            self._read(self._line(text, ended.time_ns))
        self._address_space = ended.address_space
        exit, time_ns = exits.by_code(ended.code), epoch_ns() + ended.time_ns
        launched = [draft for draft in self._lives if draft.launcher]
        for draft in launched:
            draft.stopping()
            draft.vanished(time_ns)
        own = self._lives.next(_OWN_OUTPUT) if launched else self._lives.current(_OWN_OUTPUT)
        own.launcher, own.is_stopping = None, own.is_stopping or self._state.is_stopping
        own.exited(exit, time_ns)
        self.poll()

    def of_process(self, pid: int | None) -> Watched | None:
        own = [one for one in self._watched.values() if pid and one.pid == pid and one.inside]
        return own[-1] if own and (not own[-1].draft.is_over or not is_alive(pid or 0)) else None

    def serves(self, one: Watched, model: str | None, runtime: Runtime, is_swapped: bool) -> None:
        """A request has shown more of this run."""
        draft = one.draft
        one.model, one.runtime = model or one.model, runtime
        if is_swapped and not draft.name:
            draft.launcher, draft.name, self._lives.now_ms = "llama-swap", model, draft.began_ms
            self._lives.launched(draft)
        draft.used_ms = time.time_ns() / 1e6
        self.poll()

    def poll(self, is_last: bool = False) -> None:
        now_ns, lives = time.time_ns(), self._lives
        if not (command := self._state.command):
            return
        self._limits.poll(now_ns)
        closed, lives.closed = lives.closed, []
        for draft in (*closed, *lives):
            self._watch(draft)
        open_ones = set(lives)
        for draft, one in list(self._watched.items()):
            self._follow_process(one, command.pid, now_ns, is_last)
            is_settled = is_last or now_ns > (one.ended_ns or 2**63) + _SETTLE_NS
            if is_settled or not one.ended_ns:
                self._publish(one, command)
            if is_settled and draft not in open_ones:
                del self._watched[draft]

    def _read(self, line: Line) -> None:
        if part := ignored_part(line.text):
            self.ignored.add(part, line.time_ns or 0)
        else:
            self._state.tracker.read(line)

    def _line(self, text: str, monotonic_ns: int) -> Line:
        self._state.lines += 1
        return live_line(text, self._state.lines, epoch_ns() + monotonic_ns)

    def _watch(self, draft: RunDraft) -> Watched:
        return self._watched.get(draft) or self._watched.setdefault(draft, Watched(draft))

    def _adopt(self, engine: TappedProcess) -> Watched:
        """Find the run of a process that has begun to load a model."""
        port, drafts = port_in(engine.words), [*self._lives.closed, *self._lives]
        free = [d for d in drafts if not self._watch(d).inside and not self._watch(d).ended_ns]
        free = [d for d in free if d.launcher != "router" or d.port]
        by_port = [draft for draft in free if port and draft.port == port]
        unplaced = [draft for draft in free if not (port and draft.port)]
        if by_port or unplaced:
            draft = (by_port or unplaced)[-1]
        elif port and self._lives.current(_OWN_OUTPUT).launcher == "router":
            draft = self._lives.current((*_OWN_OUTPUT[:-1], str(port)))
        else:
            draft = self._lives.next(_OWN_OUTPUT)
        draft.words, draft.port = draft.words or list(without_secrets(engine.words)), port
        draft.variables, draft.engine = engine.variables or draft.variables, "llama-server"
        one = self._watch(draft)
        one.pid, one.inside, one.limits = engine.pid, StartUp(), MemoryLimits(engine.pid)
        return one

    def _follow_process(self, one: Watched, root: int, now_ns: int, is_last: bool) -> None:
        """No line need say that a launcher's engine has ended, so its process is watched."""
        draft = one.draft
        if draft.launcher and draft.port and not (one.pid or draft.is_over):
            one.pid = _listener(root, draft.port)
        if one.limits:
            one.limits.poll(now_ns)
        is_gone = one.pid and one.pid != root and not is_alive(one.pid)
        if not one.ended_ns and (draft.is_over or is_gone):
            one.ended_ns = now_ns
            self._lives.blame(draft)
            # Some routers never ask for it. Ollama kills each runner that it unloads.
            if is_gone and draft.launcher != "ollama" and (status := zombie_status(one.pid or 0)):
                draft.exited(_exit(status), now_ns)
        if not (one.ended_ns and (is_last or now_ns > one.ended_ns + _SETTLE_NS)):
            return
        killed = (one.limits or self._limits).killed_near(one.ended_ns)
        if (
            draft.outcome != "failed"
            and (one.broken or killed)
            and not draft.is_stopping
            and is_gone
        ):
            draft.exited(Exit(), one.ended_ns)
        draft.vanished(one.ended_ns)
        draft.end_ns = draft.end_ns or one.ended_ns
        crash = draft.clues.crash
        crash.oom_killer |= killed and crash.signal in (None, "SIGKILL") and not crash.fault

    def _publish(self, one: Watched, command: ChildStarted) -> None:
        draft = one.draft
        if (state := one.state) == one.published_as:
            return
        # Ollama itself reads a model's vocabulary, which is no run.
        is_engine = draft.words or draft.name or not draft.launcher or draft.outcome == "failed"
        if not (is_engine and (draft.is_known or (draft.is_ready and not draft.launcher))):
            return
        if not (draft.words or draft.launcher):
            draft.words = list(command.words)
        draft.id, one.published_as = draft.id or secrets.token_hex(8), state
        limits = (
            (one.limits or self._limits).most_bytes,
            self._limits.most_bytes,
            self._address_space,
        )
        run = one.record(command, min(filter(None, limits), default=0))
        run = draft.with_lines(self._state.history.examine(run))
        if run != one.published:
            self._recorder.record_run(run)
            one.published = run
            self._keep(pickle.dumps(self._state))


def _exit(status: int) -> Exit:
    return exits.by_code(os.waitstatus_to_exitcode(status))


def _listener(root: int, port: int) -> int | None:
    """Find the process under `root` that was told to listen on this port."""
    with suppress(psutil.Error):
        for process in psutil.Process(root).children(recursive=True):
            if port_in(process.as_dict(["cmdline"])["cmdline"] or ()) == port:
                return int(process.pid)
    return None
