"""Make records of the requests and responses that the relay copies to the recorder process."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from starlette.datastructures import Headers

from npast.pipeline import health
from npast.pipeline.recorder import Recorder
from npast.protocol.json_access import string
from npast.protocol.llama_server.dialect import LLAMA_SERVER
from npast.protocol.llama_server.requests import read_request
from npast.protocol.ollama.dialect import OLLAMA
from npast.sources.http.exchange import Exchange, ModelFinder, Request, TokenSource
from npast.sources.http.finder import LoadWatcher
from npast.sources.http.front import Front
from npast.sources.http.messages import (
    Advice,
    Answered,
    ChildEnded,
    Closed,
    Copied,
    Opened,
    Stopping,
)
from npast.sources.http.ollama.exchange import OllamaModel, OllamaTokens
from npast.sources.http.ollama.server import why_untapped
from npast.sources.http.tokens import ResponseTokens
from npast.sources.live_runs.requests import name_run, note_failure, settle
from npast.sources.live_runs.runs import LiveRuns
from npast.sources.tap.finder import TappedModel
from npast.sources.tap.ollama import TappedOllamaTokens
from npast.sources.tap.tap import POLL_SECONDS, STATIC, Tap
from npast.sources.tap.tokens import TappedTokens

_LAST_WORK_SECONDS = 2
_EXIT_SECONDS = 0.5
# An ended request may still wait for the server's answers to npast's own questions.
_MOST_FINISHING = 2048
_SLOW_SERVER = "records cannot be completed as fast as requests come, so some go unrecorded"


class Traffic:
    """`authorises` says whether a request with these headers may have its text recorded at once.
    `ended` is called when all of a request has been passed to the recorder, and `advise`
    when there is news for the relay."""

    def __init__(
        self,
        front: Front,
        tap: Tap,
        runs: LiveRuns,
        recorder: Recorder,
        authorises: Callable[[Mapping[str, str]], bool],
        ended: Callable[[], None],
        advise: Callable[[Advice], None],
    ) -> None:
        self._front, self._tap, self._recorder = front, tap, recorder
        self._runs, tap.heard = runs, runs.heard
        self._authorises = authorises
        self._ended = ended
        self._advise = advise
        self._advice: Advice | None = None
        self._open: dict[int, Exchange] = {}  # In order of arrival.
        self._finishing: dict[asyncio.Task[None], Exchange] = {}
        self._last_answered: asyncio.Task[None] | None = None
        self._resumes: dict[str | None, bool | None] = {}
        self._stopping = False
        self._identifying = asyncio.create_task(self._identify())

    def opened(self, opened: Opened) -> None:
        if len(self._finishing) >= _MOST_FINISHING:
            health.drop("recorder", "generations")
            health.warn_once("traffic", _SLOW_SERVER)
            self._ended()
            return
        self._front.recognise(opened.ollama or None)
        (route, path_model), body = opened.destination, read_request(opened.body)
        request = Request(
            OLLAMA if opened.ollama else LLAMA_SERVER,
            route,
            body,
            len(opened.body),
            Headers(raw=opened.headers),
            path_model or string(body.get("model")),
            bool(path_model),
            opened.time_ns,
        )
        exchange = Exchange(request, self._front, self._recorder, self._authorises(request.headers))
        exchange.begin(*self._compose(exchange, opened), opened.span)
        self._open[opened.number] = exchange
        self._stirred(opened.time_ns)

    def answered(self, answered: Answered) -> None:
        if exchange := self._open.get(answered.number):
            exchange.answered(answered)

    def copied(self, copied: Copied) -> None:
        for number, parts, times_ns in copied.parts:
            if exchange := self._open.get(number):
                with health.guard("proxy"):
                    exchange.read(parts, times_ns)
        self._poll(copied.time_ns)
        if copied.is_tick:
            self._recorder.tick()

    def closed(self, closed: Closed) -> None:
        """The relay has just sent `Copied`, so the tap has been read up to this time."""
        if not (exchange := self._open.pop(closed.number, None)):
            return
        exchange.close(*closed[1:])
        if closed.outcome == "cancelled":  # A retry may be over before this record is.
            self._recorder.tick()
        task = asyncio.create_task(self._finish(exchange, self._last_answered))
        if exchange.answers[0].final:
            self._last_answered = task
        self._finishing[task] = exchange
        task.add_done_callback(self._finishing.pop)
        self._stirred(closed.time_ns)
        self._poll(closed.time_ns)

    def stopping(self, _: Stopping) -> None:
        self._stopping = True
        self._runs.stopping()

    def child_ended(self, ended: ChildEnded) -> None:
        self._tap.stopped = True
        self._tap.poll(ended.time_ns)
        self._runs.ended(ended)

    async def close(self) -> None:
        """The relay sends no more, so the tap is read by this process's clock."""
        self._identifying.cancel()
        self._poll(time.monotonic_ns())
        for number in list(self._open):  # The relay was killed.
            self.closed(Closed(number, time.monotonic_ns(), "interrupted", None))
        deadline = time.monotonic() + _LAST_WORK_SECONDS
        while self._finishing and time.monotonic() < deadline:
            await asyncio.wait(self._finishing, timeout=POLL_SECONDS)
            self._poll(time.monotonic_ns())
        for task in list(self._finishing):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
        self._runs.poll(is_last=True)

    def _compose(self, exchange: Exchange, opened: Opened) -> tuple[ModelFinder, TokenSource]:
        tap, request = self._tap, exchange.request
        vectors = TokenSource(exchange) if request.route.is_vector else None
        if opened.ollama and (ollama := self._front.ollama):
            tap.keeps_unclaimed = False
            finder = OllamaModel(exchange, ollama)
            if tap.is_usable and not vectors:
                return finder, TappedOllamaTokens(exchange, tap, opened.tapped)
            return finder, vectors or OllamaTokens(exchange)
        if opened.tag and opened.tapped:
            tapped = TappedModel(exchange, tap, opened.tag)
            return tapped, vectors or TappedTokens(exchange, tap, tapped)
        if opened.tag:
            tap.watch_for(opened.tag, request.dialect.model_key(request.model))
        if vectors:
            return ModelFinder(exchange), vectors
        watcher = LoadWatcher(exchange)
        return watcher, ResponseTokens(exchange, watcher)

    def _poll(self, time_ns: int) -> None:
        self._tap.poll(time_ns)
        with health.guard("runs"):
            self._runs.poll()
        has_several_models = self._front.upstream.router or self._front.swapper.found
        for exchange in self._open.values():
            name_run(self._runs, exchange)
            exchange.record_begun()
            if has_several_models and exchange.facts.resumes is not None:
                model = exchange.request.dialect.model_key(exchange.request.model)
                self._resumes[model] = exchange.facts.resumes
        self._update_advice()

    def _update_advice(self) -> None:
        front, tap = self._front, self._tap
        advice = Advice(
            front.ollama_version,
            front.upstream.wants_key,
            tap.given_up,
            tap.has_seen_a_model,
            frozenset(tap.unseen_models),
            self._resumes | {None: front.upstream.known(None).resumes},
        )
        if advice != self._advice:
            self._advice = advice
            self._advise(advice)

    def _stirred(self, time_ns: int) -> None:
        """A request came or went. llama-server does not say which are waiting, but it fills its
        slots in order of arrival. Ollama does not say how many it has."""
        if ollama := self._front.ollama:
            ollama.stirred_ns = time_ns
            return
        taken = 0
        for exchange in self._open.values():
            if taken >= (exchange.facts.runtime.n_slots or taken + 1):
                break
            if not exchange.tokens.is_tapped:
                exchange.admit(time_ns)
            taken += len(exchange.answers)

    async def _finish(self, exchange: Exchange, after: asyncio.Task[None] | None) -> None:
        _, error = exchange.ending
        broken = not all(answer.final or answer.error for answer in exchange.answers)
        if exchange.has_failed and self._front.backend.is_child:
            with health.guard("runs"):
                note_failure(self._runs, exchange)
            # An engine's sockets close a moment before its exit shows whether it died, and how.
            await asyncio.sleep(0 if self._stopping else _EXIT_SECONDS)
            if self._stopping and broken:
                exchange.ending = "interrupted", error
        try:
            await exchange.finish(lambda: settle(self._runs, exchange, self._open.values()), after)
        finally:
            self._ended()
            self._update_advice()

    async def _identify(self) -> None:
        """Known before the first request, the server's model labels the metrics from the start."""
        front, tap = self._front, self._tap
        if name := await front.identify():
            self._recorder.expect(name)
            for one in self._runs:
                self._runs.serves(one, name, front.known(None).runtime, is_swapped=False)
        if front.ollama:
            tap.keeps_unclaimed = False
            if reason := why_untapped(front.ollama.version):
                tap.give_up(reason)
        elif (name or front.upstream.router or not front.backend.may_swap) and not tap.attached:
            tap.give_up(STATIC)
        self._update_advice()
