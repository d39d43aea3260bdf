"""Every tapped process under one command, as they come and go, and which has each request."""

from collections.abc import Callable, Sequence
from functools import partial

from npast.pipeline import health
from npast.pipeline.recorder import Recorder
from npast.protocol import frames
from npast.sources.tap.engines import TappedProcess
from npast.sources.tap.ring import Ring
from npast.sources.tap.tasks import EngineTask
from npast.sources.tap.terminal_context import TerminalContext
from npast.sources.tap.unclaimed import UnclaimedRecording

POLL_SECONDS = 0.2
STATIC = "this program is static, or its libllama is not one that the tap knows"
_MAX_AWAITED = 4096

Arrival = Callable[[TappedProcess, frames.Arrived], None]


class Tap:
    """`say_why` is told, once for each reason, where it turns out to be of no use.
    `terminal` is the command, if that is a program without a port."""

    def __init__(
        self,
        rings: Sequence[Ring],
        recorder: Recorder,
        say_why: Callable[[str], None],
        terminal: Sequence[str] = (),
    ) -> None:
        self.engines: list[TappedProcess] = []
        # For requests that carry no tag: the tasks that began while each was open.
        self.onlookers: dict[object, dict[EngineTask, TappedProcess]] = {}
        self.has_seen_a_model = False
        self.stopped = False  # The whole command has ended.
        self.given_up = False
        self.unseen_models: set[str] = set()  # As requests name them.
        self.keeps_unclaimed = True  # Not where requests are recorded over HTTP as well.
        # For what tells of a run, and not of a request.
        self.heard: Callable[[TappedProcess, frames.Logged | frames.Reaped], None] = lambda *_: None
        self._rings = rings
        self._recorder = recorder
        self._say_why = say_why
        self._terminal = terminal
        self._said: set[str] = set()
        self._awaited: dict[int, Arrival] = {}
        self._unclaimed: list[UnclaimedRecording] = []
        self._returning: dict[str, TappedProcess] = {}  # Seen again, but not yet seen to sample.

    @property
    def attached(self) -> bool:
        return any(ring.owner for ring in self._rings)

    @property
    def is_usable(self) -> bool:
        return bool(self._rings) and not self.given_up

    def give_up(self, reason: str) -> None:
        if self._rings:
            self.given_up = True
            self._fall_back(reason)

    def give_up_on(self, model: str, reason: str) -> None:
        """Until the tap sees one of that model's requests again."""
        if len(self.unseen_models) < _MAX_AWAITED:
            self.unseen_models.add(model)
        self._fall_back(reason)

    def await_request(self, tag: int, arrived: Arrival) -> None:
        self._awaited[tag] = arrived
        if len(self._awaited) > _MAX_AWAITED:
            del self._awaited[next(iter(self._awaited))]

    def watch_for(self, tag: int, model: str) -> None:
        """This request is for a model that was given up on, which may be in reach again."""

        def arrived(engine: TappedProcess, _: frames.Arrived) -> None:
            self._returning[model] = engine

        self.await_request(tag, arrived)

    def forget(self, tag: int) -> None:
        self._awaited.pop(tag, None)

    def poll(self, now_ns: int) -> None:
        """Read the frames up to this time. Later ones may be of requests that are not known yet."""
        with health.guard("tap"):
            self._find_engines()
        for engine in self.engines:
            with health.guard("tap"):
                engine.poll(now_ns, self.stopped)
                self._take_unclaimed(engine)
            if engine.reader.other_version:
                self.give_up("the tap was compiled for another version of npast; install it again")
        with health.guard("tap"):
            self.engines = [e for e in self.engines if e.ring or e.reader.expecting]
            for model, engine in list(self._returning.items()):
                if engine.reader.tasks.model:
                    self.unseen_models.discard(model)
                if engine.reader.tasks.model or not engine.ring:
                    del self._returning[model]
            self._unclaimed = [
                recording for recording in self._unclaimed if recording.follow(now_ns)
            ]

    def _find_engines(self) -> None:
        taken = {engine.ring for engine in self.engines}
        for ring in self._rings:
            if ring not in taken and ring.owner and (ring.unread or not self.stopped):
                self.engines.append(TappedProcess(ring, self._arrived, self._terminal))
                self.engines[-1].reader.heard = partial(self.heard, self.engines[-1])
                if self._terminal:
                    self.engines[-1].reader.terminal_context = TerminalContext()

    def _arrived(self, engine: TappedProcess, frame: frames.Arrived) -> None:
        # A router is tapped too, and has no model.
        if engine.reader.loaded and (arrived := self._awaited.pop(frame.tag, None)):
            arrived(engine, frame)

    def _take_unclaimed(self, engine: TappedProcess) -> None:
        for task in engine.reader.take_unclaimed():
            self.has_seen_a_model = True
            for tasks in self.onlookers.values():
                tasks[task] = engine
            if self.keeps_unclaimed:
                self._unclaimed.append(
                    UnclaimedRecording(task, engine, self._recorder, bool(self._terminal))
                )

    def _fall_back(self, reason: str) -> None:
        self.keeps_unclaimed = False
        if reason not in self._said:
            self._said.add(reason)
            self._say_why(reason)
