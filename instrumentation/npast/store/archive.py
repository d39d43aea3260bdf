"""The turns that earlier processes stored, so that a conversation outlives a restart."""

from contextlib import suppress
from pathlib import Path

from npast.errors import UserError
from npast.record import Generation
from npast.store.database import LARGEST
from npast.store.reader import Store

_MOST_TURNS = 1000  # An edit can go back to any turn, so each counts as much as the last.


class StoredTurns:
    """A store that cannot be read counts as empty here, since its writer reports the fault."""

    def __init__(self, path: Path) -> None:
        self._store = Store(path)

    def latest(self, conversation: str | None = None) -> list[Generation]:
        found: list[Generation] = []
        with suppress(UserError):
            for summary in self._store.summaries(limit=_MOST_TURNS, conversation=conversation):
                if summary.conversation and summary.outcome != "running":
                    found.append(self._store.get(summary.id, start=LARGEST, prompt=False))
        return found[::-1]

    def whole(self, id: str) -> Generation | None:
        with suppress(UserError):
            return self._store.get(id)
        return None
