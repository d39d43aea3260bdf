"""Capture from inside the server: requests go unchanged, and the tokens come from the tap."""

import asyncio
import time
from array import array
from functools import partial

from npast.protocol import frames
from npast.protocol.json_access import natural
from npast.record import Generation
from npast.sources.http.exchange import Request
from npast.sources.http.vectors import VectorExchange
from npast.sources.tap import filling
from npast.sources.tap.claims import Claim, SentRequest
from npast.sources.tap.engines import Engine
from npast.sources.tap.tap import Tap
from npast.sources.tap.tasks import TaskTracker
from npast.sources.tap.visits import Visit

_NOT_REACHED = (
    "a model's server is out of the tap's reach: it is static, in a container or not started by "
    "this command, or a swapper dropped npast's variables or its header"
)
_NOT_UNDERSTOOD = "this build samples in a way that the tap does not know"


class TappedVectors(Visit, VectorExchange):
    """The tap shows which model it went to."""


class TappedExchange(Visit):
    def __init__(self, tap: Tap, request: Request) -> None:
        self._unread: list[bytes] = []
        super().__init__(tap, request)
        sent = self._sent = SentRequest(self._sent_ns, self.epoch_ns)
        sent.prompts = [_ids(prompt) for prompt in self.prompts]
        # A prompt that mixes text and ids is tokenised a part at a time.
        sent.assembled = self.route == "/infill" or any(
            isinstance(prompt, list | dict) and _ids(prompt) is None for prompt in self.prompts
        )
        self._decisions: asyncio.Queue[Claim] = asyncio.Queue()
        self._claims = [
            Claim(answer, sent, at // self.per_prompt) for at, answer in enumerate(self.answers)
        ]
        tap.exchanges.add(self)

    def _arrived(self, engine: Engine, frame: frames.Arrived) -> None:
        super()._arrived(engine, frame)
        engine.reader.listen(frame.tag, self._sent)
        for claim in self._claims:
            engine.reader.expect(claim, self._decisions.put_nowait)

    def passed(self, events: bytes) -> bytes:
        # Read later and many at a time, which costs a fraction of reading each as it comes.
        self._unread.append(events)
        return events

    def catch_up(self) -> None:
        self._adopt_received()
        events, self._unread = b"".join(self._unread), []
        if events:
            super().passed(events)

    def _adopt_received(self) -> None:
        """Take the settings from the request as the engine got it, once the tap has copied that."""
        if self._received is None and (body := self._sent.received_body()):
            self._received = body
            for answer in self.answers:
                self._describe(answer.generation, settings=not answer.details)

    def admit(self) -> None:
        """The tap shows when the engine begins."""

    def _describe(self, generation: Generation, settings: bool = True) -> None:
        super()._describe(generation, settings)
        generation.capture, generation.prob_kind = "engine", "raw"
        filling.describe(generation, self._engine.reader.tasks.model if self._engine else None)

    def _closed(self) -> None:
        self.catch_up()
        self._sent.ended_ns = time.monotonic_ns()
        outcome, error = self.ending
        for answer in self.answers:
            if outcome == "rejected":
                answer.error = answer.error or error

    async def _complete(self) -> None:
        tap, engine = self._tap, self._engine
        tasks = engine.reader.tasks if engine else TaskTracker()
        try:
            self._adopt_received()
            for claim in self._claims:
                claim = await self._decisions.get() if engine else claim
                filling.describe(claim.answer.generation, tasks.model)
                await self._apart(claim.answer, partial(filling.complete, claim, tasks.vocabulary))
        finally:
            tap.exchanges.discard(self)
        await super()._complete()
        if tasks.model is None and any(answer.count or answer.begun for answer in self.answers):
            if engine is None:
                tap.give_up_on(str(self.model), _NOT_REACHED)
            elif any(answer.count for answer in self.answers):
                tap.give_up_on(str(self.model), _NOT_UNDERSTOOD)


def _ids(prompt: object) -> bytes | None:
    """A prompt of ids is never tokenised."""
    if isinstance(prompt, list) and None not in map(natural, prompt):
        return array("i", prompt).tobytes()
    return None
