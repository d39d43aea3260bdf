"""Follow the store as any process adds to it, for `npast tail`."""

from collections.abc import Iterator

from npast.store import NotFound, Store
from npast.terminal.live import LiveView, Shown, has_news
from npast.terminal.screen import Screen
from npast.terminal.sink import summary_lines


class StoreFollower:
    """Starts with the generations that are running, and the `earlier` newest others."""

    def __init__(self, store: Store, screen: Screen, earlier: int, tokens: bool) -> None:
        self._store = store
        self._screen = screen
        self._view = LiveView(screen) if tokens else None
        newest = store.summaries(limit=earlier + 1)
        self._after = newest[earlier].seq if newest[earlier:] else 0
        running = store.summaries(outcome="running", before=self._after + 1, limit=None)
        self._open = {summary.id: Shown() for summary in reversed(running)}

    def lines(self) -> Iterator[str]:
        """Yield the lines for what has been added since the last call."""
        self._screen.measure()
        for summary in reversed(self._store.summaries(after=self._after, limit=None)):
            self._after = summary.seq
            self._open.setdefault(summary.id, Shown())
        for id in list(self._open):
            try:
                yield from self._advance(id, self._open[id])
            except NotFound:  # It has made room for newer ones.
                del self._open[id]

    def _advance(self, id: str, shown: Shown) -> Iterator[str]:
        view = self._view
        start = shown.tokens if view else 2**62
        generation = self._store.get(id, start=start, prompt=bool(view) and not shown.prompt)
        if view and (generation.tokens or has_news(shown, generation)):
            yield from view.progress(shown, generation, generation.tokens)
        if generation.outcome != "running":
            generation = self._store.get(id)
            del self._open[id]
            yield from (
                view.finish(shown, generation) if view else summary_lines(self._screen, generation)
            )
