"""llama-server's log, from 2023 to today: sort its lines into tasks, whose slots interleave."""

import re
from collections import deque
from collections.abc import Callable

from npast.protocol.llama_server.updates import read_updates
from npast.protocol.loose import Json, first_natural, mapping, mappings, natural, string
from npast.protocol.settings import read_settings
from npast.record import Generation, Settings
from npast.sources.logs.banner import Banner
from npast.sources.logs.draft import Draft, sampler_settings, timing
from npast.sources.logs.formats.llama_server.events import Event, from_text
from npast.sources.logs.formats.llama_server.task import Task
from npast.sources.logs.formats.saved import Saved
from npast.sources.logs.limits import MAX_OPEN, Unreadable
from npast.sources.logs.lines import Line
from npast.sources.logs.values import opens_json, values_in

_TOKEN = re.compile(
    r"n_(?:decoded|gen) = (\d{1,9}), n_remaining = -?\d+, next token: +(\d{1,9})? ?'(.*)'\s*$",
    re.ASCII | re.DOTALL,
)
_ERROR = re.compile(r"task id = (\d{1,9}), error: (.*)", re.ASCII)
_BODY = re.compile(r"(request|response|http: streamed chunk|data stream, to_send): +(?:data: )?")
_LAUNCHES = ("processing task", "slot is processing task", "is processing")
_STEPS: dict[str, Callable[[Task, Json], None]] = {
    "new prompt": Task.prompted,
    "prompt tokenized": Task.prompted,
    "input truncated": Task.truncated,
    "prompt ingested": Task.ingested,
    "kv cache rm": Task.cache_cut,
    "cached n_tokens": Task.cache_cut,
    "stop processing": Task.released,
    "slot released": Task.released,
    "released": Task.released,
}
_STEP = re.compile("|".join(_STEPS))
# A task's timings and its response are logged after its slot is released.
_RECENT = 32


