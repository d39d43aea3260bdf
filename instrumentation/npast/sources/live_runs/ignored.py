"""Find the request of which the server logged that it left a part out. The line names none."""

from collections import deque
from typing import NamedTuple

from npast.protocol.json_access import Json, mappings
from npast.record import RequestPart

_LATE_NS = 100_000_000  # The server writes its log from another thread.
_GRAMMAR_FIELDS = ("tools", "grammar", "json_schema", "response_format")
_KEPT = 256


class Asked(NamedTuple):
    """A request, from when it was sent until its first token. Times are Unix times."""

    sent_ns: int
    answered_ns: int
    body: Json

    @property
    def grammar(self) -> list[object]:
        return [self.body.get(field) for field in _GRAMMAR_FIELDS]


class IgnoredParts:
    def __init__(self) -> None:
        self._said: deque[tuple[RequestPart, int]] = deque(maxlen=_KEPT)
        # Of requests that have ended: their times, and a hash of what makes their grammar.
        self._ended: deque[tuple[int, int, int]] = deque(maxlen=_KEPT)

    def add(self, part: RequestPart, time_ns: int) -> None:
        self._said.append((part, time_ns))

    def of(self, asked: Asked, others: list[Asked]) -> tuple[RequestPart, ...]:
        """Call it once for each request, as that ends. `others` are still open."""
        if not (self._said and any(asked.grammar)):
            return ()
        own = _span(asked)
        rivals = [*self._ended, *(_span(other) for other in others if any(other.grammar))]
        self._ended.append(own)
        said = [(part, at) for part, at in self._said if own[0] <= at <= own[1] + _LATE_NS]
        parts: list[RequestPart] = []
        types = {tool.get("type") for tool in mappings(asked.body.get("tools"))}
        if any(part == "tools" for part, _ in said) and types - {"function", None}:
            parts.append("tools")
        for part, at in said:
            slack = 0 if at <= own[1] else _LATE_NS
            in_doubt = any(s <= at <= e + slack and kind != own[2] for s, e, kind in rivals)
            if part == "grammar" and not in_doubt:
                return (*parts, "grammar")
        return tuple(parts)


def _span(asked: Asked) -> tuple[int, int, int]:
    return asked.sent_ns, asked.answered_ns, hash(repr(asked.grammar))
