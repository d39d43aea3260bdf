"""Say why an engine died, or why all of its answers are slow."""

from msgspec.structs import replace

from npast.analysis.conversations.turn import RequestFacts, Turn
from npast.analysis.findings.case import Case
from npast.analysis.findings.engine import cpu_fallback
from npast.analysis.findings.offload import partial_offload
from npast.analysis.findings.runs.failures import engine_failed
from npast.analysis.findings.runs.host import cpu_starved, paging
from npast.analysis.findings.runs.reloads import model_thrash
from npast.analysis.text import AnswerText
from npast.record import Generation, Run

_WINDOW_SIZE = 64


class RunHistory:
    """Remembers the newest runs of one server or log."""

    def __init__(self) -> None:
        self._runs: dict[str, Run] = {}

    def examine(self, run: Run) -> Run:
        """Copy a run with its findings. It may be examined again as more of it is known."""
        self._runs[run.id] = run
        if len(self._runs) > _WINDOW_SIZE:
            del self._runs[next(iter(self._runs))]
        runs = list(self._runs.values())
        found = [engine_failed(run)]
        if not (run.crash and run.crash.loading):  # It never ran, slowly or otherwise.
            # These two read only where the model is, which any request of the run would show.
            request = Generation(capture="log", engine=run.engine, runtime=run.runtime)
            case = Case(request, RequestFacts(Turn(run.id)), AnswerText(request), run)
            found += [cpu_fallback(case), partial_offload(case), cpu_starved(run), paging(run)]
            found.append(model_thrash(runs[: runs.index(run) + 1]))
        return replace(run, findings=list(filter(None, found)))