class ServerLog:
    name = "llama-server's log"

    def __init__(self, banner: Banner, done: list[Draft]) -> None:
        self._banner = banner
        self._done = done
        self._slots: dict[int | None, Task] = {}
        self._recent: deque[Task] = deque()
        self._timed: Task | None = None  # The one that timing lines are about.
        self._settings = Settings()  # For the next task.
        self._has_slots = False
        self._streaming = False  # It logs its streams, whose later events get lines of their own.

    def read(self, line: Line) -> bool:
        if self._streaming and line.text.startswith("data: "):
            self._body(False, line.text[6:], line.time_ns, line.stamp)
            return True
        if event := from_text(line.text):
            stamp = natural(mapping(event.fields).get("timestamp"))
            self.take(event, line.time_ns or (stamp and stamp * 10**9), line.stamp)
            return True
        task = self._timed or (self._slots and self._sole(None))
        if task and "eval time" in line.text and (figures := timing(line.text)):
            task.timed(*figures)
            return True
        return self._has_slots and sampler_settings(line.text, self._settings)

    def take(self, event: Event, time_ns: int | None, stamp: str) -> None:
        message = event.message
        if message.startswith(("n_decoded", "n_gen", "next token")):
            self._token(event, time_ns, stamp)
        elif message.startswith("slot decode token"):
            if not (task := self._task(event, time_ns, stamp)).is_placed:
                task.decoded(event.values())
        elif message.startswith(_LAUNCHES):
            self._launch(event, time_ns, stamp)
        elif step := _STEP.match(message):
            if (
                step[0] == "prompt ingested"
                and (earlier := self._slots.get(None))
                and earlier.ended
            ):
                self._retire(None)
            _STEPS[step[0]](self._task(event, time_ns, stamp), event.values())
        elif message.startswith(("slot context shift", "context shift")):
            self._task(event, time_ns, stamp).shifted(event.values(), time_ns)
        elif message.startswith("stopped ") and event.slot is not None:
            task = self._task(event, time_ns, stamp)
            task.stopped(message)
            read_settings(event.values(), task.generation.settings)
        elif event.task is not None and (not message or timing(message)):
            self._timed = self._task(event, time_ns, stamp)
            if figures := timing(message):
                self._timed.timed(*figures)
        elif event.task is None:
            self._server(event, time_ns, stamp)

    def close(self) -> None:
        for slot in list(self._slots):
            self._retire(slot)
        while self._recent:
            self._finish()

    def _server(self, event: Event, time_ns: int | None, stamp: str) -> None:
        message, banner = event.message, self._banner
        if message.startswith(("initializing", "new slot")):
            values, facts = event.values(), banner.facts
            self._has_slots, banner.loading_draft = True, False
            facts.n_slots = natural(values.get("n_slots")) or facts.n_slots
            facts.n_ctx = (
                first_natural(values.get("n_ctx_slot"), values.get("n_ctx")) or facts.n_ctx
            )
        elif message.startswith("sampler params"):
            self._has_slots = True
        elif message.startswith("loading draft model"):
            banner.loading_draft = True
        elif message.startswith("loading model '"):
            banner.name_model(message[15:].rstrip().removesuffix("'"))
        elif message == "build info" and (build := natural(event.values().get("build"))):
            banner.restart(f"b{build}")
        elif message.startswith("cancel task"):
            task = self._by_id(natural(event.values().get("id_task")))
            if task and not task.ended and task.generation.outcome == "interrupted":
                task.generation.outcome = "cancelled"
        elif error := _ERROR.match(message):
            if task := self._by_id(int(error[1])):
                task.failed(error[2])
        elif event.fields is not None:
            for name in ("to_send", "response", "request"):
                text = (string(event.fields.get(name)) or "").removeprefix("data: ")
                self._body(name == "request", text, time_ns, stamp)
        elif body := _BODY.match(message):
            self._streaming |= "stream" in body[1]
            self._body(body[1] == "request", message[body.end() :], time_ns, stamp)

    def _token(self, event: Event, time_ns: int | None, stamp: str) -> None:
        fields = event.fields
        if fields is not None:
            number = first_natural(fields.get("n_decoded"), fields.get("num_tokens_predicted"))
            id, text = natural(fields.get("token")), string(fields.get("token_text"))
        elif found := _TOKEN.match(event.message):
            number, id, text = int(found[1]), int(found[2]) if found[2] else None, found[3]
        elif "next token" in event.message:
            raise Unreadable("a token that is cut off")
        else:
            return  # A report of progress.
        if text is None:
            raise Unreadable("a token without its text")
        task = self._task(event, time_ns, stamp)
        if event.task is None and number == 1 and task.generation.tokens:  # No line parts them.
            self._retire(task.generation.slot)
            task = self._task(event, time_ns, stamp)
        special = None if id is None else self._banner.special.get(id)
        task.sampled(number, id, text or special or "", special is not None or not text, time_ns)
        if fields and fields.get("has_next_token") is False:
            task.ended = True
            for reason in ("eos", "word", "limit"):
                if fields.get(f"stopped_{reason}"):
                    task.stopped(reason)
                    break

    def _body(self, is_request: bool, text: str, time_ns: int | None, stamp: str) -> None:
        if is_request and not self._has_slots and opens_json(text):
            self._request(mapping(values_in(text)[0]), time_ns, stamp)
        elif not is_request and '"generation_settings"' in text and opens_json(text):
            value = values_in(text)[0]
            for body in mappings(value if isinstance(value, list) else [value]):
                self._response(body, time_ns, stamp)

    def _request(self, body: Json, time_ns: int | None, stamp: str) -> None:
        """All that is left of a request whose own lines were cut from the log."""
        prompt = string(body.get("prompt"))
        if prompt and not any(prompt == _prompt_of(task) for task in self._recent):
            task = self._new(None, None, time_ns, stamp)
            task.generation.prompt.text = prompt
            read_settings(body, task.generation.settings)
            self._keep(task)

    def _response(self, body: Json, time_ns: int | None, stamp: str) -> None:
        updates = read_updates(body)
        if not updates or not updates[0].details or updates[0].error:
            return
        saved = Saved(body)
        saved.take(updates[0], body)
        saved.close()
        other, count = saved.generation, natural(saved.answer.details.get("tokens_predicted"))
        for task in (*self._slots.values(), *reversed(self._recent)):
            own = task.generation
            same_slot = own.slot == other.slot or own.slot is None
            same_count = (
                count == len(own.tokens) if own.tokens else task.ended and task.count is None
            )
            if same_slot and same_count and not task.response:
                break
        else:
            if self._has_slots and len(self._recent) >= _RECENT:
                return  # Its task is already written.
            task = self._new(other.slot, None, time_ns, stamp)
            task.generation.timings = other.timings
            task.generation.prompt.cached = other.prompt.cached
            self._keep(task)
        task.response = saved
        # Where the log's start was cut off, this is all that it says of the server.
        self._banner.facts.n_ctx = self._banner.facts.n_ctx or other.runtime.n_ctx
        self._banner.model = self._banner.model or other.model

    def _launch(self, event: Event, time_ns: int | None, stamp: str) -> None:
        self._retire(event.slot)
        task = self._task(event, time_ns, stamp)
        task.generation.settings, self._settings = self._settings, Settings()

    def _task(self, event: Event, time_ns: int | None, stamp: str) -> Task:
        task = self._slots.get(event.slot) if event.slot is not None else self._sole(event)
        if task is None or (event.task is not None and task.id not in (None, event.task)):
            self._retire(event.slot)
            if len(self._slots) >= MAX_OPEN:
                raise Unreadable(f"more than {MAX_OPEN} slots")
            task = self._slots[event.slot] = self._new(event.slot, event.task, time_ns, stamp)
            self._has_slots = True
        task.seen_at(time_ns)
        return task

    def _sole(self, event: Event | None) -> Task | None:
        """Old builds do not name the slot, which is fine as long as only one is at work."""
        tasks = list(self._slots.values())
        busy = [task for task in tasks if not task.ended]
        if len(busy) > 1 and event is not None:
            raise Unreadable("no slot is named, and several are at work")
        return busy[0] if len(busy) == 1 else tasks[-1] if tasks and not busy else None

    def _by_id(self, id: int | None) -> Task | None:
        return next((task for task in self._slots.values() if task.id == id), None)

    def _new(self, slot: int | None, id: int | None, time_ns: int | None, stamp: str) -> Task:
        banner = self._banner
        generation = Generation(
            capture="log",
            engine="llama-server",
            model=banner.model,
            slot=slot,
            runtime=banner.runtime,
        )
        task = Task(generation, id, f"{id} {stamp}")
        task.seen_at(time_ns)
        return task

    def _retire(self, slot: int | None) -> None:
        if task := self._slots.pop(slot, None):
            self._keep(task)

    def _keep(self, task: Task) -> None:
        self._recent.append(task)
        if len(self._recent) > _RECENT:
            self._finish()

    def _finish(self) -> None:
        task = self._recent.popleft()
        self._timed = None if task is self._timed else self._timed
        generation = task.generation
        generation.runtime.n_ctx = generation.runtime.n_ctx or self._banner.facts.n_ctx
        generation.model = generation.model or self._banner.model
        task.close()
        self._done.append(task)


def _prompt_of(task: Task) -> str | None:
    return (task.response or task).generation.prompt.text
