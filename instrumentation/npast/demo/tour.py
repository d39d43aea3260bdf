"""The demo's requests: two that go well, one that goes wrong, and then an agent's session."""

import json
import signal
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

from npast.demo import agent

_POLL_SECONDS = 0.05
_STOPPING_SECONDS = 5  # After Ctrl-C, a request fails a little before the server has stopped.

REQUESTS: list[tuple[str, dict[str, Any]]] = [
    (
        "/v1/completions",
        {"prompt": "The capital of France is", "temperature": 0, "max_tokens": 24, "stop": ["."]},
    ),
    (
        "/v1/chat/completions",
        {
            "messages": [{"role": "user", "content": "Why is the sky blue? One short sentence."}],
            "max_tokens": 128,
            "seed": 1,
        },
    ),
    # A small model that always takes its likeliest token soon goes round in a circle. The prompt
    # starts the second round, so that no close choice is left for a CPU's rounding to decide.
    (
        "/completion",
        {
            "prompt": "I asked when the train would come. He said he did not know. "
            "I asked when the train would come. He said",
            "temperature": 0,
            "n_predict": 80,
        },
    ),
]


class Tour(threading.Thread):
    """Sends the requests to this process's server, as soon as its model has loaded.

    `answered` is given the trace id of the first request, and `finished` that of the last.
    """

    def __init__(
        self,
        address: str,
        api_keys: tuple[str, ...],
        answered: Callable[[str], None],
        finished: Callable[[str], None],
        then_stop: bool,
    ) -> None:
        super().__init__(name="npast-demo", daemon=True)
        self.failure: str | None = None
        self.server_stopped = threading.Event()
        self._address = address
        self._headers = {"authorization": f"Bearer {api_keys[0]}".encode()} if api_keys else {}
        self._headers["x-npast-client"] = b"npast-demo"
        self._answered, self._finished = answered, finished
        self._then_stop = then_stop

    def run(self) -> None:
        while not self._is_ready():
            if self.server_stopped.wait(_POLL_SECONDS):
                return
        first, *others = REQUESTS + [("/v1/chat/completions", body) for body in agent.requests()]
        try:
            self._answered(self._send(*first))
            trace_ids = [self._send(*request) for request in others]
            self._finished(trace_ids[-1])
        except (OSError, HTTPException) as error:
            if not self.server_stopped.wait(_STOPPING_SECONDS):
                self.failure = f"the demo's requests failed: {error}"
        finally:
            if (self._then_stop or self.failure) and not self.server_stopped.is_set():
                signal.raise_signal(signal.SIGTERM)

    def _is_ready(self) -> bool:
        with suppress(OSError, HTTPException):
            self._send("/health")
            return True
        return False

    def _send(self, path: str, body: dict[str, Any] | None = None) -> str:
        """Return the request's trace id. Raise unless it succeeds."""
        # Not urllib, which would send a request for this machine through `http_proxy`.
        with closing(HTTPConnection(urlsplit(self._address).netloc)) as connection:
            method, data = ("POST", json.dumps(body)) if body else ("GET", None)
            connection.request(method, path, data, self._headers)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            raise HTTPException(f"{path} answered {text}")
        return response.headers.get("x-npast-trace-id", "")
