"""A pipeline whose sinks are in the recorder process, for an engine that runs in this one."""

import asyncio
import time
from array import array
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec.structs import replace
from opentelemetry.trace import TracerProvider
from prometheus_client import CollectorRegistry, Metric

from npast.pipeline import health
from npast.pipeline.forking import reset_after_fork
from npast.pipeline.messages import (
    Finished,
    Grew,
    PipelineMessage,
    Replayed,
    Started,
    Whole,
    weight,
)
from npast.pipeline.options import Options
from npast.pipeline.pipeline import QUEUE_TOKENS
from npast.pipeline.recorder import Recorder
from npast.pipeline.worker import Worker
from npast.processes.channel import Channel
from npast.processes.messages import Service
from npast.processes.supervisor import Supervisor
from npast.record import NO_PIECES, Generation, Piece, Pieces, Token
from npast.sinks.metrics.process import losses
from npast.sinks.otel.opener import SpanOpener

if TYPE_CHECKING:
    from npast.processes.host import Host

_BYTES_A_WEIGHT = 100
_COLLECT_SECONDS = 5
_FORK_SECONDS = 2


class _Tokens(NamedTuple):
    """What is new of a generation's tokens, as MessagePack: pickle takes ten times as long."""

    sampled: bytes
    prompt: "tuple[array[int], bytes] | None"  # Its codes and their table.


@dataclass
class _Passed:
    """What has crossed the channel of one generation's tokens. Each end keeps one."""

    sampled: list[Token] = field(default_factory=list)
    prompt: Pieces = NO_PIECES

    def pack(self, generation: Generation) -> tuple[Generation, _Tokens]:
        """The generation without its tokens, and those of them that are new."""
        new, pieces = generation.tokens[len(self.sampled) :], generation.prompt.tokens
        prompt = None
        if pieces is not self.prompt:
            prompt = pieces.codes, msgspec.msgpack.encode(dict(pieces.table))
        self.sampled, self.prompt = generation.tokens, pieces
        bare = replace(generation, tokens=[], prompt=replace(generation.prompt, tokens=NO_PIECES))
        return bare, _Tokens(msgspec.msgpack.encode(new), prompt)

    def unpack(self, bare: Generation, tokens: _Tokens) -> Generation:
        self.sampled = self.sampled + msgspec.msgpack.decode(tokens.sampled, type=list[Token])
        if tokens.prompt:
            codes, table = tokens.prompt
            self.prompt = Pieces(codes, msgspec.msgpack.decode(table, type=dict[int, Piece]))
        return replace(bare, tokens=self.sampled, prompt=replace(bare.prompt, tokens=self.prompt))


class _Queued(NamedTuple):
    message: PipelineMessage  # Its generation has no tokens.
    tokens: _Tokens
    weight: int


class _Drain(NamedTuple):
    """A call that returns once the sinks have been given all that was sent before it."""

    flush: bool  # It also waits until that can be seen on this machine.
    timeout: float | None


class _Collect(NamedTuple):
    """A call for the metric families."""


class _EndSpan(NamedTuple):
    """From the recorder process: a finished generation whose span is the application's."""

    generation: Generation
    tokens: _Tokens
    chat: dict[str, Any]
    weight: int


class _Refused(NamedTuple):
    """From the recorder process: its queue was full, so this generation's span will not end."""

    id: str


def remote_recorder(
    supervisor: Supervisor,
    options: Options,
    registry: CollectorRegistry | None = None,
    provider: TracerProvider | None = None,
    services: tuple[Service, ...] = (),
) -> Recorder:
    """Start the recorder process. Its metrics show in `registry`."""
    opener = SpanOpener(provider, prompt=options.span_prompt)
    pipeline = RemotePipeline(supervisor, opener, registry)
    own = Service(f"{__name__}:receive_generations")
    try:
        supervisor.start(own, *services, exports=not opener.has_provider)
        if registry:
            registry.register(pipeline)
    except BaseException:
        supervisor.close(1)
        opener.close(0)
        raise
    return Recorder(pipeline, opener, options.top_k)


