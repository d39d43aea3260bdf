"""The routes of llama-server's that npast traces, by their paths."""

from npast.protocol.routes import Route

_COMPLETION = Route("/completion", "text_completion")
_CHAT = Route("/v1/chat/completions", "chat", "openai")
_RESPONSES = Route("/v1/responses", "chat", "responses")
_OTHERS = (
    Route("/infill", "text_completion", fills_in=True),
    Route("/v1/completions", "text_completion", "openai"),
    Route("/v1/messages", "chat", "anthropic"),
    *(Route(path, "embeddings") for path in ("/embedding", "/embeddings", "/v1/embeddings")),
    *(Route(path, "rerank") for path in ("/rerank", "/reranking", "/v1/rerank", "/v1/reranking")),
)
ROUTES = {route.name: route for route in (_COMPLETION, _CHAT, _RESPONSES, *_OTHERS)} | {
    "/completions": _COMPLETION,
    "/chat/completions": _CHAT,
    "/api/chat": _CHAT,
    "/responses": _RESPONSES,
}
