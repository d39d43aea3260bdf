"""A dialect is one kind of server's HTTP API: its routes, requests and responses."""

from typing import Any, Protocol

from npast.protocol.json_access import Json
from npast.protocol.llama_server.requests import Additions
from npast.protocol.llama_server.updates import Update
from npast.protocol.routes import Destination, Route
from npast.record import Engine, Settings


class Dialect(Protocol):
    engine: Engine

    def destination(self, path: str) -> Destination | None:
        """`None` for a path that npast does not trace."""

    def uses_its_model(self, route: Route, body: Json) -> bool:
        """False for a request that only loads or unloads it, and gets no record."""

    def model_key(self, model: str | None) -> str:
        """One spelling for all the names that the server takes for the same model."""

    def load_key(self, model: str | None, body: Json) -> str:
        """Requests with the same key can share a loaded model."""

    def additions(self, route: Route, body: Json, probs: int, tapped: bool) -> Additions:
        """What npast adds to the request, to get `probs` alternatives for each token."""

    def shape(self, route: Route, body: Json) -> tuple[list[Any], int]:
        """The request's prompts, and how many answers each gets."""

    def settings(self, route: Route, body: Json, defaults: Json) -> Settings: ...

    def read(self, part: Any) -> list[Update]:
        """Read a chunk, or a whole response. Whatever its shape, this does not raise."""
