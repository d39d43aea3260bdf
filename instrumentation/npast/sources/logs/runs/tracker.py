"""Sort the lines of a log, or of a command's output, into runs."""

import re

from npast.protocol.json_access import natural
from npast.record import Engine
from npast.sources.logs.lines import Line, valid_text
from npast.sources.logs.runs import exits
from npast.sources.logs.runs.clues import clue_in
from npast.sources.logs.runs.draft import Exit, RunDraft
from npast.sources.logs.runs.launchers import LauncherLines
from npast.sources.logs.runs.lives import Lives
from npast.sources.logs.runs.ollama import MESSAGE, OllamaLines
from npast.sources.logs.runs.start_up import FACTS, StartUp, start_of_program
from npast.sources.logs.runs.system import SystemLines

_NEVER = ("que  ", "res  ", "data", "total time")  # The most common lines of a verbose log.
_WORKS = re.compile(r".{0,60}?(?:eval time +=|processing task)|(?:Ctx|Context)Limit", re.ASCII)
_EVENTS = re.compile(
    r"(?:srv +[\w()]+: |main: )(?:[\w()]+: )?(?:"
    r"(?P<ready>model loaded|(?:server is )?listening on https?://\S+:(?P<port>\d{1,5}))"
    r"|(?P<stopping>cleaning up before exit)|(?P<sleeping>server is entering sleeping state)"
    r"|loading model '(?P<model>.+)'|(?P<draft>loading draft model)|(?P<slots>initializing))"
    r"|(?P<mended>\w+: .{0,80}?(?:retrying without pipeline|pinned memory)|WARNING: .{0,60}pinned)"
    r"|load_backend: loaded (?P<back_end>\w{1,20}) backend|(?P<cuda>ggml_cuda_init: found)"
    r"|(?P<go>SIG(?:SEGV|ABRT|BUS|ILL|FPE)): [a-z ]+$|Exception (?P<windows>0xc0000[0-9a-f]{3}) "
    r"|(?P<kobold>Load Text Model OK: True)",
    re.ASCII,
)


class RunTracker:
    """With `is_live`, the lines are those of a command that npast started, and sees the end of."""

    def __init__(self, is_live: bool = False, has_launcher: bool = False) -> None:
        self.lives = Lives(splits=has_launcher or not is_live)
        self._is_live = is_live
        self._ollama = OllamaLines(self.lives)
        self._launchers = LauncherLines(self.lives)
        self._system = SystemLines(self.lives)

    def read(self, line: Line) -> bool:
        """Say whether the line told of a run."""
        text, lives = line.text, self.lives
        if text.startswith(_NEVER):
            return False
        if _WORKS.match(text):
            self._works(line)
            return False
        if text.startswith("slot "):
            return False
        if text.startswith("[GIN] "):
            self._answered(line)
            return False
        # One engine's output has no launcher's lines, whatever a verbose log repeats.
        if lives.splits or not any(run.has_begun for run in lives):
            if text.startswith("time=") and (found := MESSAGE.match(text)):
                lives.splits, lives.now_ms = True, line.clock_ms
                self._ollama.read(line, found)
                return True
            is_launchers = not line.process[-1] and text.startswith(("srv ", "["))
            if is_launchers and (now_ms := line.clock_ms) is not None:
                lives.now_ms = now_ms
            if self._launchers.read(line):
                lives.splits = True
                return True
        return self._engine(line) or (not self._is_live and self._system.read(line))

    def read_inside(self, run: RunDraft, start_up: StartUp, line: Line) -> None:
        """Take a line that libllama wrote as it loaded, which its program may not have printed."""
        if fact := FACTS.find(line.text):
            fact.meaning[0](start_up, *fact.values)
            run.seen(line, fact.meaning[1])
        elif not run.is_ready and (clue := clue_in(line.text)):
            run.clues.take(clue, line)

    def _engine(self, line: Line) -> bool:
        text, lives = line.text, self.lives
        if event := _EVENTS.match(text, 0, 2048):
            self._event(line, event)
        elif fact := FACTS.find(text):
            (take, codes), run = fact.meaning, lives.loading(line)
            if not run.start_up.loading_draft:
                take(run.start_up, *fact.values)
                run.seen(line, codes)
        elif clue := clue_in(text.lstrip(".")):  # A load draws its progress in dots.
            run = lives.troubled(line)
            if not run.is_stopping:
                run.last_line = line.number
                run.clues.take(clue, line)
                if text.startswith("ValueError"):
                    run.engine = "llama-cpp-python"
        else:
            started, version, engine = start_of_program(text)
            if started:
                self._started(line, version, engine)
            return started
        return True

    def _started(self, line: Line, version: str | None, engine: Engine | None) -> None:
        run = self.lives.loading(line)
        if run.start_up.file and not run.launcher and self.lives.splits:
            run = self.lives.next(line.process)  # The last load was cut short.
        run.start_up.facts.version = version or run.start_up.facts.version
        run.start_up.engine = engine or run.start_up.engine
        run.seen(line)

    def _event(self, line: Line, event: re.Match[str]) -> None:
        lives = self.lives
        run = lives.current(line.process)
        if event["model"] or event["draft"]:
            run = lives.loading(line)
            run.start_up.loading_draft = bool(event["draft"])
            if event["model"]:
                run.start_up.name_model(valid_text(event["model"]))
            run.seen(line)
        elif event["slots"]:
            run.start_up.loading_draft = False
        elif (event["ready"] or event["kobold"]) and run.launcher != "ollama":
            run = lives.next(line.process) if run.is_over else run
            run.port = run.port or natural(int(event["port"] or -1))
            run.ready(line, run.since_start(line))
            run.used_ms = lives.now_ms
        elif event["stopping"] and run.is_ready:  # It says so after a failed load too.
            run.stopping()
        elif event["sleeping"]:
            run.exited(Exit(0), line.time_ns)
        elif event["mended"] and not run.clues.fatal:
            run.clues.clear()
        elif (event["back_end"] or event["cuda"]) and not run.is_past_loading:
            run.start_up.back_ends.add(event["back_end"] or "CUDA")
            run.seen(line, "cpu_fallback")
        elif event["go"] or event["windows"]:
            run = lives.troubled(line)
            run.clues.note(event[0], line)
            exit = (
                Exit(signal=event["go"])
                if event["go"]
                else exits.by_code(int(event["windows"], 16))
            )
            run.exited(exit, line.time_ns)
        if line.text.startswith(("srv ", "main: ")):
            run.engine = "llama-server"

    def _works(self, line: Line) -> None:
        run = self.lives.current(line.process)
        if run.is_over and not self._is_live:
            run = self.lives.next(line.process)
        if not run.is_over:
            run.ready(line)
            run.used_ms = line.clock_ms if self._is_live else self.lives.now_ms
            if "processing task" not in line.text:
                run.clues.clear()

    def _answered(self, line: Line) -> None:
        """Ollama gives status 200 to a stream that breaks, so that refutes no fatal line."""
        if " POST " in line.text and "| 200 |" in line.text:
            self.lives.now_ms = line.clock_ms
            run = self.lives.current(line.process)
            for one in (run, *self.lives.beside(run)):
                one.used_ms = self.lives.now_ms if not one.is_over else one.used_ms
            if run.is_ready and not (run.is_over or run.clues.fatal):
                run.clues.clear()