class RemotePipeline:
    def __init__(
        self, supervisor: Supervisor, opener: SpanOpener, registry: CollectorRegistry | None
    ) -> None:
        self._supervisor = supervisor
        self._opener = opener
        self._registry = registry
        # The application's span processors run here, since they may block.
        self._ending: Worker[_EndSpan] = Worker("spans", self._end_spans, QUEUE_TOKENS)
        supervisor.handle(_EndSpan, self._queue_ending)
        supervisor.handle(_Refused, lambda refused: opener.discard_span(refused.id))
        supervisor.on_death(opener.discard_all)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._open: dict[str, tuple[Channel, _Passed]] = {}

    @property
    def is_idle(self) -> bool:
        return self._supervisor.channel.is_idle

    def begin(self, message: Started | Replayed, weight: int) -> bool:
        passed = _Passed()
        with health.guard("recorder"):  # A fork starts its recorder process here.
            if channel := self._supervisor.begin_request(*_queued(message, weight, passed)):
                if isinstance(message, Started):
                    self._open[message.generation.id] = channel, passed
                return True
        return False

    def send(self, message: PipelineMessage, weight: int) -> None:
        if isinstance(message, Whole):
            self._supervisor.channel.send(message)
            return
        channel, passed = self._open[message.generation.id]
        if isinstance(message, Finished):
            del self._open[message.generation.id]
        with health.guard("recorder"):
            channel.send(*_queued(message, weight, passed))
        if self._supervisor.is_forked and isinstance(message, Finished):
            channel.flush(_FORK_SECONDS)  # A process of `multiprocessing` runs no exit handlers.

    def drain(self, timeout: float | None = None, flush: bool = False) -> bool:
        if not self._supervisor.is_started:
            return True
        self._supervisor.wait_until_started()
        began = time.monotonic()
        drained = self._call(_Drain(flush, timeout), timeout)
        left = timeout and max(began + timeout - time.monotonic(), 0)
        return self._ending.flush(left) and bool(drained)

    def flush(self, timeout: float | None = None) -> None:
        self.drain(timeout, flush=True)

    def collect(self) -> Iterator[Metric]:
        families = self._supervisor.is_started and self._call(_Collect(), _COLLECT_SECONDS)
        yield from families or [losses()]

    def close(self, timeout: float | None) -> None:
        if self._registry:
            self._registry.unregister(self)
        self._supervisor.close(timeout)
        self._ending.close(timeout)

    def _call(self, message: object, timeout: float | None) -> Any:
        with suppress(TimeoutError):
            return self._supervisor.call(message).result(timeout)

    def _queue_ending(self, ending: _EndSpan) -> None:
        if not self._ending.put(ending, ending.weight):
            self._opener.discard_span(ending.generation.id)
            health.drop("otlp", "spans")

    def _end_spans(self, endings: list[_EndSpan]) -> None:
        for generation, tokens, chat, _ in endings:
            with health.guard("spans"):
                self._opener.end_span(_Passed().unpack(generation, tokens), chat)


def _queued(message: Any, weight: int, passed: _Passed) -> tuple[_Queued, int]:
    """With its size in bytes."""
    generation, tokens = passed.pack(message.generation)
    return _Queued(
        message._replace(generation=generation), tokens, weight
    ), _BYTES_A_WEIGHT * weight


def hand_back(channel: Channel) -> Callable[[Generation, dict[str, Any]], None]:
    """For the recorder process's `SpanSink`."""

    def send(generation: Generation, chat: dict[str, Any]) -> None:
        channel.send(_EndSpan(*_Passed().pack(generation), chat, weight(generation)))

    return send


@asynccontextmanager
async def receive_generations(host: "Host") -> AsyncIterator[None]:
    """The service at the other end of a `RemotePipeline`."""
    pipeline, running = host.pipeline, dict[str, _Passed]()

    def queue(queued: _Queued) -> None:
        message: Any = queued.message
        id, first = message.generation.id, isinstance(message, Started | Replayed)
        if passed := _Passed() if first else running.get(id):
            message = message._replace(generation=passed.unpack(message.generation, queued.tokens))
            if first and pipeline.begin(message, queued.weight):
                running[id] = passed
            elif not first and (pipeline.is_idle or not isinstance(message, Grew)):
                pipeline.send(message, queued.weight)
        if isinstance(message, Finished | Replayed):
            if not running.pop(id, None):
                host.channel.send(_Refused(id))
            host.ended += 1

    def drain(call: _Drain) -> bool:
        if call.flush:
            pipeline.flush(call.timeout)
        return pipeline.drain(call.timeout)

    def on_a_thread(work: Callable[[Any], object]) -> Callable[[Any], object]:
        return lambda call: asyncio.create_task(asyncio.to_thread(work, call))

    host.handle(_Queued, queue)
    host.handle(Whole, lambda message: pipeline.send(message, 1))
    host.handle(_Drain, on_a_thread(drain))
    host.handle(_Collect, on_a_thread(lambda _: list(host.registry.collect())))
    yield
