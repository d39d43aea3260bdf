"""One traced request: its answers, their recordings, and how each ended.

An exchange reads the response in its server's dialect. A `ModelFinder` tells it which model
answered, and a `TokenSource` gives it the tokens. Any of the one goes with any of the other.
"""

import asyncio
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from npast.pipeline import health
from npast.pipeline.clock import epoch_ns
from npast.pipeline.recorder import Recorder, Recording
from npast.pipeline.sink import SpanIds
from npast.protocol.chat import Reply
from npast.protocol.dialect import Dialect
from npast.protocol.json_access import Json, decode_lazily, mappings
from npast.protocol.llama_server import sse
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.requests import response_fields
from npast.protocol.llama_server.updates import Update
from npast.protocol.routes import Route
from npast.protocol.settings import without_sampling
from npast.record import Failure, Generation, Outcome
from npast.sources.http.front import Front
from npast.sources.http.messages import Answered
from npast.sources.http.upstream import Facts

LOADED = "It waited for its model to be loaded."
_REWRITTEN = (
    "llama-swap can rewrite a request, and the server did not say which sampling settings it "
    "used, so they are left out. `npast run` sees them."
)
_MAX_ANSWERS = 1024
# An embedding's count stands before or after megabytes of numbers, which are not worth parsing.
_COUNT = re.compile(rb'[{,]"(?:prompt_tokens|prompt_eval_count)":(\d{1,9})[,}]')
_END_BYTES = 1024
_ORDER_SECONDS = 1


class Request(NamedTuple):
    dialect: Dialect
    route: Route
    body: Json
    size: int  # Of the body, in bytes.
    headers: Mapping[str, str]
    model: str | None  # As the client names it. It is only to ask the server about: no label.
    names_model_in_path: bool
    sent_ns: int  # On the monotonic clock.


class ModelFinder:
    """Finds the model that serves a request. This one asks a llama-server or its router."""

    def __init__(self, exchange: "Exchange") -> None:
        self._exchange, self._request, self._front = exchange, exchange.request, exchange.front

    def known(self) -> Facts:
        """What can be said at once."""
        return self._front.known(self._request.model)

    async def find(self) -> Facts:
        return await self._front.upstream.facts(self._request.headers, self._request.model)

    @property
    def pid(self) -> int | None:
        """The process that has the request, if that is known."""
        return None

    def closed(self) -> None:
        """The exchange's `ending` is now set."""

    async def complete(self) -> None:
        """Add what it knows to the records, whose tokens are complete."""


class TokenSource:
    """Fills in a request's prompt and tokens. This one has none, as for embeddings."""

    is_tapped = False  # It knows when the engine began, and when each token was sampled.

    def __init__(self, exchange: "Exchange") -> None:
        self._exchange, self._request = exchange, exchange.request

    def describe(self, generation: Generation) -> None:
        """Add what it knows of the engine."""

    async def learn(self) -> None:
        """Runs beside the request, once its model is found."""

    def updated(self, index: int, update: Update, time_ns: int) -> None:
        """The answer at `index` has taken this update."""

    def closed(self) -> None:
        """The exchange's `ending` is now set."""

    async def complete(self) -> None:
        """Bring the records' tokens to their final state."""


