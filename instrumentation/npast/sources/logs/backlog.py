"""Hold finished drafts a little, then turn them into generations and runs.

The wait lets a front end add to a draft, and lets records leave in the order of the log. A run
leaves after its generations.
"""

import hashlib
import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import count
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from npast.analysis.findings.runs import RunHistory
from npast.pipeline.analyst import Analyst
from npast.record import Failure, Generation, Run, to_json
from npast.sources.logs.draft import HUNG_UP, Draft
from npast.sources.logs.lines import Line
from npast.sources.logs.report import Report
from npast.sources.logs.runs.draft import RunDraft
from npast.sources.logs.runs.start_up import StartUp

_MOST_DRAFTS = 64
_MOST_TOKENS = 100_000

_Item = Draft | RunDraft | Generation | Run


class Backlog:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._waiting: list[tuple[int, int, int, _Item]] = []
        self._tokens = 0
        self._serial = count()
        self._seen: Counter[bytes] = Counter()
        self._history = RunHistory()
        # Only prompts of one run have shared a cache.
        self._analysts: WeakKeyDictionary[StartUp, Analyst] = WeakKeyDictionary()

    @property
    def is_full(self) -> bool:
        return len(self._waiting) > _MOST_DRAFTS or self._tokens > _MOST_TOKENS

    def add(self, draft: Draft) -> None:
        draft.is_finished = True
        self._push(draft.first_line, draft, draft.generation)

    def add_run(self, run: RunDraft, line_number: int) -> None:
        self._push(line_number, run)

    def add_whole(self, record: Generation | Run, line: Line) -> None:
        """Add an exported record, which keeps its id and its findings."""
        self._push(line.number, record, record if isinstance(record, Generation) else None)

    def take(self, everything: bool = False) -> Iterator[Generation | Run]:
        while self._waiting and (everything or self.is_full):
            _, _, tokens, item = heapq.heappop(self._waiting)
            self._tokens -= tokens
            if isinstance(item, Generation):
                self._report.add(item, None)
                yield item
            elif isinstance(item, Run):
                self._report.add_run(item)
                yield item
            elif isinstance(item, RunDraft):
                if item.is_known:
                    yield self._complete_run(item)
            elif not item.dropped:
                yield self._complete(item)

    def _push(self, line: int, item: _Item, generation: Generation | None = None) -> None:
        tokens = len(generation.tokens) + len(generation.prompt.tokens) if generation else 0
        heapq.heappush(self._waiting, (line, next(self._serial), tokens, item))
        self._tokens += tokens

    def _complete(self, draft: Draft) -> Generation:
        generation, start_up = draft.generation, draft.start_up
        self._id_of(draft)
        draft.complete(self._id_of)
        analyst = (start_up and self._analysts.get(start_up)) or Analyst()
        if start_up:
            self._analysts[start_up] = analyst
        if (run := draft.run) and run.is_known:
            run.engine = run.engine or generation.engine
            if run.id is None:
                run.id = self._new_id(run.digest + generation.id.encode())[:16]
                analyst.know(run.record())
            generation.run = run.id
            _share_fate(draft, run)
        generation = analyst.whole(generation)
        for finding in generation.findings:
            finding.lines = draft.lines_for(finding.code)
        self._report.add(generation, draft.source)
        return generation

    def _complete_run(self, draft: RunDraft) -> Run:
        draft.id = draft.id or self._new_id(draft.digest + to_json(list(draft.clues.lines)))[:16]
        name = hashlib.sha256(draft.id.encode()).hexdigest()
        run = replace(draft.record(), span_id=name[:16], trace_id=name[32:])
        run = draft.with_lines(self._history.examine(run))
        self._report.add_run(run)
        return run

    def _id_of(self, draft: Draft) -> str | None:
        """Close a finished draft, and give it an id that its content decides."""
        generation = draft.generation
        if draft.is_finished and not draft.closed:
            draft.close()
            # Without what older releases did not read, so that a log they imported adds nothing.
            bare = replace(generation, id="", time_spent=None, drafts=None)
            bare.timings = replace(bare.timings, total_ms=None)
            bare.runtime = replace(bare.runtime, offload=None, threads=None, cores=None)
            name = self._new_id(to_json(bare) + draft.stamp.encode(errors="backslashreplace"))
            generation.id, generation.span_id = name[:16], name[16:32]
            generation.trace_id = name[32:]
        return generation.id if draft.closed else None

    def _new_id(self, content: bytes) -> str:
        """Records that are alike in all that the log shows are still several."""
        digest = hashlib.sha256(content).digest()[:16]
        self._seen[digest] += 1
        return hashlib.sha256(digest + b"%d" % self._seen[digest]).hexdigest()


def _share_fate(draft: Draft, run: RunDraft) -> None:
    """Mark a request that the engine died in."""
    generation, crash = draft.generation, run.clues.crash
    unfinished = generation.outcome == "interrupted" or draft.last_line >= run.clues.first_line
    if run.outcome != "failed" or not unfinished or generation.outcome in ("rejected", "cancelled"):
        return
    generation.outcome = "error"
    generation.error = generation.error or Failure(type="server_error")
    generation.notes = [note for note in generation.notes if note != HUNG_UP]
    generation.notes.append(f"Its engine failed, in run {(run.id or '')[:8]}.")
    if run.is_ready:
        crash.requests += (generation.id,)
        crash.prompt_tokens = max(crash.prompt_tokens or 0, draft.unfinished_prompt or 0) or None
