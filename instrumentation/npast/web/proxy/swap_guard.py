"""Ask the recorder's questions only while none of them can make the server load a model."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from yarl import URL

from npast.sources.http import client
from npast.sources.http.messages import GuardedQuestion

_QUESTION_SECONDS = 0.5  # By then a question has arrived, and a swapper waits for it.
_MOST_KEYS = 1024


class SwapGuard:
    def __init__(self, url: URL) -> None:
        self._url = url
        self._open: Counter[str] = Counter()  # Requests, by their load keys.
        self._closed_ns: dict[str, int] = {}  # When the last of each key ended, oldest first.
        self._forgotten_ns = 0
        self._asking: dict[asyncio.Task[client.Response], frozenset[str]] = {}

    @asynccontextmanager
    async def request(self, key: str) -> AsyncIterator[None]:
        """Around each request that may load a model."""
        self._open[key] += 1
        try:
            # A question that the request overtook would swap the old model back in.
            if rivals := [task for task, keys in self._asking.items() if key not in keys]:
                await asyncio.wait(rivals, timeout=_QUESTION_SECONDS)
            yield
        finally:
            self._open -= Counter([key])
            self._closed_ns.pop(key, None)
            self._closed_ns[key] = time.monotonic_ns()
            if len(self._closed_ns) > _MOST_KEYS:
                self._forgotten_ns = self._closed_ns.pop(next(iter(self._closed_ns)))

    async def ask(self, call: GuardedQuestion) -> client.Response | None:
        since = {key for key, closed_ns in self._closed_ns.items() if closed_ns >= call.since_ns}
        if call.since_ns <= self._forgotten_ns or not call.load_keys >= since | set(self._open):
            return None
        task = asyncio.create_task(client.ask(self._url, call.question))
        self._asking[task] = call.load_keys
        task.add_done_callback(self._asking.pop)
        return await task
