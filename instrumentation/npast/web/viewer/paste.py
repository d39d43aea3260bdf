"""The paste box: `npast explain`, for a log that is sent to the viewer. Nothing is stored."""

import io
from typing import Any

from starlette.requests import Request

from npast.analysis.causes_found import CausesFound
from npast.errors import UserError
from npast.record import Generation, Run
from npast.terminal.markdown import BugReport
from npast.web.viewer.presenting import presented, presented_run

# It is read in the server's own process, beside the requests that that passes on.
MAX_PASTE = 8 * 2**20
_MOST_TOKENS = 1_000_000
_MOST_SHOWN = 100
_MOST_TOKENS_SHOWN = 100_000


def explain_paste(_: Request, body: bytes) -> dict[str, Any]:
    # A server that is never sent a log need not load their formats.
    from npast.sources.logs.reader import LogReader
    from npast.sources.logs.text import rows

    reader, bug_report, causes = LogReader(), BugReport(), CausesFound()
    runs: list[Run] = []
    numbered: list[tuple[int, Generation]] = []
    tokens = 0
    for record in reader.read(rows(io.BytesIO(body))):
        tokens += 10 + (0 if isinstance(record, Run) else len(record.tokens))
        if tokens > _MOST_TOKENS:
            raise UserError(
                "this log tells of too much for the viewer. Give it to `npast explain`."
            )
        bug_report.add(record)
        causes.add(record)
        if isinstance(record, Run):
            runs.append(record)
        else:
            numbered.append((len(numbered) + 1, record))
    report = reader.report
    lines = list(filter(None, (report.unexplained, *report.lines(), report.fault)))
    return {
        "causes": causes.gravest_first(),
        "runs": [presented_run(run) for run in runs[-_MOST_SHOWN:]],
        "lines": lines,
        "count": report.count,
        "generations": [(number, presented(shown)) for number, shown in _shown(numbered)],
        "markdown": "\n".join(bug_report.lines(lines)) + "\n",
    }


def _shown(numbered: list[tuple[int, Generation]]) -> list[tuple[int, Generation]]:
    """If there is no room for all, those with a finding are kept first, and then the latest."""
    shown: list[tuple[int, Generation]] = []
    tokens = 0
    for number, generation in sorted(numbered, key=lambda n: (not n[1].findings, -n[0])):
        if len(shown) == _MOST_SHOWN or tokens > _MOST_TOKENS_SHOWN:
            break
        shown.append((number, generation))
        tokens += len(generation.tokens)
    return sorted(shown, key=lambda pair: pair[0])
