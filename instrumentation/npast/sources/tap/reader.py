"""Read the frames of one tapped process, and say when each answer has all of its tokens.

Times are on the monotonic clock.
"""

from collections.abc import Callable
from copy import copy

from npast.protocol import frames
from npast.sources.tap import filling
from npast.sources.tap.claims import Claim, SentRequest
from npast.sources.tap.matching import Matcher
from npast.sources.tap.tasks import EngineTask, TaskTracker
from npast.sources.tap.terminal_context import TerminalContext

_IDLE_NS = 2_000_000_000


class TapReader:
    """`arrived` is called for a request before any other frame of that request is read."""

    def __init__(self, arrived: Callable[[frames.Arrived], None] = lambda _: None) -> None:
        self.loaded: frames.Loaded | None = None
        self.terminal_context: TerminalContext | None = None
        self.tasks = TaskTracker()
        self.other_version = False
        self.heard: Callable[[frames.Logged | frames.Reaped], None] = lambda _: None
        self._arrived = arrived
        self._matcher = Matcher(self.tasks)
        self._callbacks: dict[Claim, Callable[[Claim], None]] = {}
        self._by_tag: dict[int, SentRequest] = {}
        self._heard_ns = 0  # When the engine last reported anything.

    def expect(self, claim: Claim, decided: Callable[[Claim], None]) -> None:
        """Once its request has ended and no more can be learned, `decided` gets a copy of it."""
        self._matcher.claims[claim] = None
        self._callbacks[claim] = decided

    @property
    def expecting(self) -> bool:
        return bool(self._callbacks)

    def listen(self, tag: int, request: SentRequest) -> None:
        """Give this request what the server reads and tokenises under this tag."""
        self._by_tag[tag] = request

    def take_unclaimed(self) -> list[EngineTask]:
        """Return each task that belongs to no request, once, as soon as it has tokens."""
        return self._matcher.take_unclaimed()

    def read(self, data: bytes, now_ns: int) -> None:
        if data:
            self._heard_ns = now_ns
        context = self.terminal_context
        for frame in frames.read_frames(data):
            if type(frame) is frames.Sampled:
                self.tasks.add_token(frame)
                if context:
                    context.complete(frame)
            elif type(frame) is frames.Tokenised:
                if frame.tag in self._by_tag:
                    self._by_tag[frame.tag].add(frame)
            elif type(frame) is frames.Received:
                if frame.tag in self._by_tag:
                    self._by_tag[frame.tag].received += frame.data
            elif type(frame) is frames.Arrived:
                self._arrived(frame)
            elif type(frame) is frames.Loaded:
                self.loaded = frame
            elif isinstance(frame, frames.Logged | frames.Reaped):
                self.heard(frame)
            elif type(frame) is frames.OtherVersion:
                self.other_version = True
            elif task := self.tasks.add(context.complete(frame) if context else frame):
                self._matcher.add(task)

    def settle(self, now_ns: int, engine_gone: bool = False) -> None:
        """Match tasks to claims, copy their tokens into the records, and decide what has ended."""
        self._matcher.match()
        if engine_gone:
            self.tasks.add(frames.FramesLost())
        idle = not self.tasks.prefills.in_flight and now_ns > self._heard_ns + _IDLE_NS
        for claim in list(self._callbacks):
            filling.follow(claim, self.tasks.vocabulary)
            if claim.request.ended_ns and (engine_gone or self._is_decided(claim, now_ns)):
                claim.recorded = True
                self._callbacks.pop(claim)(copy(claim))
        self._matcher.clear_out(now_ns, idle)
        live = {claim.request for claim in self._matcher.claims}
        self._by_tag = {tag: request for tag, request in self._by_tag.items() if request in live}

    def _is_decided(self, claim: Claim, now_ns: int) -> bool:
        if claim.task is not None:
            return claim.released or self.tasks.is_over(claim.task, now_ns)
        if not all(self.tasks.is_over(task, now_ns) for task in claim.candidates):
            return False
        if claim.released:
            return True
        if now_ns < (claim.request.ended_ns or 0) + _IDLE_NS:
            return False
        if prefill := claim.prefill:
            last_ns = prefill.batches[-1][0]
            return prefill not in self.tasks.prefills.in_flight and now_ns > last_ns + _IDLE_NS
        # Its client left while it was queued. A busy server may yet run it, for nobody.
        return True