class Exchange:
    """Call `begin`, then `answered` and `read` as the response comes, then `close` and `finish`.

    `authorised` says that the client is known to have a key that the server takes, or to need none.
    """

    def __init__(
        self, request: Request, front: Front, recorder: Recorder, authorised: bool
    ) -> None:
        self.request, self.front, self.top_k = request, front, recorder.top_k
        self.epoch_ns = epoch_ns()
        self.facts = Facts()
        self.ending: tuple[Outcome, Failure | None] = ("cancelled", None)
        self.ended_ns: int | None = None  # On the monotonic clock.
        self.is_closed, self.has_begun = asyncio.Event(), asyncio.Event()
        self.prompts, self.per_prompt = request.dialect.shape(request.route, request.body)
        self._recorder = recorder
        self._authorised, self._turned_away = authorised, False
        self._received: Json | None = None  # The body as the engine got it, if that is known.
        self._fields = response_fields(request.route, request.body)
        self._lacks_fields = False
        self._events: sse.Events | None = None  # Of a stream.
        self._whole: list[bytes] = []
        self._last = 0  # The index of the answer that the latest chunk was for.
        self._recordings: dict[Answer, Recording] = {}
        self._ended_ns: dict[Answer, int] = {}  # For the client. The engine may go on.
        count = len(self.prompts) * self.per_prompt
        self.answers = [self._answer() for _ in range(count if count <= _MAX_ANSWERS else 1)]

    def begin(self, finder: ModelFinder, tokens: TokenSource, span: SpanIds | None) -> None:
        self._finder, self.tokens = finder, tokens
        self.facts = finder.known()
        self._describe()
        # The others are recorded once the server takes them up, so a refusal costs one record.
        self._record(self.answers[0], self.request.headers, span)
        self._learning = asyncio.create_task(self._learn())

    @property
    def engine_pid(self) -> int | None:
        return self._finder.pid

    @property
    def has_failed(self) -> bool:
        """Whether it ended by the server's fault."""
        outcome = self.ending[0]
        return outcome == "error" or (outcome != "rejected" and bool(self.answers[0].error))

    def admit(self, time_ns: int) -> None:
        """As far as the order of requests shows, a slot is free for it."""
        first = self.answers[0].generation
        first.admitted_ns = first.admitted_ns or self.epoch_ns + time_ns

    def adopt_received(self, body: Json) -> None:
        """Take the settings from the request as the engine got it."""
        self._received = body
        self._describe()

    def answered(self, answered: Answered) -> None:
        self._turned_away = answered.status in (401, 403)
        self._authorise(not self._turned_away)
        self._lacks_fields = bool(self._fields) and not answered.has_all_fields
        if answered.framing != "whole":
            self._events = sse.Events(lines=answered.framing == "lines")
        for answer in self.answers:
            answer.generation.notes += answered.notes
            answer.generation.probs_added = answered.probs_added and answered.status == 200

    def read(self, parts: list[bytes], times_ns: list[int]) -> None:
        if self._events is None:
            self._whole += parts
            return
        if self.tokens.is_tapped:  # Many at a time cost a fraction of each by itself.
            parts, times_ns = [b"".join(parts)], times_ns[-1:]
        for part, time_ns in zip(parts, times_ns, strict=True):
            for payload, is_error in self._events.payloads(part):
                chunk = decode_lazily(payload)
                self._read({"error": chunk} if is_error else chunk, self.epoch_ns + time_ns)
        if self.answers[0].begun:
            self.has_begun.set()
        self.record_begun()

    def record_begun(self) -> None:
        for answer in self.answers[1:]:
            if answer.begun or answer.generation.admitted_ns or answer.generation.tokens:
                self._record_further(answer)

    def close(self, time_ns: int, outcome: Outcome, error: Failure | None) -> None:
        """The response is over. `outcome` is for those answers that the server did not finish."""
        self.ending, self.ended_ns = (outcome, error), time_ns
        with health.guard("proxy"):
            self._read_whole(self.epoch_ns + time_ns)
        for answer in self.answers:
            answer.generation.end_ns = answer.generation.end_ns or self.epoch_ns + time_ns
            self._ended_ns[answer] = answer.generation.end_ns
        self.is_closed.set()
        self.has_begun.set()
        self._finder.closed()
        self.tokens.closed()

    async def finish(self, add_run: Callable[[], None], after: asyncio.Task[None] | None) -> None:
        """`add_run` is called once all else is known. `after` finishes the request that ended
        before: findings compare this one with that, so its record should be whole first."""
        try:
            with health.guard("proxy"):
                await self._learning
                if self.facts.name is None and any(answer.begun for answer in self.answers):
                    self._adopt(await self._finder.find())  # A router has only now loaded it.
                await self.tokens.complete()
                await self._finder.complete()
                if after and not after.done():
                    await asyncio.wait([after], timeout=_ORDER_SECONDS)
        finally:
            self.record_begun()
            self._blame_the_long_prompt()
            with health.guard("runs"):
                add_run()
            for answer, recording in self._recordings.items():
                if self._may_be_rewritten and answer.begun and not answer.details:
                    answer.generation.notes.append(_REWRITTEN)
                texts = answer.texts_by_kind
                content, reasoning = texts.get("content", ""), texts.get("reasoning", "")
                reply = Reply(content, reasoning, self._ended_ns.get(answer))
                answer.generation.tool_calls = answer.calls.whole()
                answer.adopt_drafts()
                recording.finish(*self._ending_of(answer), reply)
            # They refer back to this, so its tokens would stay until the next full collection.
            del self._finder, self.tokens

    def _answer(self) -> Answer:
        dialect, route = self.request.dialect, self.request.route
        generation = Generation(
            capture="http", engine=dialect.engine, operation=route.operation, route=route.name
        )
        generation.start_ns = self.epoch_ns + self.request.sent_ns
        generation.redacted = not self._authorised
        answer = Answer(generation)
        answer.withholds_text = bool(self._fields) and "content" not in self._fields
        return answer

    def _authorise(self, authorised: bool) -> None:
        """No text of a request reaches a sink until the server is known to let its client in."""
        self._authorised = authorised
        for answer in self.answers:
            answer.generation.redacted = not authorised

    async def _learn(self) -> None:
        if not self._authorised and await self.front.upstream.takes_key(self.request.headers):
            self._authorise(not self._turned_away)
        self._adopt(await self._finder.find())
        await self.tokens.learn()

    def _adopt(self, facts: Facts) -> None:
        if facts is not self.facts and facts.name:
            self.facts = facts
            self._describe()

    def _describe(self) -> None:
        dialect, route = self.request.dialect, self.request.route
        for answer in self.answers:
            generation = answer.generation
            generation.model, generation.runtime = self.facts.name, replace(self.facts.runtime)
            if not (answer.details or route.is_vector):
                body = self._received or self.request.body
                settings = dialect.settings(route, body, self.facts.defaults)
                hidden = self._may_be_rewritten
                generation.settings = without_sampling(settings) if hidden else settings
            self.tokens.describe(generation)

    @property
    def _may_be_rewritten(self) -> bool:
        """llama-swap's filters do not apply on a model's own path."""
        unfiltered = self.request.names_model_in_path or self._received is not None
        return bool(self.front.swapper.found) and not unfiltered

    def _record(self, answer: Answer, headers: Mapping[str, str], span: SpanIds | None) -> None:
        body, size = self.request.body, self.request.size
        self._recordings[answer] = self._recorder.start(
            answer.generation, headers, body, size, span
        )

    def _record_further(self, answer: Answer) -> None:
        if answer in self._recordings:
            return
        first, headers = self.answers[0].generation, self.request.headers
        if first.trace_id and not first.parent_span_id:
            # It joins the first one's trace, whose id the client has got.
            parent = f"00-{first.trace_id}-{first.span_id}-0{first.sampled:d}"
            headers = {**headers, "traceparent": parent}
        self._record(answer, headers, None)

    def _read_whole(self, now_ns: int) -> None:
        data, self._whole = b"".join(self._whole), []
        if data and not self.request.route.is_vector:
            self._read(decode_lazily(data), now_ns)
        elif found := _COUNT.search(data[:_END_BYTES]) or _COUNT.search(data[-_END_BYTES:]):
            self.answers[0].generation.prompt.count = int(found[1])

    def _read(self, part: Any, now_ns: int) -> None:
        if self._lacks_fields:  # The server left out what the client did not ask for.
            part = [{"content": ""} | b for b in mappings(part if type(part) is list else [part])]
        for update in self.request.dialect.read(part) if part is not None else ():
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
                    answer.generation.end_ns = now_ns
                self.tokens.updated(self._last, update, now_ns)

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
            self._record_further(too_long[0])

    def _ending_of(self, answer: Answer) -> tuple[Outcome, Failure | None]:
        if answer.final:
            return "ok", None
        if answer.error:
            refused = self.ending[0] == "rejected" or answer.generation.prompt.original_count
            return "rejected" if refused else "error", answer.error
        return self.ending
