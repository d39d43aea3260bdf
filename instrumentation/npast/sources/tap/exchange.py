"""Capture from inside the server: requests go unchanged, and the tokens come from the tap."""

import asyncio
import time
from array import array
from collections.abc import Callable
from functools import partial

from npast.pipeline import health
from npast.protocol.loose import natural
from npast.record import Generation
from npast.sources.http.exchange import Exchange, Request
from npast.sources.tap import filling
from npast.sources.tap.claims import Claim, Connection
from npast.sources.tap.reader import TapReader
from npast.sources.tap.ring import Ring

_POLL_SECONDS = 0.2


class Tap:
    """One server's tap. `say_why` is told, once, if it turns out to be of no use."""

    def __init__(self, ring: Ring, say_why: Callable[[str], None]) -> None:
        self.reader = TapReader()
        self.exchanges: set[TappedExchange] = set()
        self.engine_gone = False
        self._ring = ring
        self._say_why = say_why
        self._given_up = False

    @property
    def usable(self) -> bool:
        return not self._given_up and self._ring.attached

    def give_up(self, reason: str) -> None:
        if not self._given_up:
            self._given_up = True
            self._say_why(reason)

    async def keep_polling(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self.poll()

    def poll(self) -> None:
        with health.guard("tap"):
            for exchange in self.exchanges:
                exchange.catch_up()
            self.reader.read(self._ring.take(), time.monotonic_ns())
            self.reader.settle(time.monotonic_ns(), self.engine_gone)
            for exchange in self.exchanges:
                exchange.record_begun()
        if self.reader.other_version:
            self.give_up("the tap was compiled for another version of npast; install it again")


class TappedExchange(Exchange):
    def __init__(self, tap: Tap, request: Request) -> None:
        self._tap = tap
        self._unread: list[bytes] = []
        super().__init__(request)
        connection = self._connection = Connection(time.monotonic_ns(), self.epoch_ns)
        connection.prompts = [_ids(prompt) for prompt in self.prompts]
        # A prompt that mixes text and ids is tokenised a part at a time.
        connection.assembled = self.route == "/infill" or any(
            isinstance(prompt, list | dict) and _ids(prompt) is None for prompt in self.prompts
        )
        self.port_listener = partial(tap.reader.listen, connection=connection)
        self._decisions: asyncio.Queue[Claim] = asyncio.Queue()
        for at, answer in enumerate(self.answers):
            claim = Claim(answer, connection, at // self.per_prompt)
            tap.reader.expect(claim, self._decisions.put_nowait)
        tap.exchanges.add(self)

    def passed(self, events: bytes) -> bytes:
        # Read later and many at a time, which costs a fraction of reading each as it comes.
        self._unread.append(events)
        return events

    def catch_up(self) -> None:
        events, self._unread = b"".join(self._unread), []
        if events:
            super().passed(events)

    def admit(self) -> None:
        """The tap shows when the engine begins."""

    def _describe(self, generation: Generation, settings: bool = True) -> None:
        super()._describe(generation, settings)
        generation.capture, generation.prob_kind = "engine", "raw"
        filling.describe(generation, self._tap.reader.runs.model)

    def _closed(self) -> None:
        self.catch_up()
        self._connection.ended_ns = time.monotonic_ns()
        outcome, error = self.ending
        for answer in self.answers:
            if outcome == "rejected":
                answer.error = answer.error or error

    async def _complete(self) -> None:
        tap, runs = self._tap, self._tap.reader.runs
        try:
            tap.poll()
            for _ in self.answers:
                claim = await self._decisions.get()
                filling.describe(claim.answer.generation, runs.model)
                await self._apart(claim.answer, partial(filling.complete, claim, runs.vocabulary))
        finally:
            tap.exchanges.discard(self)
        if runs.model is None and any(answer.count for answer in self.answers):
            tap.give_up("this build samples in a way that the tap does not know")


def _ids(prompt: object) -> bytes | None:
    """A prompt of ids is never tokenised."""
    if isinstance(prompt, list) and None not in map(natural, prompt):
        return array("i", prompt).tobytes()
    return None
