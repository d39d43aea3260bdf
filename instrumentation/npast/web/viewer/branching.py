"""Branch from a token, on the server that shows it."""

import asyncio
from typing import Annotated

import msgspec
from starlette.requests import Request
from yarl import URL

from npast.analysis.branches import with_whole_answer
from npast.errors import UserError
from npast.experiments.replay import Plan, replay
from npast.experiments.target import connect
from npast.record import Generation
from npast.store import Store, StoreSink

_STORE_SECONDS = 10
_Natural = Annotated[int, msgspec.Meta(ge=0)]


class _Branch(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    index: _Natural
    token: _Natural
    whole: bool = False  # `index` counts a branch's kept tokens too, as a comparison does.


def branch(store: Store, prefix: str, request: Request, body: bytes) -> dict[str, object]:
    try:
        asked = msgspec.json.decode(body, type=_Branch)
    except msgspec.DecodeError as error:
        raise UserError(f"this is no branch: {error}") from None
    origin = store.get(asked.id)
    origin = with_whole_answer(origin, store.get) if asked.whole else origin
    # The socket's own address. Nothing that the request says can send the work elsewhere.
    host, port = request.scope.get("server") or ("", None)
    if not port or request.scope["scheme"] != "http":
        raise UserError("the viewer branches only over plain HTTP on a port; use `npast replay`")
    url = URL.build(scheme="http", host=host, port=port, path=prefix)
    key = request.headers.get("authorization", "").partition(" ")[2].strip()

    async def run() -> Generation:
        async with connect(url, key or request.headers.get("x-api-key"), origin.model) as target:
            plan = Plan(keep=asked.index, token=asked.token, bounded=True)
            return (await replay(target, origin, plan)).generation

    made = asyncio.run(run())
    if made.id not in store:  # It ended with the token that was put in, so it took no request.
        sink = StoreSink(store.path)
        sink.finish(made)
        sink.close(_STORE_SECONDS)
    return {"id": made.id}
