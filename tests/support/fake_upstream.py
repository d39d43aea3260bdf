"""A llama-server without a model, for faults, load and timing: `python -m ... PORT [MODE]`.

The mode is `loading`, or `resuming` for one that keeps a stream for its client's return.

A request's `delay` is the seconds between its tokens. Each chunk says when it was sent. Each
character of a prompt is a token.
"""

import asyncio
import functools
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

from tests.support.processes import free_port, running
from tests.support.records import make_token


def _json(body, status=200):
    return web.Response(
        body=msgspec.json.encode(body), status=status, content_type="application/json"
    )


@functools.lru_cache(maxsize=4096)
def _entry(index, n_probs):
    def listed(piece):
        data = list(piece.text.encode())
        return {"id": piece.id, "token": piece.text, "bytes": data, "logprob": -0.693147}

    token = make_token(index, top_k=n_probs)
    entry = listed(token) | {"top_logprobs": list(map(listed, token.top))}
    return token.text, msgspec.Raw(msgspec.json.encode(entry))


async def _complete(request):
    body = msgspec.json.decode(await request.read())
    count, n_probs, prompt_n = body["n_predict"], body.get("n_probs", 0), len(body["prompt"])

    def part(start, stop, /, **more):
        texts = [_entry(index % 4096, n_probs) for index in range(start, stop)]
        entries = {"completion_probabilities": [e for _, e in texts]} if n_probs and texts else {}
        counts = {"tokens_predicted": stop, "tokens_evaluated": prompt_n}
        return {"content": "".join(text for text, _ in texts), **counts, **entries, **more}

    timings = {"cache_n": 0, "prompt_n": prompt_n, "prompt_ms": 1.0, "predicted_ms": 1.0}
    end = {"stop": True, "stop_type": "limit", "truncated": False, "timings": timings}
    if not body.get("stream"):
        return _json(part(0, count, **end))
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        for index in range(count):
            await asyncio.sleep(body.get("delay", 0))
            chunk = part(index, index + 1, stop=False, sent_ns=time.monotonic_ns())
            await response.write(b"data: %b\n\n" % msgspec.json.encode(chunk))
        await response.write(b"data: %b\n\n" % msgspec.json.encode(part(count, count, **end)))
    return response


async def _echo(request):
    socket = web.WebSocketResponse(protocols=["realtime"], max_msg_size=0)
    await socket.prepare(request)
    await socket.send_str(request.query_string)
    async for message in socket:
        await (
            socket.close(code=4000) if message.data == "bye" else socket.send_bytes(message.data)
        )
    return socket


async def _other(request):
    data = await request.read()
    if "loading" in sys.argv and request.path != "/ready":
        error = {"code": 503, "message": "Loading model", "type": "unavailable_error"}
        return _json({"error": error}, 503)
    if request.path == "/v1/streams/lookup":
        return _json([], 200 if "resuming" in sys.argv else 404)
    if request.path == "/headers":
        return _json({name.lower(): value for name, value in request.headers.items()})
    if request.path == "/metrics":
        return web.Response(body=b"not { metrics \xff")
    if request.path == "/tokenize":
        body = msgspec.json.decode(data)
        ids = [part if isinstance(part, int) else ord(part) for part in body["content"]]
        spelled = body.get("with_pieces")
        return _json({"tokens": [{"id": id, "piece": chr(id)} if spelled else id for id in ids]})
    settings = {"n_ctx": 1 << 20, "params": {}}
    return _json(
        {"model_alias": "fake", "total_slots": 64, "default_generation_settings": settings}
    )


@contextmanager
def fake_upstream(*arguments):
    """It accepts any other request too, so it can also be an OTLP endpoint that keeps nothing."""
    url, root = f"http://127.0.0.1:{free_port()}", Path(__file__).parents[2]
    command = [sys.executable, "-m", __name__, url.rpartition(":")[2], *arguments]
    with running(command, f"{url}/ready", cwd=root) as process:
        process.url = url
        yield process


if __name__ == "__main__":
    app = web.Application(client_max_size=200_000_000)
    if "loading" not in sys.argv:
        app.router.add_post("/completion", _complete)
    app.router.add_get("/v1/realtime", _echo)
    app.router.add_route("*", "/{path:.*}", _other)
    settings = {
        "host": "127.0.0.1",
        "port": int(sys.argv[1]),
        "backlog": 2048,
        "shutdown_timeout": 0.1,
    }
    web.run_app(app, access_log=None, loop=uvloop.new_event_loop(), **settings)
