"""Chat requests for a real llama-server that has the fast model."""

import argparse
import difflib
import inspect
import logging
import pydoc
import tarfile
import textwrap
import typing

from tests.support.servers import call

ROUTE = "/v1/chat/completions"
PROMPT = "Some stories about railway station"


def request(tokens: int, messages: list[dict] | None = None, **more: object) -> dict:
    """For the same seeded answer every time, of exactly this length."""
    messages = messages or [{"role": "user", "content": PROMPT}]
    return {"messages": messages, "max_tokens": tokens, "seed": 1} | more


def chat(url: str, tokens: int, messages: list[dict] | None = None, **more: object) -> dict:
    """The response, or its last chunk. Either has the server's `timings`."""
    response = call(url + ROUTE, request(tokens, messages, **more))
    assert response.status == 200, response.text
    last = response.json or response.events[-1]
    assert last["timings"]["predicted_n"] == tokens
    return last


def engine_microseconds(url: str, tokens: int, **more: object) -> float:
    """For a token of a streamed answer, by the server's own clock."""
    return chat(url, tokens, stream=True, **more)["timings"]["predicted_per_token_ms"] * 1000


def source_code(url: str, sizes: list[int]) -> list[str]:
    """Texts of these numbers of tokens, such as an agent reads: parts of Python's own library."""
    modules = textwrap, difflib, logging, argparse, tarfile, typing, pydoc
    text = "".join(map(inspect.getsource, modules))
    ids = call(f"{url}/tokenize", {"content": text}).json["tokens"]
    assert len(ids) >= sum(sizes)
    texts = []
    for size in sizes:
        texts.append(call(f"{url}/detokenize", {"tokens": ids[:size]}).json["content"])
        del ids[:size]
    return texts
