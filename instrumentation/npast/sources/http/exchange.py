"""One traced request: its answers, their recordings, and how each ended."""

import asyncio
import re
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from npast.pipeline import health
from npast.pipeline.pacing import give_way
from npast.pipeline.recorder import Recorder, Recording
from npast.protocol.chat import Reply
from npast.protocol.json_access import Json, decode, decode_lazily, mappings, string
from npast.protocol.llama_server import requests, sse
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.requests import Additions
from npast.protocol.llama_server.updates import Update, read_updates
from npast.protocol.settings import read_settings, without_sampling
from npast.record import Failure, Generation, Outcome, Settings
from npast.sources.http.swapper import Swapper
from npast.sources.http.upstream import Facts, Upstream

# Work on more than this goes to a thread, so that it holds up no other stream.
_MANY_BYTES, _MANY_TOKENS = 100_000, 500

TAG_HEADER = "x-npast-request"  # native/tap_requests.h reads it.
LOADED = "It waited for its model to be loaded."
_REFUSED = "The server refuses such a request if npast adds {}, so it went without."
_REWRITTEN = (
    "llama-swap can rewrite a request, and the server did not say which sampling settings it "
    "used, so they are left out. `npast run` sees them."
)


class Request(NamedTuple):
    recorder: Recorder
    upstream: Upstream
    route: str
    body: Json
    headers: Mapping[str, str]
    swapper: Swapper
    size: int  # Of the body, in bytes.
    path_model: str | None  # The model that its path names.
    authorised: bool  # It is known to have a key that the server takes, or to need none.

    @property
    def model(self) -> str | None:
        """Only to ask a router or a swapper about: it is no label."""
        return self.path_model or string(self.body.get("model"))


