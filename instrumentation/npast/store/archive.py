"""The turns that earlier processes stored, so that a conversation outlives a restart."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from npast.errors import UserError
from npast.record import Generation
from npast.store.database import LARGEST
from npast.store.reader import Store

_ROWS, _MOST_TURNS = 2000, 200
_TURNS_OF_EACH = 3  # The last turn may be a side request, or be retried.


class StoredTurns:
    """A store that cannot be read counts as empty here, since its writer reports the fault."""

    def __init__(self, path: Path) -> None:
        self._store = Store(path)

    def latest(self, conversation: str | None = None) -> list[Generation]:
        found: list[Generation] = []
        seen: Counter[str | None] = Counter()
        with suppress(UserError):
            rows = _TURNS_OF_EACH if conversation else _ROWS
            for summary in self._store.summaries(limit=rows, conversation=conversation):
                seen[summary.conversation] += 1
                wanted = summary.conversation and seen[summary.conversation] <= _TURNS_OF_EACH
                if wanted and summary.outcome != "running" and len(found) < _MOST_TURNS:
                    found.append(self._store.get(summary.id, start=LARGEST, prompt=False))
        return found[::-1]

    def whole(self, id: str) -> Generation | None:
        with suppress(UserError):
            return self._store.get(id)
        return None
