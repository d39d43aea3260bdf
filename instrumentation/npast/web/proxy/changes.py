"""What npast adds to a request, and which of that a server is known to refuse."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from npast.protocol.json_access import Json
from npast.protocol.llama_server.requests import Additions
from npast.protocol.routes import Route

TAG_HEADER = "x-npast-request"  # native/tap_requests.h reads it.

# The server may be upgraded, or the failure may have been chance.
_REMEMBERED_SECONDS = 600
_MOST_SHAPES = 1024
_REFUSED = "The server refuses such a request if npast adds {}, so it went without."


def shape_of(route: Route, model: str | None, body: Json) -> int:
    """Requests of one shape use the same features, such as tools or streaming, of one model."""
    return hash((route, model, frozenset(key for key, value in body.items() if value)))


class Refusals:
    """For each shape of request, the additions that made it fail, so that none need go twice."""

    def __init__(self) -> None:
        self._refused: dict[int, tuple[float, set[str]]] = {}  # Oldest first, with the expiry.

    def of(self, shape: int) -> set[str]:
        until, names = self._refused.get(shape, (0, set()))
        return names if time.monotonic() < until else set()

    def add(self, shape: int, names: set[str]) -> None:
        names = self.of(shape) | names
        self._refused.pop(shape, None)
        self._refused[shape] = time.monotonic() + _REMEMBERED_SECONDS, names
        if len(self._refused) > _MOST_SHAPES:
            del self._refused[next(iter(self._refused))]


@dataclass
class RequestChanges:
    """How one request differs from the client's. `notes` go into its record."""

    additions: Additions
    tag: int | None
    shape: int
    refusals: Refusals
    notes: list[str] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        """Of the added keys and header."""
        return self.additions.keys | ({TAG_HEADER} if self.tag else set())

    def withhold(self, names: Collection[str]) -> None:
        self.additions = self.additions.without(names)
        self.tag = None if TAG_HEADER in names else self.tag

    def withhold_refused(self) -> None:
        if known := self.refusals.of(self.shape) & self.names:
            self.withhold(known)
            self._note(known)

    def may_explain(self, status: int, server: bytes) -> bool:
        """A header can only get a request turned away, and llama-server passes over it."""
        return bool(self.additions) or (400 <= status < 500 and server != b"llama.cpp")

    def blame(self, names: set[str], complaint: bytes) -> None:
        """The server failed with these, and not without. Those that it names are to blame."""
        blamed = {name for name in names if name.encode() in complaint} or names
        self.refusals.add(self.shape, blamed)
        self._note(blamed)

    def _note(self, names: set[str]) -> None:
        self.notes.append(_REFUSED.format(" and ".join(sorted(names))))