class Exchange:
    """Subclasses say where the tokens come from."""

    additions = Additions()
    tag: int | None = None  # Goes with the request, for the tap to know it by.

    def __init__(self, request: Request) -> None:
        self._request = request
        self._recorder, self._upstream = request.recorder, request.upstream
        self.route, self.body, self.headers = request.route, request.body, request.headers
        self.model = request.model
        self._authorised, self._turned_away = request.authorised, False
        self._received: Json | None = None  # The body as the engine got it, if that is known.
        self.prompts, self.per_prompt = self._shape(self.body)
        self.ending: tuple[Outcome, Failure | None] = ("cancelled", None)
        self.facts = (request.swapper if request.swapper.found else self._upstream).known(
            self.model
        )
        self._fields = requests.response_fields(self.route, self.body)
        self._last = 0
        self._ended_ns: dict[Answer, int] = {}  # For the client. The engine may go on.
        count = len(self.prompts) * self.per_prompt
        self.answers = [
            self._answer() for _ in range(count if count <= requests.MAX_ANSWERS else 1)
        ]
        # The others are recorded once the server takes them up, so a refusal costs one record.
        first = self.answers[0]
        self._recordings: dict[Answer, Recording] = {
            first: self._recorder.start(first.generation, self.headers, self.body, request.size)
        }
        self.epoch_ns = self._recordings[first].epoch_ns
        for answer in self.answers:
            answer.generation.start_ns = first.generation.start_ns
        self._learning = asyncio.create_task(self._learn())

    @property
    def trace_id(self) -> str | None:
        return self.answers[0].generation.trace_id

    @property
    def added(self) -> set[str]:
        """The names of the keys and the header by which the request differs from the client's."""
        return self.additions.keys | ({TAG_HEADER} if self.tag else set())

    def withhold(self, names: Collection[str]) -> None:
        self.additions = self.additions.without(names)
        self.tag = None if TAG_HEADER in names else self.tag

    def note_refusal(self, names: Collection[str]) -> None:
        self._note(_REFUSED.format(" and ".join(sorted(names))))

    def additions_may_explain(self, status: int) -> bool:
        """Whether `added` can be why the request failed. A header can only get it turned away."""
        return bool(self.additions) or 400 <= status < 500

    @property
    def outlives_client(self) -> bool:
        """The server goes on after a disconnect, and keeps the stream for the client's return."""
        return bool(self.headers.get("x-conversation-id") and self.facts.resumes)

    def answered(self, status: int) -> None:
        self._turned_away = status in (401, 403)
        self._authorise(not self._turned_away)

    def admit(self) -> None:
        """As far as the proxy can tell, a slot is free for it."""
        self._recordings[self.answers[0]].admit()

    def passed(self, events: bytes) -> bytes:
        """Record whole events of a stream, and give what the client should get of them."""
        passed = sse.PAYLOAD.sub(self._passed_field, events)
        self.record_begun()
        return passed

    async def passed_whole(self, data: bytes) -> bytes:
        """The same for a response that is not streamed."""
        if len(data) < _MANY_BYTES:
            return self._passed(data, decode(data))
        return await asyncio.to_thread(lambda: self._passed(data, decode_lazily(data, give_way)))

    def record_begun(self) -> None:
        for answer in self.answers[1:]:
            if answer.begun or answer.generation.admitted_ns or answer.generation.tokens:
                self._record(answer)

    def close(self, outcome: Outcome, error: Failure | None) -> None:
        """The response is over. `outcome` is for those answers that the server did not finish."""
        self.ending = outcome, error
        with health.guard("proxy"):
            self._closed()
        for answer in self.answers:
            answer.generation.end_ns = answer.generation.end_ns or self._now_ns()
            self._ended_ns[answer] = answer.generation.end_ns

    async def finish(self) -> None:
        """Complete the records, after `close`."""
        try:
            with health.guard("proxy"):
                await self._learning
                if self.facts.name is None and any(answer.begun for answer in self.answers):
                    # A router has only now loaded the model.
                    self._adopt(await self._ask_facts())
                await self._complete()
        finally:
            self.record_begun()
            self._blame_the_long_prompt()
            for answer, recording in self._recordings.items():
                if self._may_be_rewritten and answer.begun and not answer.details:
                    answer.generation.notes.append(_REWRITTEN)
                texts = answer.texts_by_kind
                content, reasoning = texts.get("content", ""), texts.get("reasoning", "")
                reply = Reply(content, reasoning, self._ended_ns.get(answer))
                answer.generation.tool_calls = answer.calls.whole()
                recording.finish(*self._ending_of(answer), reply)

    def _note(self, note: str) -> None:
        for answer in self.answers:
            answer.generation.notes.append(note)

    def _authorise(self, authorised: bool) -> None:
        """No text of a request reaches a sink until the server is known to let its client in."""
        self._authorised = authorised
        for answer in self.answers:
            answer.generation.redacted = not authorised

    @property
    def _may_be_rewritten(self) -> bool:
        """llama-swap's filters do not apply on a model's own path."""
        request = self._request
        return bool(request.swapper.found) and not request.path_model and self._received is None

    def _record(self, answer: Answer) -> None:
        if answer in self._recordings:
            return
        first, headers = self.answers[0].generation, self.headers
        if first.trace_id and not first.parent_span_id:
            # It joins the first one's trace, whose id the client gets.
            parent = f"00-{first.trace_id}-{first.span_id}-0{first.sampled:d}"
            headers = {k.lower(): v for k, v in headers.items()} | {"traceparent": parent}
        self._recordings[answer] = self._recorder.start(
            answer.generation, headers, self.body, self._request.size
        )

    def _blame_the_long_prompt(self) -> None:
        """A list of prompts is refused as a whole, with the length of one that does not fit."""
        if len(self.prompts) == 1:
            return
        too_long = []
        for answer in self.answers:
            prompt = answer.generation.prompt
            if answer.error and prompt.original_count == len(prompt.tokens):
                too_long.append(answer)
            elif answer.error:
                prompt.original_count = None
        if too_long:
            self._record(too_long[0])

    def _ending_of(self, answer: Answer) -> tuple[Outcome, Failure | None]:
        if answer.final:
            return "ok", None
        if answer.error:
            refused = self.ending[0] == "rejected" or answer.generation.prompt.original_count
            return "rejected" if refused else "error", answer.error
        return self.ending

    def _updated(self, index: int, update: Update, time_ns: int) -> None:
        """The answer at `index` has taken this update."""

    def _closed(self) -> None:
        """`ending` is now set."""

    async def _complete(self) -> None:
        """Bring the records to their final state."""

    async def _learn(self) -> None:
        """Runs beside the request, and never delays it."""
        if not self._authorised and await self._upstream.takes_key(self.headers):
            self._authorise(not self._turned_away)
        self._adopt(await self._ask_facts())

    async def _ask_facts(self) -> Facts:
        return await self._upstream.facts(self.headers, self.model)

    def _shape(self, body: Json) -> tuple[list[Any], int]:
        """Its prompts, and how many answers each gets."""
        return requests.prompts(self.route, body), requests.answers_per_prompt(body)

    @staticmethod
    async def _apart(answer: Answer, work: Callable[[], None]) -> None:
        """Do work that takes time for each token of this answer."""
        if max(answer.count or 0, len(answer.generation.tokens)) > _MANY_TOKENS:
            await asyncio.to_thread(work)
        else:
            work()

    def _now_ns(self) -> int:
        return self.epoch_ns + time.monotonic_ns()

    def _passed_field(self, field: re.Match[bytes]) -> bytes:
        name, value = field.groups()
        passed = self._passed(value, decode(value), failure=name == b"error")
        return field[0] if passed is value else field[0].removesuffix(value) + passed

    def _passed(self, data: bytes, part: Any, failure: bool = False) -> bytes:
        if part is None:
            return data
        try:  # Not `health.guard`, which would cost too much for each chunk.
            try:
                self._read({"error": part} if failure else part)
            finally:
                if self.additions:
                    self.additions.remove_from(part)
                    data = msgspec.json.encode(part)
        except Exception as error:
            health.failed("proxy", error)
        return data

    def _read(self, part: Any) -> None:
        now = self._now_ns()
        if self._fields and not self.additions.fields:
            # The server left out what the client did not ask for.
            part = [{"content": ""} | b for b in mappings(part if type(part) is list else [part])]
        for update in self._read_updates(part):
            if update.error:
                for answer in self.answers:
                    if not answer.final:
                        answer.add(update)
                continue
            self._last = self._last if update.index is None else update.index
            if self._last < len(self.answers):
                answer = self.answers[self._last]
                answer.add(update)
                if update.final:
                    answer.generation.end_ns = now
                self._updated(self._last, update, now)

    def _read_updates(self, part: Any) -> list[Update]:
        return read_updates(part)

    def _adopt(self, facts: Facts) -> None:
        if facts is not self.facts and facts.name:
            self.facts = facts
            for answer in self.answers:
                self._describe(answer.generation, settings=not answer.details)

    def _describe(self, generation: Generation, settings: bool = True) -> None:
        generation.model = self.facts.name
        generation.runtime = replace(self.facts.runtime)
        if settings:
            generation.settings = Settings()
            # The defaults' "stream" is that of no request.
            read_settings(self.facts.defaults | {"stream": False}, generation.settings)
            read_settings(self._received or self.body, generation.settings, "llama-server")
            if self._may_be_rewritten:
                generation.settings = without_sampling(generation.settings)

    def _answer(self) -> Answer:
        operation = requests.operation(self.route)
        generation = Generation(
            capture="http", engine="llama-server", operation=operation, route=self.route
        )
        generation.redacted = not self._authorised
        self._describe(generation)
        answer = Answer(generation)
        answer.withholds_text = bool(self._fields) and "content" not in self._fields
        return answer
