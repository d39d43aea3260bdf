"""The routes of `npast serve`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import Any

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Request
from llama_cpp.server import app as upstream
from llama_cpp.server.types import DetokenizeInputRequest, TokenizeInputRequest
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from npast.protocol.json_access import decode, mapping
from npast.record import Failure
from npast.sources.python.call import new_generation
from npast.web.bodies import Refusal, disconnected, json_response, read_body
from npast.web.listen import Listen
from npast.web.remote_routes import TRACE_HEADER, RemoteRoutes
from npast.web.serve import native, openai
from npast.web.serve.engine import Job, ServedModel
from npast.web.serve.requests import ChatRequest, Common, Completion, NativeCompletion, parse
from npast.web.serve.unread import keep_unread

Endpoint = Callable[[Request], Awaitable[Response]]
Responder = Callable[..., Iterator[dict[str, Any]]]

_GENERATING: list[tuple[type[Common], Responder, tuple[str, ...]]] = [
    (ChatRequest, openai.answer, ("/v1/chat/completions", "/chat/completions")),
    (Completion, openai.answer, ("/v1/completions",)),
    (NativeCompletion, native.answer, ("/completion", "/completions")),
]
_EXTRAS: list[tuple[str, type[BaseModel], Callable[..., Awaitable[BaseModel]]]] = [
    ("/extras/tokenize", TokenizeInputRequest, upstream.tokenize),
    ("/extras/tokenize/count", TokenizeInputRequest, upstream.count_query_tokens),
    ("/extras/detokenize", DetokenizeInputRequest, upstream.detokenize),
]
_watchers: set[asyncio.Task[None]] = set()  # The loop holds its tasks only weakly.


def create_app(engine: ServedModel, own_routes: RemoteRoutes, listen: Listen) -> FastAPI:
    own = "/metrics", "/npast", "/npast/{rest:path}"
    routes: list[BaseRoute] = [Route(path, own_routes) for path in own]
    app = FastAPI(routes=routes, openapi_url=None)  # Its own pages load their scripts from a CDN.

    async def authorise(request: Request) -> None:
        listen.check(request.headers)

    guarded = APIRouter(dependencies=[Depends(authorise)])
    for kind, answer, paths in _GENERATING:
        for path in paths:
            guarded.post(path)(_generating(engine, path, kind, answer))
    for path, body, handler in _EXTRAS:
        guarded.post(path)(_extra(engine, body, handler))

    @guarded.get("/v1/models")
    async def models() -> Response:
        return json_response(await upstream.get_models(engine.proxy))

    @app.get("/health")
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.exception_handler(Refusal)
    @app.exception_handler(HTTPException)
    @app.exception_handler(ClientDisconnect)
    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = Refusal(
                error.status_code, f"{request.method} {request.url.path}: {error.detail}"
            )
        return error.response() if isinstance(error, Refusal) else Response(status_code=400)

    app.include_router(guarded)
    return app


def _body_limit(engine: ServedModel) -> int:
    """Far more than a prompt that fits, and little enough to be tokenised at once."""
    return 1_000_000 + 64 * engine.llama.n_ctx()


def _generating(engine: ServedModel, path: str, kind: type[Common], answer: Responder) -> Endpoint:
    limit = _body_limit(engine)

    async def endpoint(request: Request) -> Response:
        generation = new_generation(
            engine.llama, path, "chat" if kind is ChatRequest else "text_completion"
        )
        recording = engine.recorder.start(generation, request.headers)
        headers = {TRACE_HEADER: generation.trace_id} if generation.trace_id else {}
        body = None
        try:
            data = await read_body(request, limit)
            body = parse(data, kind)
            recording.add_body(mapping(decode(data)), len(data))
            job = engine.submit(recording, body, partial(answer, body, engine.proxy))
        except Refusal as refusal:
            keep_unread(generation, body, engine.llama)
            recording.finish("rejected", Failure(type=refusal.type, message=str(refusal)))
            return refusal.response(headers)
        except BaseException as error:
            stopping = isinstance(error, asyncio.CancelledError)
            recording.finish("interrupted" if stopping else "cancelled")
            raise
        watcher = asyncio.create_task(disconnected(request))
        _watchers.add(watcher)
        watcher.add_done_callback(_watchers.discard)
        watcher.add_done_callback(lambda _: job.cancel())

        # The status waits for the first part, so that a stream too can be refused with one.
        first = await job.next()
        if isinstance(first, Refusal):
            return first.response(headers)
        if not body.stream:
            await job.next()  # Whoever has the answer finds it in the metrics.
            return json_response(first, headers=headers)
        headers |= {"cache-control": "no-cache", "x-accel-buffering": "no"}
        events = _events(job, first, done=kind is not NativeCompletion)
        return StreamingResponse(events, headers=headers, media_type="text/event-stream")

    return endpoint


async def _events(
    job: Job, part: dict[str, Any] | Refusal | None, done: bool
) -> AsyncIterator[bytes]:
    while isinstance(part, dict):
        yield b"data: %b\n\n" % msgspec.json.encode(part)
        part = await job.next()
    if part is not None:
        yield b"data: %b\n\n" % msgspec.json.encode(part.body)
    elif done:
        yield b"data: [DONE]\n\n"


def _extra(
    engine: ServedModel, kind: type[BaseModel], handler: Callable[..., Awaitable[BaseModel]]
) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        body = parse(await read_body(request, _body_limit(engine)), kind)
        # The engine aborts on an id that it does not have.
        if not all(0 <= id < engine.llama.n_vocab() for id in getattr(body, "tokens", ())):
            raise Refusal(400, f"token ids run from 0 to {engine.llama.n_vocab() - 1}")
        try:
            return json_response((await handler(body, engine.proxy)).model_dump())
        except UnicodeDecodeError:
            raise Refusal(400, "these tokens end or start in the middle of a character") from None

    return endpoint
