"""text-generation-webui, which sums up each answer in one line."""

import re

from npast.protocol.json_access import natural
from npast.sources.logs.draft import Draft
from npast.sources.logs.limits import Unreadable
from npast.sources.logs.lines import Line
from npast.sources.logs.program import LogFormat, Program

_SUMMARY = re.compile(
    r"Output generated in (\d{1,9}\.\d+) seconds \([\d.]+ tokens/s, (\d{1,9}) tokens"
    r"(?:, context (\d{1,9}))?(?:, seed (-?\d{1,19}))?\)",
    re.ASCII,
)
_LONGEST = 200
_NEAR = 12  # Lines, from the last of the loader's own.


class WebUiLog(LogFormat):
    name = "text-generation-webui's log"
    advice = (
        "It logs no tokens. `npast run -- llama-server -m FILE` records them for the same model."
    )
    engine = "text-generation-webui"
    distinct_opening = r"Output\ generated\ in\ \d"

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._held = ""  # Its console wraps a message into a column.

    def read(self, line: Line) -> bool:
        held, self._held = self._held, ""
        if line.text.startswith("Output generated in "):
            text = line.text.strip()
        elif held and not self.program.opens(line):
            text = f"{held} {line.text.strip()}"
        else:
            return False
        if summary := _SUMMARY.match(text):
            self._read_summary(line, summary)
        elif ")" in text or len(text) > _LONGEST or not line.end:
            raise Unreadable("a summary that is cut off or has no count")
        else:
            self._held = text
        return True

    def _read_summary(self, line: Line, summary: re.Match[str]) -> None:
        count, asked = int(summary[2]), int(summary[3]) if summary[3] else None

        def is_the_same(draft: Draft) -> bool:
            # It counts the answer's text anew, so the loader's count is the exact one.
            alike = draft.count is not None and abs(draft.count - count) <= 2 + count // 20
            return alike and line.number - draft.last_line < _NEAR

        if draft := self.program.claim(is_the_same):
            self.adopt(draft)
        else:
            draft = self.begin(line, Draft)
            draft.set_count(count)
            draft.generation.notes.append(
                f"It took {summary[1]} s with its prompt. The count of tokens is that of the "
                "answer's text, which can differ a little from what was sampled."
            )
            self.program.finish(draft)
        generation = draft.generation
        generation.outcome = "ok"
        generation.prompt.count = generation.prompt.count or asked
        generation.settings.seed = natural(int(summary[4] or -1))
