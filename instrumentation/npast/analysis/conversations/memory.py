"""The turns that a request may continue: those of this process, and those in the store."""

from typing import Protocol

from npast.analysis.conversations.sizes import message_sizes
from npast.analysis.conversations.turn import Detail, Turn
from npast.record import Generation, TurnDigests

_MOST_TURNS = 4096
_MOST_NAMES = 256
_MOST_DETAILS = 128
_DETAIL_BYTES = 24_000_000
_MOST_WITH_ONE_KEY = 16  # A benchmark sends the same request thousands of times.


class Archive(Protocol):
    """The generations that earlier processes stored. No method raises."""

    def latest(self, conversation: str | None = None) -> list[Generation]:
        """List the newest turns of one conversation, or of all, oldest first.

        They come without the tokens of their prompts.
        """

    def whole(self, id: str) -> Generation | None: ...


class Memory:
    def __init__(self, archive: Archive | None) -> None:
        self.archive = archive
        self.turns: dict[str, Turn] = {}  # All three are oldest first.
        self.detailed: dict[str, Turn] = {}  # Those that still have their `detail`.
        self.from_store: list[Turn] = []
        self._by_key: dict[str, list[Turn]] = {}
        self._keys: dict[str, set[str]] = {}
        self._has_read_store = False
        self._read_by_name: dict[str, None] = {}

    def add(self, turn: Turn) -> None:
        """Index a turn. Call it again whenever its conversation or its digests change."""
        self._unindex(turn.id)
        self.turns[turn.id] = turn
        keys = self._keys[turn.id] = set(keys_of(turn.digests))
        if turn.conversation:
            keys.add(f"#{turn.conversation} {turn.thread or ''}")
        if turn.thread:
            keys.add(f"@{turn.thread}")
        for key in keys:
            self._by_key[key] = [*self._by_key.get(key, ())[1 - _MOST_WITH_ONE_KEY :], turn]
        if len(self.turns) > _MOST_TURNS:
            oldest = self.turns.pop(next(iter(self.turns)))
            self._unindex(oldest.id)
            self.forget_detail(oldest)

    def having(self, key: str | None) -> list[Turn]:
        """List the newest turns that have this digest."""
        return self._by_key.get(key, []) if key else []

    def of_thread(self, conversation: str | None, thread: str | None) -> list[Turn]:
        """List the newest turns and side requests of one thread."""
        return self.having(f"#{conversation} {thread or ''}")

    def conversation_named(self, name: str) -> str:
        """Read its turns from the store. A sub-agent's own sub-agent names a thread instead."""
        if in_thread := self.having(f"@{name}"):
            return in_thread[-1].conversation or name
        if self.archive and name not in self._read_by_name:
            self._read_by_name[name] = None
            if len(self._read_by_name) > _MOST_NAMES:
                del self._read_by_name[next(iter(self._read_by_name))]
            self._take(self.archive.latest(name))
        return name

    def keep_detail(self, turn: Turn, detail: Detail) -> None:
        turn.detail = detail
        self.detailed[turn.id] = turn
        size = sum(other.detail.size for other in self.detailed.values() if other.detail)
        while len(self.detailed) > _MOST_DETAILS or (size > _DETAIL_BYTES and self.detailed):
            oldest = next(iter(self.detailed.values()))
            size -= oldest.detail.size if oldest.detail else 0
            self.forget_detail(oldest)

    def forget_detail(self, turn: Turn) -> None:
        turn.detail = None
        self.detailed.pop(turn.id, None)

    def detail_of(self, turn: Turn) -> Detail | None:
        stored = turn.from_store and turn.detail is None and self.archive
        if stored and (generation := stored.whole(turn.id)):
            self.keep_detail(turn, Detail.of(generation))
        return turn.detail

    def read_store(self) -> list[Generation]:
        """Read the store, the first time only."""
        if self._has_read_store or self.archive is None:
            return []
        self._has_read_store = True
        return self._take(self.archive.latest())

    def _take(self, generations: list[Generation]) -> list[Generation]:
        generations = [generation for generation in generations if generation.id not in self.turns]
        for generation in generations:
            turn = Turn(
                generation.id,
                generation.client,
                generation.start_ns,
                conversation=generation.conversation,
                agent=generation.agent,
                purpose=generation.purpose,
                thread=generation.thread,
                started_by=generation.started_by,
                number=generation.turn or 1,
                continues=generation.continues,
                digests=generation.fingerprint,
                from_store=True,
                sizes=message_sizes(generation) if generation.redacted else (),
            )
            turn.update(generation)
            for id in (turn.continues, generation.compacted_by):
                if earlier := self.turns.get(id or ""):
                    earlier.continued = True
            self.add(turn)
            self.from_store.append(turn)
        del self.from_store[:-_MOST_TURNS]
        return generations

    def _unindex(self, id: str) -> None:
        for key in self._keys.pop(id, ()):
            if others := [turn for turn in self._by_key.pop(key, ()) if turn.id != id]:
                self._by_key[key] = others


def keys_of(found: TurnDigests | None) -> list[str]:
    if found is None:
        return []
    keys = found.history, found.tail, found.answer, found.exchange, *found.onward
    return list(filter(None, keys))
