"""From the tap's bytes to finished answers."""

from collections import deque
from collections.abc import Callable

from npast.pipeline import health
from npast.protocol import frames
from npast.protocol.llama_server.answer import Answer
from npast.record import Generation
from npast.sources.tap import filling, matching
from npast.sources.tap.matching import Seeker
from npast.sources.tap.runs import Run, Runs

_AMBIGUOUS = (
    "It was cancelled before it could be told apart from an identical request, so it is given "
    "none of their tokens."
)
_LINGER_NS = 3_000_000_000
_GHOST_NS = 600_000_000_000
_GHOSTS = 1024


class TapReader:
    def __init__(self) -> None:
        self.runs = Runs()
        self._free: dict[Run, None] = {}
        self._seekers: dict[Seeker, Callable[[], None]] = {}
        # Cancelled, and recorded without a run. One may still begin, and must go to nobody else.
        self._ghosts: deque[Seeker] = deque(maxlen=_GHOSTS)
        self._ports: dict[int, set[int]] = {}
        self._busy_ns = 0  # When the engine last reported anything.
        self._served_ns = 0  # When the latest request that it has begun on was sent.

    def expect(self, seeker: Seeker, done: Callable[[], None]) -> None:
        """`done` is called when its record is complete, some time after its `ended_ns` is set."""
        self._seekers[seeker] = done

    def listen(self, port: int, prompts: set[int]) -> None:
        """Add to `prompts` what the server tokenises for the connection from this port."""
        self._ports[port] = prompts

    def read(self, data: bytes, now_ns: int) -> None:
        for frame in frames.read_frames(data):
            self._busy_ns = now_ns
            if isinstance(frame, frames.Tokenised):
                if frame.port in self._ports:
                    self._ports[frame.port].add(hash(frame.ids))
            elif run := self.runs.add(frame):
                self._free[run] = None

    def settle(self, now_ns: int, engine_gone: bool = False) -> None:
        """Match runs, pass their tokens on, and complete what has ended."""
        if engine_gone:
            self.runs.add(frames.Loss())
        while self._ghosts and self._ghosts[0].sent_ns < now_ns - _GHOST_NS:
            self._ghosts.popleft()
        claims = self._match(now_ns) if self._free else {}
        for seeker in list(self._seekers):
            if seeker.run is not None:
                filling.follow(seeker.answer.generation, seeker.run, self.runs.vocabulary)
            if seeker.ended_ns and self._is_complete(seeker, claims, now_ns, engine_gone):
                filling.complete(seeker.answer, seeker.run, self.runs.vocabulary)
                self._seekers.pop(seeker)()
                if seeker.run is None and not seeker.released:
                    silent = Answer(Generation(capture="engine"))
                    self._ghosts.append(Seeker(silent, seeker.sent_ns, seeker.prompts, now_ns))
        live = {id(seeker.prompts) for seeker in self._seekers}
        self._ports = {
            port: prompts for port, prompts in self._ports.items() if id(prompts) in live
        }

    def _match(self, now_ns: int) -> dict[Run, list[Seeker]]:
        """Returns the runs that are still free, each with those who could own it."""
        unbound = [seeker for seeker in (*self._seekers, *self._ghosts) if seeker.run is None]
        claims = matching.claimants(unbound, self._free)
        lost = []
        for seeker, run in matching.matches(claims, now_ns):
            seeker.run = run
            self._served_ns = max(self._served_ns, seeker.sent_ns)
            del self._free[run], claims[run]
            lost += [run] * (seeker not in self._seekers)
        claims = {run: [s for s in seekers if s.run is None] for run, seekers in claims.items()}
        for run, seekers in claims.items():
            if run.is_over(now_ns) and not any(seeker in self._seekers for seeker in seekers):
                del self._free[run]
                lost.append(run)
        if lost:
            health.drop("tap", "unmatched_answers", len(lost))
        return claims

    def _is_complete(
        self, seeker: Seeker, claims: dict[Run, list[Seeker]], now_ns: int, engine_gone: bool
    ) -> bool:
        if seeker.run is not None:
            return seeker.released or seeker.run.is_over(now_ns)
        # It may still be in the server's queue, until that is idle or has passed it over.
        queued = self._served_ns < seeker.sent_ns and now_ns < self._busy_ns + _LINGER_NS
        lingering = not engine_gone and (queued or now_ns < (seeker.ended_ns or 0) + _LINGER_NS)
        possible = {run: seekers for run, seekers in claims.items() if seeker in seekers}
        if not possible:
            return seeker.released or not lingering
        # Its rivals' responses may yet leave only one run for it.
        rivals_open = any(s.ended_ns is None for seekers in possible.values() for s in seekers)
        if lingering or rivals_open or not all(run.is_over(now_ns) for run in possible):
            return False
        if not seeker.released:
            seeker.answer.generation.notes.append(_AMBIGUOUS)
        return True
