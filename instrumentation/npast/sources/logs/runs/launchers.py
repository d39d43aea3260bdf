"""What llama-server's router and llama-swap say of the servers that they start."""

import re
from collections.abc import Callable

from npast.record import Launcher
from npast.sources.logs.lines import Line
from npast.sources.logs.runs import exits
from npast.sources.logs.runs.draft import Exit, RunDraft
from npast.sources.logs.runs.lives import Lives
from npast.sources.logs.runs.patterns import Patterns

_NAME = r"(.{1,200}?)"
_SWAPPER = r"(?:[\w :+/.-]{0,40} )?\[(?:INFO|WARN|ERROR)\] <([^>]{1,200})> "
_ARGUMENT = re.compile(r"srv +\w+:   (?=\S)")


class LauncherLines:
    def __init__(self, lives: Lives) -> None:
        self._lives = lives
        self._spawned: RunDraft | None = None  # The one whose arguments are being listed.
        self._made_room: Line | None = None

    def read(self, line: Line) -> bool:
        if line.process[-1]:  # A model's own line, which the router only passed on.
            return False
        if self._spawned and (argument := _ARGUMENT.match(line.text)):
            self._spawned.add_words(line.text[argument.end() :].rstrip())
            return True
        if not line.text.endswith("with args:"):
            self._spawned = None
        if found := _LINES.find(line.text):
            found.meaning(self, line, *found.values)
        return found is not None

    def _named(self, name: str, line: Line, launcher: Launcher) -> RunDraft:
        """Find a model's run. In a log that begins late, the newest may be it, yet have no name."""
        own = [run for run in self._lives if run.process[:-1] == line.process[:-1]]
        unnamed = [
            run for run in own if not run.name and bool(run.process[-1]) == (launcher == "router")
        ]
        found = (
            unnamed[-1:] if launcher == "llama-swap" and unnamed and unnamed[-1].has_begun else []
        )
        found = found or [run for run in own if run.name == name] or unnamed
        run = found[-1] if found else self._lives.current((*line.process[:-1], "0"))
        run.launcher, run.name, run.last_line = launcher, name, line.number
        return run

    def _restarted(self, line: Line) -> None:
        self._lives.current(line.process).launcher = "router"
        self._lives.restart(line.process)

    def _spawning(self, line: Line, name: str, port: str) -> None:
        self._lives.current(line.process).launcher = "router"
        process = *line.process[:-1], port
        if self._lives.current(process).has_begun:
            self._lives.next(process)
        run = self._spawned = self._lives.current(process)
        run.name, run.engine, run.start_ns = name, "llama-server", line.time_ns
        if self._made_room:
            run.seen(self._made_room, "model_thrash")
        run.seen(line, "model_thrash")
        run.start_ns, run.began_ms, self._made_room = line.time_ns, None, None
        self._lives.launched(run)

    def _evicting(self, line: Line) -> None:
        self._made_room = line

    def _stopping(self, line: Line, name: str) -> None:
        self._named(name, line, "router").stopping()

    def _used(self, line: Line, name: str) -> None:
        self._named(name, line, "router").used_ms = self._lives.now_ms

    def _exited(self, line: Line, name: str, status: str) -> None:
        self._ended(self._named(name, line, "router"), exits.by_code(int(status)), line)

    def _healthy(self, line: Line, name: str, port: str) -> None:
        known = [run for run in self._lives if port and run.port == int(port) and not run.is_over]
        if known:
            run = known[-1]
        elif (run := self._lives.current(line.process)).name or run.is_over:
            run = self._lives.next(line.process)
        run.launcher, run.name, run.port = "llama-swap", name, int(port) if port else run.port
        run.seen(line, "model_thrash")
        run.ready(line, run.since_start(line))
        run.used_ms = self._lives.now_ms
        self._lives.launched(run)

    def _unloading(self, line: Line, name: str) -> None:
        self._named(name, line, "llama-swap").stopping()

    def _died(self, line: Line, name: str, how: str = "") -> None:
        self._ended(self._named(name, line, "llama-swap"), exits.in_go_error(how), line)

    def _ended(self, run: RunDraft, exit: Exit, line: Line) -> None:
        run.exited(exit, line.time_ns)
        if run.outcome == "failed":
            run.clues.note(line.text, line)


_LINES: Patterns[Callable[..., None]] = Patterns(
    {
        r"srv +\w+: starting (?:router server|server in router mode)": LauncherLines._restarted,
        rf"srv +\w+: spawning server instance with name={_NAME} on port (\d{{1,5}})": (
            LauncherLines._spawning
        ),
        r"srv +\w+: .{0,60}(?:removing|evicting idle) LRU": LauncherLines._evicting,
        rf"srv +\w+: (?:stopping|unloading) model instance name={_NAME}\s*$": (
            LauncherLines._stopping
        ),
        rf"srv +\w+: proxying request to model {_NAME} on port": LauncherLines._used,
        rf"srv +[\w()]+: instance name={_NAME} exited with status (-?\d{{1,10}})": (
            LauncherLines._exited
        ),
        rf"{_SWAPPER}Health check passed on (?:\S+?:(\d{{1,5}})\b)?": LauncherLines._healthy,
        rf"{_SWAPPER}Unloading model": LauncherLines._unloading,
        rf"{_SWAPPER}ExitError >> (.{{1,99}})": LauncherLines._died,
        rf"{_SWAPPER}upstream process exited unexpectedly": LauncherLines._died,
    }
)
