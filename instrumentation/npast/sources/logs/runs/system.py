"""What a shell, Docker, systemd and the kernel say when an engine ends."""

import re
from collections.abc import Callable

from npast.sources.logs.lines import Line
from npast.sources.logs.runs import exits
from npast.sources.logs.runs.draft import Exit, RunDraft
from npast.sources.logs.runs.lives import Lives
from npast.sources.logs.runs.patterns import Patterns

_ENGINE_NAME = re.compile(r"llama|kobold|lm-?studio|llm|webui", re.IGNORECASE)
_SERVICE = r"([\w@.\\-]{1,99})\.(?:service|scope): "
_MOST_SERVICES = 2


class SystemLines:
    """A journal may have other programs' ends too, so a line counts only if it can be tied to an
    engine."""

    def __init__(self, lives: Lives) -> None:
        self._lives = lives
        self._services: set[str] = set()

    def read(self, line: Line) -> bool:
        if found := _LINES.find(line.text):
            found.meaning(self, line, *found.values)
        return found is not None

    def _run_of(self, name: str, line: Line, is_alone: bool = False) -> RunDraft | None:
        """`is_alone` says that the log has spoken of no other program of this kind."""
        for run in reversed(list(self._lives)):
            if name in (run.process[0], (run.process[2] or "").partition("[")[0]):
                return run
        latest = self._lives.latest
        if _ENGINE_NAME.search(name):
            return latest or self._lives.current(line.process)
        return latest if is_alone and latest and latest.process[0] is None else None

    def _of_service(self, name: str, line: Line) -> RunDraft | None:
        if len(self._services) < _MOST_SERVICES:
            self._services.add(name)
        return self._run_of(name, line, self._services == {name})

    def _shell(self, line: Line, *words: str) -> None:
        _ended(self._lives.current(line.process), exits.by_words("".join(words)), line)

    def _container(self, line: Line, name: str, code: str) -> None:
        _ended(self._run_of(name, line), exits.by_code(int(code)), line)

    def _stopping(self, line: Line, *names: str) -> None:
        name = "".join(names)
        if run := self._run_of(name, line) if name else self._lives.latest:
            run.stopping()

    def _service(self, line: Line, name: str, how: str, status: str) -> None:
        exit = exits.by_code(int(status)) if how == "exited" else exits.by_signal(int(status))
        _ended(self._of_service(name, line), exit, line)

    def _service_out_of_memory(self, line: Line, name: str) -> None:
        _out_of_memory(self._of_service(name, line), line)

    def _kernel(self, line: Line, pid: str, name: str) -> None:
        by_pid = (run for run in self._lives if (run.process[2] or "").endswith(f"[{pid}]"))
        _out_of_memory(next(by_pid, None) or self._run_of(name, line), line)

    def _pod_out_of_memory(self, line: Line) -> None:
        _out_of_memory(self._lives.latest, line)


def _out_of_memory(run: RunDraft | None, line: Line) -> None:
    if run:
        run.clues.crash.oom_killer = True
        _ended(run, exits.by_words("killed"), line)


def _ended(run: RunDraft | None, exit: Exit, line: Line) -> None:
    if run:
        run.last_line = line.number
        run.exited(exit, line.time_ns)
        if run.outcome == "failed" and not exit.is_ordinary:
            # A shell repeats the command, which may have a key.
            run.clues.note(re.sub(r"(?<=[a-z)])  .*", "", line.text), line)


_SAID = rf"{exits.SIGNAL_WORDS}(?:: \d+| trap: 6)?(?: +\(core dumped\))?"
_LINES: Patterns[Callable[..., None]] = Patterns(
    {
        rf"\.*(?=[A-Z]){_SAID}(?:\s*$|  +\S)": SystemLines._shell,
        rf"(?:\S{{1,200}}: line \d+: +\d+|zsh:|\[\d+\][ +-]+(?:\d+ )?) *{_SAID}(?:\s*$|  +\S)": (
            SystemLines._shell
        ),
        r"([\w.-]{1,99}) exited with code (\d{1,3})\b": SystemLines._container,
        r"Stopping ([\w@.-]{1,99}?)(?:\.service\b| Service\b|\.\.\.)|Gracefully [Ss]topping": (
            SystemLines._stopping
        ),
        rf"{_SERVICE}Main process exited, code=(\w+), status=(\d{{1,3}})": SystemLines._service,
        rf"{_SERVICE}(?:Failed with result 'oom-kill'|.{{0,60}} OOM killer)": (
            SystemLines._service_out_of_memory
        ),
        r".{0,80}?[Oo]ut of memory: Killed process (\d{1,9}) \(([^)]{1,40})\)": SystemLines._kernel,
        r'(?:Reason: +OOMKilled|"OOMKilled": true)': SystemLines._pod_out_of_memory,
    }
)
