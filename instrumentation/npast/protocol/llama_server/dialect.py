"""llama-server's API, also by the other paths that llama-swap has for it."""

from typing import Any

from npast.protocol.json_access import Json, first_natural
from npast.protocol.llama_server.requests import Additions, response_fields
from npast.protocol.llama_server.routes import ROUTES
from npast.protocol.llama_server.updates import Update, read_updates
from npast.protocol.routes import Destination, Route
from npast.protocol.settings import read_settings
from npast.record import Engine, Settings

_LONGEST_FIRST = sorted(ROUTES, key=len, reverse=True)
_LONGEST_NAME = 1024


class LlamaServerDialect:
    engine: Engine = "llama-server"

    def destination(self, path: str) -> Destination | None:
        if path.startswith("/upstream/"):  # A model's name may hold slashes too.
            rest = path.removeprefix("/upstream/")
            end = next((end for end in _LONGEST_FIRST if rest.endswith(end)), None)
            return Destination(ROUTES[end], rest.removesuffix(end)) if end else None
        route = ROUTES.get(path.removeprefix("/v") if path.startswith("/v/") else path)
        return Destination(route) if route else None

    def uses_its_model(self, route: Route, body: Json) -> bool:
        return True

    def model_key(self, model: str | None) -> str:
        return (model or "")[:_LONGEST_NAME]

    def load_key(self, model: str | None, body: Json) -> str:
        return self.model_key(model)

    def additions(self, route: Route, body: Json, probs: int, tapped: bool) -> Additions:
        """A client that asks for probabilities itself gets just what it asked for."""
        if tapped or not (route.lists_tokens and body):
            return Additions()
        # n_probs, since `logprobs` is refused together with tools in a stream.
        asked = body.get("n_probs") or body.get("logprobs")
        timings = body.get("stream") is True and not body.get("timings_per_token")
        # The server's own routes put a running count on each chunk anyway.
        timings = timings and route.api != "native"
        return Additions(0 if asked else probs, timings, response_fields(route, body))

    def shape(self, route: Route, body: Json) -> tuple[list[Any], int]:
        """A completion's prompts are each a string, or a list of ids and strings."""
        has_prompts = route.operation == "text_completion" and not route.fills_in
        prompt = body.get("prompt") if has_prompts else None
        is_list = isinstance(prompt, list) and not any(type(part) is int for part in prompt)
        answers = first_natural(body.get("n_cmpl"), body.get("n")) or 1
        return prompt if prompt and is_list else [prompt], 1 if route.is_vector else answers

    def settings(self, route: Route, body: Json, defaults: Json) -> Settings:
        settings = Settings()
        read_settings(defaults | {"stream": False}, settings)  # Their "stream" is no request's.
        read_settings(body, settings, "llama-server")
        return settings

    def read(self, part: Any) -> list[Update]:
        return read_updates(part)


LLAMA_SERVER = LlamaServerDialect()
