"""What npast needs to know about a route that it traces. Each dialect has a table of these."""

from typing import Literal, NamedTuple

from npast.record import VECTOR_OPERATIONS, Operation


class Route(NamedTuple):
    name: str  # Its usual path, which the record keeps.
    operation: Operation
    # Whose format its bodies have. "responses" is OpenAI's newer API.
    api: Literal["native", "openai", "responses", "anthropic"] = "native"
    fills_in: bool = False  # It writes between a prefix and a suffix.

    @property
    def is_vector(self) -> bool:
        """For embeddings and reranking a prompt is read, and nothing is sampled."""
        return self.operation in VECTOR_OPERATIONS

    @property
    def lists_tokens(self) -> bool:
        """Whether its format has a place for tokens and their probabilities."""
        return self.api in ("native", "openai") and not self.is_vector


class Destination(NamedTuple):
    route: Route
    model: str | None = None  # If the path names it.
