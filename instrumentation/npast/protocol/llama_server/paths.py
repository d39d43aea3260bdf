"""Which route a path leads to, also by the other paths that llama-swap has for it."""

from typing import NamedTuple

from npast.protocol.llama_server.requests import ROUTES
from npast.record import Operation

VECTOR_ROUTES: dict[str, Operation] = {
    "/embedding": "embeddings",
    "/embeddings": "embeddings",
    "/v1/embeddings": "embeddings",
    "/api/embed": "embeddings",
    "/api/embeddings": "embeddings",
    "/rerank": "rerank",
    "/reranking": "rerank",
    "/v1/rerank": "rerank",
    "/v1/reranking": "rerank",
}
_TRACED = ROUTES | {path: path for path in VECTOR_ROUTES}
_LONGEST_FIRST = sorted(_TRACED, key=len, reverse=True)


class Destination(NamedTuple):
    route: str
    model: str | None = None  # If the path names it.


def destination(path: str) -> Destination | None:
    """`None` for a path that npast does not trace."""
    if path.startswith("/upstream/"):  # A model's name may hold slashes too.
        rest = path.removeprefix("/upstream/")
        end = next((end for end in _LONGEST_FIRST if rest.endswith(end)), None)
        return Destination(_TRACED[end], rest.removesuffix(end)) if end else None
    route = _TRACED.get(path.removeprefix("/v") if path.startswith("/v/") else path)
    return Destination(route) if route else None
