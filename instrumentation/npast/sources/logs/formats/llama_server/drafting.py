"""What llama-server logs of speculative decoding, after a task's timings."""

import re

from npast.protocol.llama_server.updates import read_drafts
from npast.sources.logs.draft import Draft
from npast.sources.logs.lines import Line

_ACCEPTANCE = re.compile(
    r"draft acceptance (?:rate )?= [\d., ]++\( *(\d{1,9}) accepted / +(\d{1,9}) generated", re.ASCII
)
_MS = r"(\d{1,12}\.\d++)"
_TOTALS = re.compile(
    r"(?:spec +\w+: )?statistics +([\w-]{1,40}): #calls.{0,200}?#gen tokens = +(\d{1,12}),"
    rf".{{0,999}}?dur\(b,g,a\) = {_MS}, {_MS}, {_MS} ms",
    re.ASCII,
)
_MOST_DRAFTERS = 32


class DraftLines:
    def __init__(self) -> None:
        self._totals: dict[str, tuple[int, float]] = {}  # Each drafter's tokens and time so far.

    def read(self, text: str, task: Draft | None, line: Line) -> bool:
        """Say whether this is such a line. `task` is the one whose timings came last."""
        if found := _ACCEPTANCE.match(text):
            if task and task.generation.drafts is None:
                task.generation.drafts = read_drafts(int(found[2]), int(found[1]))
                task.shown_by("drafts_wasted", line)
        elif found := _TOTALS.match(text):
            self._add(task, found[1], int(found[2]), float(found[4]) + float(found[5]))
        return found is not None

    def _add(self, task: Draft | None, drafter: str, tokens: int, ms: float) -> None:
        """The figures are sums over all tasks. Their growth is one task's if it drafted all of
        the new tokens."""
        if len(self._totals) >= _MOST_DRAFTERS:
            self._totals.clear()
        tokens_before, ms_before = self._totals.get(drafter, (0, 0))
        self._totals[drafter] = tokens, ms
        if not (task and (drafts := task.generation.drafts)):
            return
        timings = task.generation.timings
        drafting, predict_ms = ms - ms_before, timings.predict_ms or 0
        if tokens - tokens_before == drafts.proposed and 0 < drafting <= predict_ms:
            task.spent(prompt=timings.prompt_ms, decode=predict_ms - drafting, drafting=drafting)
