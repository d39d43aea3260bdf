"""What a log format implements, and what the formats share about the program that wrote a log."""

from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from npast.record import Engine, Generation, Settings
from npast.sources.logs.draft import Draft, Source
from npast.sources.logs.lines import Line, Process
from npast.sources.logs.runs.lives import Lives
from npast.sources.logs.runs.start_up import StartUp

D = TypeVar("D", bound=Draft)
_CLAIMABLE = 32


class LogFormat:
    """A reader for one format. List a new one in `formats/__init__.py`.

    It is offered each line that the formats before it did not take, and raises `Unreadable` for
    one that it recognises but cannot use.
    """

    name: ClassVar[str]
    advice: ClassVar[str]  # The flag or command that would tell more next time.
    engine: ClassVar[Engine | None] = None
    tells_of_runs: ClassVar[bool] = False  # The lines that it takes are read for runs as well.
    # Two verbose patterns. How its lines begin, which tells them from the rest of a wrapped line;
    opening: ClassVar[str] = ""
    # and those beginnings that are distinct enough to look for behind a prefix of unknown kind.
    distinct_opening: ClassVar[str] = ""

    def __init__(self, program: "Program") -> None:
        self.program = program
        self.source = Source(self.name, self.advice)

    def read(self, line: Line) -> bool:
        """Take the line if it is in this format, and say whether it was."""
        return False

    def read_json(self, value: Any, line: Line) -> bool:
        """Do as `read` does, for a JSON value that ends on this line."""
        return False

    def close(self) -> None:
        """The program or the log has ended: finish what is open."""

    def new(self, line: Line, kind: Callable[[Generation, Line], D]) -> D:
        """Start a draft."""
        draft = kind(Generation(capture="log", engine=self.engine), line)
        draft.source = self.source
        return draft

    def begin(self, line: Line, kind: Callable[[Generation, Line], D]) -> D:
        """Start a draft, with the model and machine that the start-up lines named."""
        draft = self.new(line, kind)
        self.program.describe(draft)
        return draft

    def adopt(self, draft: Draft) -> None:
        """Take over a request that the engine inside this front end has logged."""
        draft.source, draft.generation.engine = self.source, self.engine


class Program:
    """What the formats share about one program that writes to the log.

    `finish` takes a draft whose lines have ended; a front end can still `claim` it for a while.
    `opens` says whether a line starts a message of any format.
    """

    def __init__(
        self,
        finish: Callable[[Draft], None],
        opens: Callable[[Line], bool],
        lives: Lives,
        process: Process,
    ) -> None:
        self.finish = finish
        self.opens = opens
        self._lives, self._process = lives, process
        self.sampler = Settings()  # As last listed, for the next request.
        self._unclaimed: deque[Draft] = deque(maxlen=_CLAIMABLE)

    @property
    def start_up(self) -> StartUp:
        return self._lives.current(self._process).start_up

    def loading(self, line: Line) -> StartUp:
        """Give the `StartUp` that this line of a start-up adds to."""
        return self._lives.loading(line).start_up

    def describe(self, draft: Draft) -> None:
        """Add what the start-up lines said, unless another program's log was pasted after them."""
        run, generation = self._lives.current(self._process), draft.generation
        start_up, is_first = run.start_up, not run.used_by
        run.used_by = run.used_by or draft.source.name
        if run.used_by == draft.source.name:
            # Ollama does not say which of its models answered.
            draft.run = run if is_first or not self._lives.beside(run) else None
            draft.start_up = start_up
            n_ctx, generation.runtime = generation.runtime.n_ctx, start_up.runtime
            generation.runtime.n_ctx = n_ctx or generation.runtime.n_ctx
            generation.model = generation.model or start_up.model

    def offer(self, draft: Draft) -> None:
        """Let a front end `claim` this draft, if it logs the same request in its own lines."""
        self._unclaimed.append(draft)

    def claim(self, fits: Callable[[Draft], object]) -> Draft | None:
        """Take the latest offered draft that fits."""
        for draft in reversed(self._unclaimed):
            if not draft.closed and fits(draft):
                self._unclaimed.remove(draft)
                return draft
        return None
