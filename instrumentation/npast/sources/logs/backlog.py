"""Hold finished drafts a little, then turn them into generations.

The wait lets a front end add to a draft, and lets generations leave in the order of the log.
"""

import hashlib
import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import count

from msgspec.structs import replace

from npast.pipeline.analyst import Analyst
from npast.record import Generation, to_json
from npast.sources.logs.draft import Draft
from npast.sources.logs.lines import Line
from npast.sources.logs.report import Report

_MOST_DRAFTS = 64
_MOST_TOKENS = 100_000


class Backlog:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._waiting: list[tuple[int, int, int, Draft | Generation]] = []
        self._tokens = 0
        self._serial = count()
        self._seen: Counter[bytes] = Counter()

    @property
    def is_full(self) -> bool:
        return len(self._waiting) > _MOST_DRAFTS or self._tokens > _MOST_TOKENS

    def add(self, draft: Draft) -> None:
        self._push(draft.first_line, draft.generation, draft)

    def add_whole(self, generation: Generation, line: Line) -> None:
        """Add an exported record, which keeps its id and its findings."""
        self._push(line.number, generation, generation)

    def take(self, everything: bool = False) -> Iterator[Generation]:
        while self._waiting and (everything or self.is_full):
            _, _, tokens, item = heapq.heappop(self._waiting)
            self._tokens -= tokens
            if isinstance(item, Generation):
                self._report.add(item, None)
                yield item
            elif not item.dropped:
                yield self._complete(item)

    def _push(self, line: int, generation: Generation, item: Draft | Generation) -> None:
        tokens = len(generation.tokens) + len(generation.prompt.tokens)
        heapq.heappush(self._waiting, (line, next(self._serial), tokens, item))
        self._tokens += tokens

    def _complete(self, draft: Draft) -> Generation:
        draft.close()
        generation = draft.generation
        self._identify(generation, draft.stamp)
        # Only prompts of one run have shared a cache.
        generation = (draft.start_up.analyst if draft.start_up else Analyst()).whole(generation)
        self._report.add(generation, draft.source)
        return generation

    def _identify(self, generation: Generation, stamp: str) -> None:
        # Without what older releases did not read, so that a log that they imported adds nothing.
        bare = replace(generation, id="", time_spent=None, drafts=None)
        bare.timings = replace(bare.timings, total_ms=None)
        bare.runtime = replace(bare.runtime, offload=None)
        content = to_json(bare) + stamp.encode(errors="backslashreplace")
        digest = hashlib.sha256(content).digest()[:16]
        # Requests that are alike in all that the log shows are still several.
        self._seen[digest] += 1
        name = hashlib.sha256(digest + b"%d" % self._seen[digest]).hexdigest()
        generation.id, generation.span_id, generation.trace_id = name[:16], name[16:32], name[32:]
