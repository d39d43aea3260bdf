"""Tokens from the tap inside llama-server. The request goes to the server unchanged."""

import asyncio
from array import array

from npast.protocol import frames
from npast.protocol.json_access import natural
from npast.record import Generation
from npast.sources.http.exchange import Exchange, TokenSource
from npast.sources.tap import filling
from npast.sources.tap.claims import Claim, SentRequest
from npast.sources.tap.engines import TappedProcess
from npast.sources.tap.finder import TappedModel
from npast.sources.tap.tap import Tap
from npast.sources.tap.tasks import TaskTracker

_NOT_REACHED = (
    "a model's server is out of the tap's reach: it is static, in a container or not started by "
    "this command, or a swapper dropped npast's variables or its header"
)
_NOT_UNDERSTOOD = "this build samples in a way that the tap does not know"


class TappedTokens(TokenSource):
    is_tapped = True

    def __init__(self, exchange: Exchange, tap: Tap, finder: TappedModel) -> None:
        super().__init__(exchange)
        self._tap, self._finder = tap, finder
        self._throttlings: int | None = None
        sent = self._sent = SentRequest(self._request.sent_ns, exchange.epoch_ns)
        sent.prompts = [_ids(prompt) for prompt in exchange.prompts]
        # A prompt that mixes text and ids is tokenised a part at a time.
        sent.assembled = self._request.route.fills_in or any(
            isinstance(prompt, list | dict) and _ids(prompt) is None for prompt in exchange.prompts
        )
        self._decisions: asyncio.Queue[Claim] = asyncio.Queue()
        self._claims = [
            Claim(answer, sent, at // exchange.per_prompt)
            for at, answer in enumerate(exchange.answers)
        ]
        finder.listeners.append(self._arrived)

    def describe(self, generation: Generation) -> None:
        engine = self._finder.engine
        generation.capture, generation.prob_kind = "engine", "raw"
        filling.describe(generation, engine.reader.tasks.model if engine else None)

    async def learn(self) -> None:
        self._adopt_received()

    def closed(self) -> None:
        self._sent.ended_ns = self._exchange.ended_ns
        outcome, error = self._exchange.ending
        for answer in self._exchange.answers:
            if outcome == "rejected":
                answer.error = answer.error or error

    async def complete(self) -> None:
        engine, answers = self._finder.engine, self._exchange.answers
        tasks = engine.reader.tasks if engine else TaskTracker()
        self._adopt_received()
        for claim in self._claims:
            claim = await self._decisions.get() if engine else claim
            filling.describe(claim.answer.generation, tasks.model)
            filling.complete(claim, tasks.vocabulary)
            if engine:
                engine.add_limits(claim.answer.generation, self._throttlings)
        model = self._request.dialect.model_key(self._request.model)
        if engine is None and any(answer.count or answer.begun for answer in answers):
            self._tap.give_up_on(model, _NOT_REACHED)
        elif tasks.model is None and any(answer.count for answer in answers):
            self._tap.give_up_on(model, _NOT_UNDERSTOOD)

    def _arrived(self, engine: TappedProcess, frame: frames.Arrived) -> None:
        self._sent.queued_ns, self._throttlings = frame.time_ns, engine.limits.throttlings()
        engine.reader.listen(frame.tag, self._sent)
        for claim in self._claims:
            engine.reader.expect(claim, self._decisions.put_nowait)

    def _adopt_received(self) -> None:
        """Behind a swapper, the tap copies each request as the engine reads it."""
        if body := self._sent.received_body():
            self._sent.received.clear()
            self._exchange.adopt_received(body)


def _ids(prompt: object) -> bytes | None:
    """A prompt of ids is never tokenised."""
    if isinstance(prompt, list) and None not in map(natural, prompt):
        return array("i", prompt).tobytes()
    return None
