"""llama-server's log, from 2023 to today: sort its lines into tasks, whose slots interleave."""

import re
from collections import deque
from collections.abc import Callable
from typing import Any

from npast.protocol.json_access import Json, decode, first_natural, mapping, natural, string
from npast.protocol.settings import read_settings
from npast.record import Failure, RequestPart, Settings
from npast.sources.logs.draft import Draft, timing
from npast.sources.logs.formats.llama_server.bodies import Bodies
from npast.sources.logs.formats.llama_server.drafting import DraftLines
from npast.sources.logs.formats.llama_server.events import (
    LogEvent,
    from_fields,
    from_text,
    ignored_part,
    slot_context,
)
from npast.sources.logs.formats.llama_server.overlaps import Pace
from npast.sources.logs.formats.llama_server.task import Task
from npast.sources.logs.limits import MAX_OPEN, Unreadable
from npast.sources.logs.lines import Line, valid_text
from npast.sources.logs.program import LogFormat, Program

_TOKEN = re.compile(
    r"n_(?:decoded|gen) = (\d{1,9}), n_remaining = -?\d+, next token: +(\d{1,9})? ?'(.*)'\s*$",
    re.ASCII | re.DOTALL,
)
_ERROR = re.compile(r"task id = (\d{1,9}), error: (.*)", re.ASCII)
_BODY = re.compile(r"(request|response|http: streamed chunk|data stream, to_send): +(?:data: )?")
_CACHE_TIME = re.compile(r"prompt cache update took (\d{1,12}\.\d+) ms", re.ASCII)
_LAUNCHES = ("processing task", "slot is processing task", "is processing")
_STEPS: dict[str, Callable[[Task, Json], None]] = {
    "new prompt": Task.prompted,
    "prompt tokenized": Task.prompted,
    "input truncated": Task.truncated,
    "prompt ingested": Task.ingested,
    "n_past = ": Task.matched,
    "forcing full prompt": Task.started_over,
    "kv cache rm": Task.cache_cut,
    "cached n_tokens": Task.cache_cut,
    "prompt done": Task.prompt_done,
    "prompt processing done": Task.prompt_done,
    "prompt processing": Task.progressed,
    "stop processing": Task.released,
    "slot released": Task.released,
    "released": Task.released,
}
_STEP = re.compile("|".join(_STEPS))
# A task's timings and its response are logged after its slot is released.
_RECENT = 32
_NEAR = 8  # Lines, from the timings to the release.
# Taking these, the most common lines of all, spares every other format a look at them.
_IGNORED = ("que  ", "res  ", "total time =")
_TIMINGS = ("prompt eval time", "eval time", "print_timings:")


