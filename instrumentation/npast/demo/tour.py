"""The demo's requests: two that go well, and one that goes wrong."""

import json
from http.client import HTTPConnection
from typing import Any

from npast.errors import UserError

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


def send_requests(host: str, port: int, api_keys: tuple[str, ...]) -> None:
    headers = {"authorization": f"Bearer {api_keys[0]}".encode()} if api_keys else {}
    for path, body in REQUESTS:
        # Not urllib, which would send a request for this machine through `http_proxy`.
        connection = HTTPConnection(host, port)
        try:
            connection.request("POST", path, json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status != 200:
            raise UserError(f"the demo's request to {path} failed: {text}")
