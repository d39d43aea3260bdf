"""The runs that a log's lines can be about, and when one takes the place of another."""

from collections.abc import Iterator

from npast.record import Runtime
from npast.sources.logs.lines import Line, Process
from npast.sources.logs.runs.clues import Clues
from npast.sources.logs.runs.draft import RunDraft

_MOST_OPEN = 256


class Lives:
    """Without `splits`, the output is known to be of one engine, until that has ended. Its later
    lines then begin no run, so that an answer which a verbose log repeats cannot pass for one."""

    def __init__(self, splits: bool = True) -> None:
        self.splits = splits
        self.closed: list[RunDraft] = []  # For the owner to take.
        self.latest: RunDraft | None = None  # The one that a line was last about.
        self.now_ms: float | None = None
        self._current: dict[Process, RunDraft] = {}
        self._earlier: list[RunDraft] = []  # Ollama's other models, which share its output.
        self._used_ms: dict[str, float] = {}  # For each model whose run is closed.

    def __iter__(self) -> Iterator[RunDraft]:
        """Yield the open ones, oldest first."""
        return iter([*self._earlier, *self._current.values()])

    def current(self, process: Process) -> RunDraft:
        if (run := self._current.get(process)) is None:
            if len(self._current) >= _MOST_OPEN:
                self.close(next(iter(self._current.values())))
            run = self._current[process] = RunDraft(process)
        self.latest = run
        return run

    def loading(self, line: Line) -> RunDraft:
        """Give the run that a line of a start-up is about."""
        run = self.current(line.process)
        if not run.is_past_loading:
            return run
        return self.next(line.process) if self.splits or run.is_over else RunDraft(line.process)

    def next(self, process: Process) -> RunDraft:
        """Begin another run in this process's output."""
        last = self.current(process)
        run = self.latest = self._current[process] = RunDraft(process)
        run.variables = last.variables
        if last.launcher == "llama-swap":
            run.launcher = last.launcher
        if last.launcher != "ollama":
            self._finish(last)
            return run
        # Ollama lists the machine once, for all the models that it loads.
        run.launcher, run.start_up.gpus = last.launcher, last.start_up.gpus.copy()
        facts = last.start_up.facts
        run.start_up.facts = Runtime(gpu_missed=facts.gpu_missed, gpu_build=facts.gpu_build)
        if last.is_ready and last.is_known and not (last.is_over or last.clues):
            self._earlier.append(last)
            if len(self._earlier) > _MOST_OPEN:
                self.close(self._earlier[0])
        else:
            self._finish(last)
        return run

    def beside(self, run: RunDraft) -> list[RunDraft]:
        """List the other models that its Ollama may have loaded."""
        return [one for one in self._earlier if one.process == run.process and not one.is_over]

    def troubled(self, line: Line) -> RunDraft:
        """Give the run that a line of failure is about. Among several, it is one with no model."""
        run = self.current(line.process)
        is_one_of_several = run.is_ready and not (run.is_over or run.clues) and self.beside(run)
        return self.next(line.process) if is_one_of_several else run

    def blame(self, run: RunDraft) -> None:
        """This one has died, so it gets the lines that could have been about any of several."""
        unnamed = self.current(run.process)
        if unnamed is not run and not unnamed.words and (unnamed.clues or unnamed.is_over):
            run.clues, run.outcome, run.end_ns = unnamed.clues, unnamed.outcome, unnamed.end_ns
            unnamed.clues = Clues()
            if run in self._earlier:
                self._earlier.remove(run)
            self._current[run.process] = self.latest = run

    def launched(self, run: RunDraft) -> None:
        """Its launcher has named its model, which ends any earlier run of that."""
        key = run.model_key or ""
        for other in list(self):
            if other is not run and other.model_key == key:
                other.vanished(run.start_ns)
                self.close(other)
        used_ms = self._used_ms.get(key)
        if used_ms is not None and self.now_ms is not None and self.now_ms >= used_ms:
            run.unused_ms = round(self.now_ms - used_ms)

    def restart(self, process: Process) -> None:
        """A launcher begins anew. What it loads now is no reload."""
        for run in list(self):
            if run.process[:-1] == process[:-1] and run.launcher:
                run.vanished(None)
                self.close(run)
        self._used_ms.clear()

    def close(self, run: RunDraft) -> None:
        if self._current.get(run.process) is run:
            del self._current[run.process]
        elif run in self._earlier:
            self._earlier.remove(run)
        self._finish(run)

    def _finish(self, run: RunDraft) -> None:
        run.close()
        self.closed.append(run)
        self.latest = None if run is self.latest else self.latest
        if (key := run.model_key) and len(self._used_ms) < _MOST_OPEN:
            self._used_ms.pop(key, None)
            if run.used_ms is not None and run.outcome != "failed":
                self._used_ms[key] = run.used_ms
