"""From the tap's bytes to answers whose tokens are decided. Times are on the monotonic clock."""

from collections.abc import Callable
from copy import copy

from npast.protocol import frames
from npast.sources.tap import filling
from npast.sources.tap.claims import Claim, SentRequest
from npast.sources.tap.matching import Matcher
from npast.sources.tap.prefills import Prefill
from npast.sources.tap.tasks import EngineTask, TaskTracker
from npast.sources.tap.terminal_context import TerminalContext

_IDLE_NS = 2_000_000_000
_MAX_RECORDED = 1024


class TapReader:
    """Of one process. `arrived` hears of a request before any other frame of it is read."""

    def __init__(self, arrived: Callable[[frames.Arrived], None] = lambda _: None) -> None:
        self.loaded: frames.Loaded | None = None
        self.terminal_context: TerminalContext | None = None
        self._arrived = arrived
        self._unclaimed: list[EngineTask] = []
        self.tasks = TaskTracker()
        self.other_version = False
        self._matcher = Matcher()
        self._open: dict[Claim, Callable[[Claim], None]] = {}
        # Recorded without a task of their own. They may yet own one, which must go to nobody else.
        self._recorded: dict[Claim, None] = {}
        self._tagged: dict[int, SentRequest] = {}
        self._heard_ns = 0  # When the engine last reported anything.
        self._served_ns = 0  # When the latest request that it has begun on was sent.

    def expect(self, claim: Claim, decided: Callable[[Claim], None]) -> None:
        """Some time after its connection has ended, `decided` gets a copy that stays as it is."""
        self._open[claim] = decided

    @property
    def expecting(self) -> bool:
        return bool(self._open)

    def listen(self, tag: int, request: SentRequest) -> None:
        """What the server tokenises under this tag is that request's."""
        self._tagged[tag] = request

    def take_unclaimed(self) -> list[EngineTask]:
        """Each task that is no request's, once, when it has tokens."""
        found = [task for task in self._unclaimed if task.tokens]
        self._unclaimed = [r for r in self._unclaimed if not r.tokens and self.tasks.is_open(r)]
        return found

    def read(self, data: bytes, now_ns: int) -> None:
        if data:
            self._heard_ns = now_ns
        for frame in frames.read_frames(data):
            if type(frame) is frames.Tokenised:
                if frame.tag in self._tagged:
                    self._tagged[frame.tag].add(frame)
            elif type(frame) is frames.Received:
                if frame.tag in self._tagged:
                    self._tagged[frame.tag].received += frame.data
            elif type(frame) is frames.Arrived:
                self._arrived(frame)
            elif type(frame) is frames.Loaded:
                self.loaded = frame
            elif type(frame) is frames.OtherVersion:
                self.other_version = True
            elif task := self.tasks.add(
                self.terminal_context.whole(frame) if self.terminal_context else frame
            ):
                self._matcher.add(task, (*self._open, *self._recorded))
                if not self._matcher.free[task]:
                    self._matcher.give_up(task)
                    self._unclaimed.append(task)

    def settle(self, now_ns: int, engine_gone: bool = False) -> None:
        """Match tasks, pass their tokens on, and decide what has ended."""
        self._matcher.match()
        for prefill in self.tasks.prefills.open:
            self._attribute(prefill)
        if engine_gone:
            self.tasks.add(frames.FramesLost())
        idle = not self.tasks.prefills.in_flight and now_ns > self._heard_ns + _IDLE_NS
        for claim in list(self._open):
            if claim.task or claim.prefill:
                self._served_ns = max(self._served_ns, claim.request.sent_ns)
            filling.follow(claim, self.tasks.vocabulary)
            if claim.request.ended_ns and (engine_gone or self._is_decided(claim, now_ns, idle)):
                claim.recorded = True
                if claim.task is None:
                    self._recorded[claim] = None
                self._open.pop(claim)(copy(claim))
        self._clear_out(now_ns, idle)

    def _attribute(self, prefill: Prefill) -> None:
        """Say whose prompt this is, if only one request can have sent its latest batch."""
        batch_ns = prefill.batches[-1][0]
        fitting = [
            claim
            for claim in self._open
            if claim.request.sent_ns <= batch_ns
            and not (claim.task and claim.task.tokens)
            and prefill.fits(claim.prompt or b"")
        ]
        owners = [claim for claim in fitting if claim.prefill is prefill]
        if owners and (owners[0].request.ended_ns or batch_ns) >= batch_ns:
            return
        # A client that gave up may have sent the same prompt again, which takes the cache over.
        others = [c for c in fitting if c.prefill is None or not c.prefill.fits(c.prompt or b"")]
        others = [claim for claim in others if not claim.request.ended_ns] or (
            [] if owners else others
        )
        if others or not owners:
            for claim in self._open:
                claim.prefill = None if claim.prefill is prefill else claim.prefill
        if len({(claim.request, claim.prompt_index) for claim in others}) == 1:
            others[0].prefill = prefill  # Of a prompt's n answers, the first processes it.

    def _is_decided(self, claim: Claim, now_ns: int, idle: bool) -> bool:
        if claim.task is not None:
            return claim.released or self.tasks.is_over(claim.task, now_ns)
        if not all(self.tasks.is_over(task, now_ns) for task in claim.candidates):
            return False
        if claim.released:
            return True
        if now_ns < (claim.request.ended_ns or 0) + _IDLE_NS:
            return False
        if claim.prefill:
            last_ns = claim.prefill.batches[-1][0]
            return (
                claim.prefill not in self.tasks.prefills.in_flight and now_ns > last_ns + _IDLE_NS
            )
        # It may still be in the server's queue, until that is idle or has passed it over.
        return idle or self._served_ns >= claim.request.sent_ns

    def _clear_out(self, now_ns: int, idle: bool) -> None:
        for task, claims in list(self._matcher.free.items()):
            if all(claim.recorded for claim in claims) and self.tasks.is_over(task, now_ns):
                self._matcher.give_up(task)
                if not any(claim.has_a_task for claim in claims):
                    self._unclaimed.append(task)
        contending = {claim for claims in self._matcher.free.values() for claim in claims}
        for claim in list(self._recorded):
            # An idle server has nothing left in its queue.
            spent = claim not in contending and (claim.released or claim.answer.begun or idle)
            if spent or claim.task or len(self._recorded) > _MAX_RECORDED:
                del self._recorded[claim]
                self._matcher.forget(claim)
        live = {claim.request for claim in (*self._open, *self._recorded)}
        self._tagged = {tag: found for tag, found in self._tagged.items() if found in live}