class ServerLog(LogFormat):
    name = "llama-server's log"
    advice = (
        "`npast run -- llama-server …` records every token with its probabilities. "
        "Without npast, llama-server logs them with -v, less the probabilities."
    )
    engine = "llama-server"
    tells_of_runs = True
    distinct_opening = r"""slot\ ++[\w()]++:\ id\  | srv\ ++[\w()]++:\  | \{"(?:tid|timestamp)":
        | (?:INFO|VERB)\ \[ | (?:prompt\ )?eval\ time\ = | data\ stream,\ to_send"""
    opening = r"""(?:slot|que|res)\ ++[\w()]++:\  | slot\ \d++[\ :] | (?:WARN|ERR)\ \[
        | total\ time\ = | draft\ acceptance\  | statistics\ ++[\w-]++:\ \#"""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._slots: dict[int | None, Task] = {}
        self._recent: deque[Task] = deque(maxlen=_RECENT)
        self._timed: Task | None = None  # The one that timing lines are about.
        self._bodies = Bodies(
            lambda: (*self._slots.values(), *reversed(self._recent)), self._orphan
        )
        self._drafts = DraftLines()
        self._cache_ms: float | None = None  # For the task that is about to be launched.
        self._ignored: dict[RequestPart, Line] = {}  # Likewise.
        self._pace = Pace()
        self._has_slots = False
        self._streaming = False  # It logs its streams, whose later events get lines of their own.

    def read(self, line: Line) -> bool:
        text = line.text
        if part := ignored_part(text):
            self._ignored[part] = line
        elif event := from_text(text):
            self._take(event, line)
        elif self._streaming and text.startswith("data: "):
            self._body(False, text[6:], line)
        elif text.startswith(_TIMINGS) and (figures := timing(text)):
            self._timing(figures, line)
        elif text.startswith("data stream, to_send"):  # Early in 2025 it had no prefix.
            self._server(LogEvent(text), line)
        else:
            return text.startswith(_IGNORED) or self._drafts.read(text, self._timed, line)
        return True

    def read_json(self, value: Any, line: Line) -> bool:
        event = from_fields(value) if "level" in mapping(value) else None
        if event:
            self._take(event, line)
        return event is not None

    def close(self) -> None:
        if self._ignored:  # The log ends before its task was launched.
            first = next(iter(self._ignored.values()))
            self._add_ignored(self._orphan(None, first))
        for slot in list(self._slots):
            self._retire(slot)

    def _take(self, event: LogEvent, line: Line) -> None:
        message = event.message
        if event.fields:
            line.dated(natural(event.fields.get("timestamp")))
        if message.startswith(("n_decoded", "n_gen", "next token")):
            self._token(event, line)
        elif message.startswith("slot decode token"):
            if not (task := self._task(event, line)).knows_n_past:
                task.decoded(event.values())
        elif message.startswith(_LAUNCHES):
            self._launch(event, line)
        elif step := _STEP.match(message):
            earlier = self._slots.get(None)
            if step[0] == "prompt ingested" and earlier and earlier.ended:
                self._retire(None)
            task = self._task(event, line)
            _STEPS[step[0]](task, event.values())
            if step[0].startswith("prompt "):
                self._processes_prompt(task, line)
        elif message.startswith("n_tokens = ") and "seq_rm" in message:
            self._task(event, line).cache_cut(event.values())
        elif message.startswith(("slot context shift", "context shift")):
            self._task(event, line).shifted(event.values(), line.time_ns)
        elif message.startswith("stopped ") and event.slot is not None:
            task = self._task(event, line)
            task.stopped(message)
            read_settings(event.values(), task.generation.settings)
        elif message.startswith("draft acceptance") and event.task is not None:
            self._drafts.read(message, self._task(event, line), line)
        elif event.task is not None and (not message or timing(message)):
            self._timed = self._task(event, line)
            if figures := timing(message):
                self._timed.timed(*figures, line)
        elif event.task is None:
            self._server(event, line)

    def _timing(self, figures: tuple[bool, float, int], line: Line) -> None:
        """Give timings that name no task to that of the line above, or to the only busy one."""
        task, is_prompt = self._timed, figures[0]
        may_be_prompts = line.number == 1 and "  eval time" not in line.raw
        # Other programs count in runs, which are one fewer.
        if line.text.startswith("eval") and (may_be_prompts or " runs" in line.text):
            raise Unreadable("timings whose start is cut off")
        if not (task and task.lacks_timing(is_prompt)):
            waiting = [t for t in self._slots.values() if t.lacks_timing(is_prompt)]
            named = [t for t in waiting if not t.is_released or line.text.startswith("print")]
            task = named[0] if len(named) == 1 else None
        if task is None:
            self._retire(None)
            task = self._slots[None] = self._new(None, None, line)
        self._timed = task
        task.seen(line)
        task.timed(*figures, line)

    def _server(self, event: LogEvent, line: Line) -> None:
        message = event.message
        if message.startswith(("initializing", "new slot")):
            values, facts = event.values(), self.program.loading(line).facts
            self._has_slots = True
            facts.n_slots = natural(values.get("n_slots")) or facts.n_slots
            facts.n_ctx = slot_context(values) or facts.n_ctx
        elif message == "build info" and (build := natural(event.values().get("build"))):
            self.program.loading(line).facts.version = f"b{build}"
        elif message.startswith("got exception: "):
            self._refused(message[15:], line)
        elif message.startswith("cancel task"):
            task = self._by_id(natural(event.values().get("id_task")))
            if task and not task.ended and task.generation.outcome == "interrupted":
                task.generation.outcome = "cancelled"
        elif message.startswith("selected slot"):
            self._cache_ms = None
        elif took := _CACHE_TIME.match(message):
            self._cache_ms = float(took[1])
        elif error := _ERROR.match(message):
            self._cache_ms = None  # That task may never be launched.
            self._failed(int(error[1]), error[2], line)
        elif event.fields is not None:
            for name in ("to_send", "response", "request"):
                text = (string(event.fields.get(name)) or "").removeprefix("data: ")
                self._body(name == "request", text, line)
        elif body := _BODY.match(message):
            self._streaming |= "stream" in body[1]
            self._body(body[1] == "request", message[body.end() :], line)

    def _refused(self, body: str, line: Line) -> None:
        """A request that the server could not read never becomes a task."""
        said = mapping(decode(valid_text(body, "replace")))
        error = mapping(said.get("error")) or said
        draft, kind = self.begin(line, Draft), string(error.get("type")) or ""
        draft.generation.outcome = "rejected" if error.get("code") == 400 else "error"
        draft.generation.error = Failure(
            type=kind if re.fullmatch(r"[a-z_]{1,40}", kind) else "server_error",
            message=string(error.get("message")),
        )
        self._ignored.pop("tools", None)
        self.program.offer(draft)
        self.program.finish(draft)

    def _failed(self, id: int, message: str, line: Line) -> None:
        task = self._by_id(id)
        if task is None and len(self._slots) < MAX_OPEN:  # Its slot is named at its release.
            task = self._slots[-1 - id] = self._new(None, id, line)
        if task:
            task.failed(message)

    def _token(self, event: LogEvent, line: Line) -> None:
        fields = event.fields
        if fields is not None:
            number = first_natural(fields.get("n_decoded"), fields.get("num_tokens_predicted"))
            id, text = natural(fields.get("token")), string(fields.get("token_text"))
        elif found := _TOKEN.match(event.message):
            number, id, text = int(found[1]), int(found[2]) if found[2] else None, found[3]
        elif "next token" in event.message:
            raise Unreadable("a token that is cut off")
        else:
            self._task(event, line).progress.done = True  # A report of progress.
            return
        if text is None:
            raise Unreadable("a token without its text")
        task = self._task(event, line)
        if event.task is None and number == 1 and task.generation.tokens:  # No line parts them.
            self._retire(task.generation.slot)
            task = self._task(event, line)
        special = None if id is None else self.program.start_up.special.get(id)
        task.sampled(
            number, id, text or special or "", special is not None or not text, line.time_ns
        )
        if fields and fields.get("has_next_token") is False:
            task.ended = True
            for reason in ("eos", "word", "limit"):
                if fields.get(f"stopped_{reason}") is True:
                    task.stopped(reason)
                    break

    def _body(self, is_request: bool, text: str, line: Line) -> None:
        if not is_request:
            self._bodies.response(text, line, not self._has_slots or len(self._recent) < _RECENT)
        elif not self._has_slots:
            self._bodies.request(text, line)

    def _launch(self, event: LogEvent, line: Line) -> None:
        # One thread writes these lines, so those that have ended will get no more.
        for slot in [slot for slot, task in self._slots.items() if task.ended]:
            self._retire(slot)
        self._retire(event.slot)
        task = self._task(event, line)
        task.launched, task.launched_ms = True, line.uptime_ms
        self._processes_prompt(task, line)
        self._add_ignored(task)
        if self._cache_ms:
            task.spent(cache=self._cache_ms)
        self._cache_ms = None
        task.generation.settings, self.program.sampler = self.program.sampler, Settings()

    def _processes_prompt(self, task: Task, line: Line) -> None:
        for other in self._slots.values():
            if other is not task and not other.ended:
                other.ran_beside(task, line)

    def _add_ignored(self, task: Task) -> None:
        for part, line in self._ignored.items():
            task.ignored += (part,)
            task.shown_by("request_part_ignored", line)
        self._ignored = {}

    def _task(self, event: LogEvent, line: Line) -> Task:
        task = self._slots.get(event.slot) if event.slot is not None else self._only_task()
        if task is None or (event.task is not None and task.id not in (None, event.task)):
            self._retire(event.slot)
            if len(self._slots) >= MAX_OPEN:
                raise Unreadable(f"more than {MAX_OPEN} slots")
            task = self._task_without_slot(event, line) or self._new(event.slot, event.task, line)
            task.id, task.generation.slot = event.task, event.slot
            self._slots[event.slot], self._has_slots = task, True
        task.seen(line)
        return task

    def _task_without_slot(self, event: LogEvent, line: Line) -> Task | None:
        """Find the task that this release is for, if the log began at its error or timings."""
        if event.task is not None and -1 - event.task in self._slots:
            return self._slots.pop(-1 - event.task)
        task = self._slots.get(None)
        is_release = event.message.startswith(("stop processing", "released"))
        if task and is_release and not task.is_released and line.number - task.last_line < _NEAR:
            return self._slots.pop(None)
        return None

    def _only_task(self) -> Task | None:
        """Find the task for a line that names no slot, as in old builds. Only one may be busy."""
        tasks = list(self._slots.values())
        busy = [task for task in tasks if not task.ended]
        if len(busy) > 1:
            raise Unreadable("no slot is named, and several are at work")
        return (busy or tasks)[-1] if tasks else None

    def _by_id(self, id: int | None) -> Task | None:
        return next((task for task in self._slots.values() if task.id == id), None)

    def _new(self, slot: int | None, id: int | None, line: Line) -> Task:
        task = self.begin(line, Task)
        task.id, task.generation.slot, task.stamp = id, slot, f"{id} {task.stamp}"
        task.pace = self._pace
        self.program.offer(task)
        return task

    def _orphan(self, slot: int | None, line: Line) -> Task:
        task = self._new(slot, None, line)
        self._keep(task)
        return task

    def _retire(self, slot: int | None) -> None:
        if task := self._slots.pop(slot, None):
            self._keep(task)

    def _keep(self, task: Task) -> None:
        self._timed = None if task is self._timed else self._timed
        self._recent.append(task)
        self.program.finish(task)
