"""The demo's requests: two that go well, one that goes wrong, and then an agent's session."""

import json
import signal
import threading
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import urlsplit

import click
from prometheus_client.parser import text_string_to_metric_families

from npast.demo import agent

_POLL_SECONDS = 0.05
_PRINTING_SECONDS = 0.3  # For the terminal to show the last answer.
_STOPPING_SECONDS = 5  # After Ctrl-C, a request fails a little before the server has stopped.

REQUESTS: list[tuple[str, dict[str, Any]]] = [
    (
        "/v1/completions",
        {"prompt": "The capital of France is", "temperature": 0, "max_tokens": 24, "stop": "."},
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

    `sum_up` gets the last one's trace id. It prints that conversation and gives its id, if it can.
    """

    def __init__(
        self,
        address: str,
        api_keys: tuple[str, ...],
        sum_up: Callable[[str], str | None],
        then_stop: bool,
    ) -> None:
        super().__init__(name="npast-demo", daemon=True)
        self.failure: str | None = None
        self.server_stopped = threading.Event()
        self._address = address
        self._headers = {"authorization": f"Bearer {api_keys[0]}".encode()} if api_keys else {}
        self._headers["x-npast-client"] = b"npast-demo"
        self._sum_up = sum_up
        self._then_stop = then_stop

    def run(self) -> None:
        while not self._is_ready():
            if self.server_stopped.wait(_POLL_SECONDS):
                return
        try:
            trace_id = self._send()
        except (OSError, HTTPException) as error:
            if self.server_stopped.wait(_STOPPING_SECONDS):
                return
            self.failure = f"the demo's requests failed: {error}"
            signal.raise_signal(signal.SIGTERM)
            return
        if self.server_stopped.wait(_PRINTING_SECONDS):
            return
        try:
            conversation = self._sum_up(trace_id)
        finally:
            if self._then_stop:
                signal.raise_signal(signal.SIGTERM)
        if not self._then_stop:
            self._say_where(conversation)

    def _say_where(self, conversation: str | None) -> None:
        viewer = f"{self._address}/npast/"
        click.echo(err=True)
        if conversation:
            click.echo(f"npast: read them in the viewer, at {viewer}", err=True)
            click.echo(f"npast: the agent's session is at {viewer}c/{conversation}", err=True)
        click.echo(f"npast: an OpenAI client can use {self._address}/v1. Ctrl-C stops.", err=True)

    def _is_ready(self) -> bool:
        try:
            return self._ask("/health")[0].status == 200
        except (OSError, HTTPException):
            return False

    def _send(self) -> str:
        requests = REQUESTS + [("/v1/chat/completions", body) for body in agent.requests()]
        for path, body in requests:
            response, text = self._ask(path, json.dumps(body))
            if response.status != 200:
                raise HTTPException(f"{path} answered {text}")
        while self._recorded() < len(requests):  # A record ends a moment after its response.
            time.sleep(_POLL_SECONDS)
        return response.headers["x-npast-trace-id"]

    def _recorded(self) -> float:
        families = text_string_to_metric_families(self._ask("/metrics")[1])
        return sum(s.value for f in families if f.name == "npast_requests" for s in f.samples)

    def _ask(self, path: str, body: str | None = None) -> tuple[HTTPResponse, str]:
        # Not urllib, which would send a request for this machine through `http_proxy`.
        with closing(HTTPConnection(urlsplit(self._address).netloc)) as connection:
            connection.request("POST" if body else "GET", path, body, self._headers)
            response = connection.getresponse()
            return response, response.read().decode()
