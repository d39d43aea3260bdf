"""One traced request: its answers, their recordings, and how each ended."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from npast.pipeline import health
from npast.pipeline.recorder import Recorder, Recording
from npast.protocol.llama_server import requests
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.requests import Additions
from npast.protocol.llama_server.updates import Update, read_updates
from npast.protocol.loose import Json, string
from npast.protocol.settings import read_settings
from npast.record import Failure, Generation, Outcome, Settings
from npast.sources.http.upstream import Facts, Upstream


class Exchange:
    """Subclasses say where the tokens come from."""

    additions = Additions()
    port_listener: Callable[[int], None] | None = None  # Told where the request leaves from.

    def __init__(
        self,
        recorder: Recorder,
        upstream: Upstream,
        route: str,
        body: Json,
        headers: Mapping[str, str],
    ) -> None:
        self.route = route
        self.body = body
        self.headers = headers
        self.model = string(body.get("model"))  # Only to ask a router about: it is no label.
        self.prompts = requests.prompts(route, body)
        self.per_prompt = requests.answers_per_prompt(body)
        self.answers: list[Answer] = []
        self.recordings: list[Recording] = []
        self.ending: tuple[Outcome, Failure | None] = ("cancelled", None)
        self.facts = upstream.known(self.model)
        self._recorder = recorder
        self._upstream = upstream
        self._last = 0
        # A request for more answers than the server would give costs one record.
        count = len(self.prompts) * self.per_prompt
        for _ in range(count if count <= requests.MAX_ANSWERS else 1):
            self._begin_answer()
        self._learning = asyncio.create_task(self._learn())

    @property
    def trace_id(self) -> str | None:
        return self.answers[0].generation.trace_id

    def admit(self) -> None:
        for recording in self.recordings:
            recording.admit()

    def read(self, part: Any) -> None:
        """A response, or one chunk of it."""
        now = time.time_ns()
        for update in read_updates(part):
            if update.error:
                for answer in self.answers:
                    if not answer.final:
                        answer.add(update)
                continue
            self._last = self._last if update.index is None else update.index
            if self._last < len(self.answers):
                answer = self.answers[self._last]
                answer.add(update)
                if answer.begun:
                    self.recordings[self._last].admit()
                if update.final:
                    answer.generation.end_ns = now
                self._updated(self._last, update, now)

    async def end(self, outcome: Outcome, error: Failure | None = None) -> None:
        """`outcome` is for those answers that the server did not finish."""
        self.ending = outcome, error
        for answer in self.answers:
            answer.generation.end_ns = answer.generation.end_ns or time.time_ns()
        try:
            with health.guard("proxy"):
                await self._learning
                if self.facts.name is None and any(answer.begun for answer in self.answers):
                    # A router has only now loaded the model.
                    self._adopt(await self._upstream.facts(self.headers, self.model))
                await self._complete()
        finally:
            for index in range(len(self.answers)):
                self.finish(index)

    def finish(self, index: int) -> None:
        answer, (outcome, error) = self.answers[index], self.ending
        if answer.final:
            outcome, error = "ok", None
        elif answer.error:
            refused = outcome == "rejected" or answer.generation.prompt.original_count
            outcome, error = "rejected" if refused else "error", answer.error
        self.recordings[index].finish(outcome, error)

    def _updated(self, index: int, update: Update, time_ns: int) -> None:
        """The answer at `index` has taken this update."""

    async def _complete(self) -> None:
        """The response is over: bring the records to their final state."""

    async def _learn(self) -> None:
        """Runs beside the request, and never delays it."""
        self._adopt(await self._upstream.facts(self.headers, self.model))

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
            read_settings(self.body, generation.settings, "llama-server")

    def _begin_answer(self) -> None:
        generation = Generation(
            capture="http",
            engine="llama-server",
            operation=requests.operation(self.route),
            route=self.route,
        )
        self._describe(generation)
        headers = self.headers
        if self.answers and not self.answers[0].generation.parent_span_id and self.trace_id:
            # Further answers join the first one's trace, whose id the client gets.
            first = self.answers[0].generation
            headers = {"traceparent": f"00-{first.trace_id}-{first.span_id}-0{first.sampled:d}"}
        self.answers.append(Answer(generation))
        self.recordings.append(self._recorder.start(generation, headers))
