"""The routes of Ollama's that npast traces, by their paths."""

from npast.protocol.routes import Route

CHAT, GENERATE = Route("/api/chat", "chat"), Route("/api/generate", "text_completion")
_OTHERS = (
    Route("/v1/chat/completions", "chat", "openai"),
    Route("/v1/completions", "text_completion", "openai"),
    Route("/v1/responses", "chat", "responses"),
    Route("/v1/messages", "chat", "anthropic"),
    *(Route(path, "embeddings") for path in ("/api/embed", "/api/embeddings", "/v1/embeddings")),
)
ROUTES = {route.name: route for route in (CHAT, GENERATE, *_OTHERS)}
