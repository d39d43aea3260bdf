"""The bounded queue between a recorder and the sinks."""

import threading
from collections.abc import Sequence
from typing import Protocol

from npast.analysis.conversations.memory import Archive
from npast.pipeline import health
from npast.pipeline.delivery import Delivery
from npast.pipeline.messages import PipelineMessage, Replayed, Started
from npast.pipeline.sink import Sink
from npast.pipeline.worker import Worker

QUEUE_TOKENS = 200_000


class Pipeline(Protocol):
    """Its sinks may be in this process or in the recorder process. A `weight` is in tokens."""

    @property
    def is_idle(self) -> bool: ...

    def begin(self, message: Started | Replayed, weight: int) -> bool:
        """Queue a generation's first message. False means that it was dropped, and counted."""

    def send(self, message: PipelineMessage, weight: int) -> None:
        """Queue any other message, however full the queue is, so that none is half recorded."""

    def drain(self, timeout: float | None = None) -> bool:
        """Wait until the sinks were given all that is queued. False if time ran out."""

    def flush(self, timeout: float | None = None) -> None:
        """Wait until all that has ended can be seen on this machine."""

    def close(self, timeout: float | None) -> None:
        """Give each stage `timeout` seconds to flush."""


class LocalPipeline:
    """Analyses and delivers on a thread. With `lossless`, `begin` waits for room in the queue."""

    def __init__(
        self,
        sinks: Sequence[Sink],
        *,
        content: bool = True,
        lossless: bool = False,
        archive: Archive | None = None,
    ) -> None:
        self.sinks = tuple(sinks)
        delivery = self._delivery = Delivery(self.sinks, content, archive, self._later)
        self._queue: Worker[PipelineMessage] = Worker(
            "pipeline", delivery.handle, QUEUE_TOKENS, lossless
        )
        for sink in self.sinks:
            sink.attach(self.drain)

    @property
    def is_idle(self) -> bool:
        return not self._queue.pending

    def begin(self, message: Started | Replayed, weight: int) -> bool:
        if not (accepted := self._queue.put(message, weight)):
            health.drop("pipeline", "generations")
            health.warn_once("pipeline", "the sinks are not keeping up, so requests go unrecorded")
        return accepted

    def send(self, message: PipelineMessage, weight: int) -> None:
        self._queue.insist(message, weight)

    def drain(self, timeout: float | None = None) -> bool:
        return self._queue.flush(timeout)

    def flush(self, timeout: float | None = None) -> None:
        self.drain(timeout)
        for sink in self.sinks:
            sink.flush(timeout)

    def close(self, timeout: float | None) -> None:
        if self._queue.close(timeout):
            self._delivery.release()
        for sink in self.sinks:
            with health.guard(sink.name):
                sink.close(timeout)

    def _later(self, seconds: float, message: PipelineMessage) -> None:
        timer = threading.Timer(seconds, self.send, (message, 0))
        timer.daemon = True
        timer.start()
