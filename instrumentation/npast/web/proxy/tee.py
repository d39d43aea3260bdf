"""Copy requests and responses to the recorder process, without ever waiting for it."""

import asyncio
import itertools
import threading
import time
from collections.abc import Mapping
from time import monotonic_ns

from npast.pipeline import health
from npast.pipeline.clock import TICK_SECONDS, epoch_ns
from npast.pipeline.sink import SpanIds
from npast.processes.channel import Channel
from npast.processes.supervisor import Supervisor
from npast.protocol.dialect import Dialect
from npast.protocol.routes import Route
from npast.record import Failure, Generation, Outcome
from npast.sinks.otel.opener import SpanOpener
from npast.sources.http.messages import Advice, Answered, Closed, Copied, Framing, Opened, Printed
from npast.web.proxy.changes import RequestChanges

_MOST_PRINTED_BYTES = 2**22  # For each tick. More is a verbose log, which tells nothing of a run.
_FEW_BYTES = 2**18
_CUT = Failure(type="recorder_behind", message="npast fell behind, and missed part of the response")


class Copy:
    """Of one response. Its parts gather here, and go to the recorder process at each tick."""

    def __init__(self, opened: Opened, changes: RequestChanges, channel: Channel) -> None:
        self.number = opened.number
        self.trace_id = opened.span.trace_id if opened.span else None
        self.changes = changes
        self.channel = channel  # To the recorder process that knows of the request.
        self.is_cut = False
        self.parts: list[bytes] = []
        self.times_ns: list[int] = []

    def answered(self, status: int, framing: Framing) -> None:
        added, notes = self.changes.additions, self.changes.notes
        self.channel.send(
            Answered(self.number, status, framing, bool(added.fields), notes, bool(added.probs))
        )

    def add(self, part: bytes) -> bytes:
        """All that the relay does for a chunk, if it has added nothing to the request."""
        self.parts.append(part)
        self.times_ns.append(monotonic_ns())
        return part


class Tee:
    def __init__(self, supervisor: Supervisor) -> None:
        self.advice = Advice()
        self.numbers = itertools.count()
        self._supervisor = supervisor
        self._spans = SpanOpener(adopts=False)
        self._open: set[Copy] = set()
        self._printed: list[tuple[int, bytes, int]] = []
        self._printed_bytes = 0
        self._printing = threading.RLock()  # A signal's handler can `tell` too.
        supervisor.handle(Advice, self._take_advice)

    def open_span(
        self, dialect: Dialect, route: Route, headers: Mapping[str, str]
    ) -> SpanIds | None:
        """Here, since the response's head gives the client its trace id."""
        generation = Generation(capture="http", engine=dialect.engine, operation=route.operation)
        generation.start_ns = epoch_ns() + time.monotonic_ns()
        with health.guard("spans"):
            return self._spans.open_span(generation, headers)
        return None

    def open(self, opened: Opened, changes: RequestChanges) -> Copy | None:
        """`None` if the recorder process is down or behind. The request is then left as it is."""
        if channel := self._supervisor.begin_request(opened, len(opened.body)):
            self._open.add(copy := Copy(opened, changes, channel))
            return copy
        return None

    def close(self, copy: Copy, outcome: Outcome, error: Failure | None) -> None:
        self._open.remove(copy)
        now_ns = self._pass_on(copy.channel, [copy], is_tick=False)
        ending = ("interrupted", _CUT) if copy.is_cut else (outcome, error)
        copy.channel.send(Closed(copy.number, now_ns, *ending))

    def tell(self, message: object) -> None:
        """Any thread may call it. It comes after all that the command has printed."""
        self._pass_printed()
        self._supervisor.channel.send(message)

    def printed(self, stream: int, data: bytes) -> None:
        """Any thread may call it."""
        with self._printing:
            if self._printed_bytes < _MOST_PRINTED_BYTES:
                self._printed.append((stream, data, monotonic_ns()))
                self._printed_bytes += len(data)

    def _pass_printed(self) -> None:
        """It waits while the recorder process is down or behind, so as to crowd out no request."""
        channel = self._supervisor.channel
        with self._printing:
            has_room = channel.is_idle or self._printed_bytes < _FEW_BYTES
            if (
                self._printed
                and has_room
                and channel.offer(Printed(self._printed), self._printed_bytes)
            ):
                self._printed, self._printed_bytes = [], 0

    async def keep_ticking(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._pass_on(self._supervisor.channel, list(self._open), is_tick=True)

    def _pass_on(self, channel: Channel, copies: list[Copy], is_tick: bool) -> int:
        """Gives the time up to which the recorder process may then read the tap."""
        self._pass_printed()
        now_ns, grown = monotonic_ns(), [copy for copy in copies if copy.parts]
        wanted = [copy for copy in grown if copy.channel is channel and not copy.is_cut]
        parts = [(copy.number, copy.parts, copy.times_ns) for copy in wanted]
        size = sum(sum(map(len, copy.parts)) for copy in wanted)
        if not channel.offer(Copied(now_ns, is_tick, parts), size) and channel.is_open:
            health.drop("recorder", "responses", len(wanted))
            for copy in wanted:
                copy.is_cut = True
        for copy in grown:
            copy.parts, copy.times_ns = [], []
        return now_ns

    def _take_advice(self, advice: Advice) -> None:
        self.advice = advice
