"""Ollama's API."""

from typing import Any

from npast.protocol.json_access import Json, mapping
from npast.protocol.llama_server.updates import Update
from npast.protocol.ollama.requests import OllamaAdditions, full_name, unloads
from npast.protocol.ollama.responses import read_ollama
from npast.protocol.ollama.routes import ROUTES
from npast.protocol.routes import Destination, Route
from npast.protocol.settings import read_settings
from npast.record import Engine, Settings

_MAX_TOP = 20
_RENAMED = {"num_predict": "max_tokens", "num_keep": "n_keep"}
# With another value for one of these, Ollama loads the model again.
_LOAD_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap")
_LONGEST_KEY = 1024


class OllamaDialect:
    engine: Engine = "ollama"

    def destination(self, path: str) -> Destination | None:
        return Destination(ROUTES[path]) if path in ROUTES else None

    def uses_its_model(self, route: Route, body: Json) -> bool:
        may_only_load = route.api == "native" and not route.is_vector
        has_input = not may_only_load or body.get("messages") or body.get("prompt")
        return bool(has_input) and not body.get("_debug_render_only")

    def model_key(self, model: str | None) -> str:
        return full_name(model)[:_LONGEST_KEY]

    def load_key(self, model: str | None, body: Json) -> str:
        options = map(mapping(body.get("options")).get, _LOAD_OPTIONS)
        return repr([full_name(model), unloads(body), body.get("shift"), *options])[:_LONGEST_KEY]

    def additions(self, route: Route, body: Json, probs: int, tapped: bool) -> OllamaAdditions:
        if not body or full_name(body.get("model")).endswith("cloud"):
            return OllamaAdditions()
        has_logprobs = route.lists_tokens and (route.api == "native" or route.operation == "chat")
        asked = body.get("logprobs") or body.get("top_logprobs")
        counted = mapping(body.get("stream_options")).get("include_usage")
        usage = route.api == "openai" and body.get("stream") is True and not counted
        wanted = has_logprobs and not (asked or tapped)
        return OllamaAdditions(min(probs, _MAX_TOP) if wanted else 0, usage)

    def shape(self, route: Route, body: Json) -> tuple[list[Any], int]:
        return [None], 1

    def settings(self, route: Route, body: Json, defaults: Json) -> Settings:
        """Only what the request says. The model's own defaults are not known."""
        settings = Settings(stream=route.api == "native")
        if route.api == "native":
            options = {_RENAMED.get(key, key): v for key, v in mapping(body.get("options")).items()}
            outer = {"stream": body.get("stream"), "tools": body.get("tools")}
            body = options | outer | {"grammar": body.get("format")}
        read_settings(body, settings, "llama-server")
        return settings

    def read(self, part: Any) -> list[Update]:
        return read_ollama(part) if isinstance(part, dict) else []


OLLAMA = OllamaDialect()
