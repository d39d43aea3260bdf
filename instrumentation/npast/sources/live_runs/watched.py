"""What npast knows of a live run beyond its lines, and the record that follows from both."""

from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from npast.record import Generation, Run, Runtime
from npast.sources.http.messages import ChildStarted
from npast.sources.logs.runs.draft import RunDraft
from npast.sources.logs.runs.start_up import StartUp
from npast.sources.tap.limits import MemoryLimits

_MOST_REQUESTS = 256
_BEFORE_DEATH_NS = 2 * 10**9


@dataclass(eq=False)
class Watched:
    draft: RunDraft
    pid: int | None = None
    limits: MemoryLimits | None = None
    inside: StartUp | None = None  # From the tap, which hears libllama at every verbosity.
    model: str | None = None  # These two are as its requests have them.
    runtime: Runtime | None = None
    # The requests that failed in it: when, their ids, and their prompts if those were unfinished.
    failures: list[tuple[int, str, int]] = field(default_factory=list)
    ended_ns: int | None = None  # When npast noticed its end.
    published: Run | None = None
    published_as: object = None

    @property
    def state(self) -> object:
        """A value that changes whenever its record may have."""
        draft = self.draft
        return draft.last_line, draft.is_ready, draft.outcome, self.model, self.runtime, self.broken

    @property
    def broken(self) -> list[tuple[str, int]]:
        """The requests that failed as it ended."""
        since_ns = self.ended_ns - _BEFORE_DEATH_NS if self.ended_ns else 2**63
        return [(id, prompt) for time_ns, id, prompt in self.failures if time_ns >= since_ns]

    def add_failure(self, generation: Generation) -> None:
        prompt_tokens = 0 if generation.tokens else generation.prompt.count or 0
        failure = generation.end_ns or 0, generation.id, prompt_tokens
        self.failures = [*self.failures[1 - _MOST_REQUESTS :], failure]

    def record(self, command: ChildStarted, memory_limit: int) -> Run:
        draft = self.draft
        run = draft.record(self.inside, memory_limit)
        seen = asdict(self.runtime or Runtime()).items()
        run.runtime = replace(run.runtime, **{k: v for k, v in seen if v not in (None, ())})
        run.capture, run.model, run.folder = "engine", self.model or run.model, command.folder
        if draft.launcher:
            run.launcher_command = command.words
        else:
            run.command = command.words
        if crash := run.crash:
            crash.requests = tuple(id for id, _ in self.broken)
            crash.prompt_tokens = max((prompt for _, prompt in self.broken), default=0) or None
        if earlier := self.published:
            run.trace_id, run.span_id, run.sampled = (
                earlier.trace_id,
                earlier.span_id,
                earlier.sampled,
            )
        return run
