"""Remember which of npast's additions a server refuses, so that a request need not go twice."""

import time

from npast.protocol.json_access import Json

# The server may be upgraded, or the failure may have been chance.
_REMEMBERED_SECONDS = 600
_MOST_SHAPES = 1024


def shape_of(route: str, model: str | None, body: Json) -> int:
    """Requests of one shape use the same features, such as tools or streaming, of one model."""
    return hash((route, model, frozenset(key for key, value in body.items() if value)))


class Refusals:
    def __init__(self) -> None:
        self._refused: dict[int, tuple[float, set[str]]] = {}  # Oldest first, with the expiry.

    def of(self, shape: int) -> set[str]:
        until, names = self._refused.get(shape, (0, set()))
        return names if time.monotonic() < until else set()

    def learn(self, shape: int, added: set[str], complaint: bytes) -> set[str]:
        """The server failed with these additions, and not without. Returns those to blame: the
        ones that its complaint names, or else all."""
        blamed = {name for name in added if name.encode() in complaint} or added
        names = self.of(shape) | blamed
        self._refused.pop(shape, None)
        self._refused[shape] = time.monotonic() + _REMEMBERED_SECONDS, names
        if len(self._refused) > _MOST_SHAPES:
            del self._refused[next(iter(self._refused))]
        return blamed
