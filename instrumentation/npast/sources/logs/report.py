"""What a log held, what it cannot tell, and how to get one that can."""

from collections.abc import Callable, Iterator

from npast.analysis.findings.case import counted
from npast.analysis.findings.remedies import context_size, controls_of, more_context
from npast.record import Generation, Run
from npast.sources.logs.draft import Source
from npast.sources.logs.formats import FORMATS

_EXPORT = "npast's export"
_NO_REQUEST = (
    "With -v (koboldcpp: --debugmode, Ollama: OLLAMA_DEBUG=1), an engine logs more of each. "
    "Take the log up to the end of the answer that went wrong."
)
_QUESTIONS: dict[str, Callable[[Generation], object]] = {
    "what was asked": lambda g: g.prompt.text or g.prompt.tokens,
    "what the model wrote": lambda g: g.text or any(token.text for token in g.tokens),
    "how sure it was": lambda g: g.prob_kind,
    "how many tokens it wrote": lambda g: g.token_count is not None,
    "why it stopped": lambda g: g.finish_reason or g.outcome not in ("ok", "interrupted"),
    "how long the prompt was": lambda g: g.prompt.count or g.prompt.original_count,
    "how much was cached": lambda g: g.prompt.cached is not None,
    "how large the context is": lambda g: g.runtime.n_ctx,
    "whether a GPU was used": lambda g: g.runtime.gpu_layers is not None,
}
_SMALL_CONTEXT = 4096  # A chat outgrows it in a few turns, and an agent's first prompt at once.
_MOST_REASONS = 20
_SLOW_TOKENS_A_SECOND, _SLOW_ANSWER_MS, _SLOW_REQUEST_MS = 3, 10_000, 120_000
_SPEED_CODES = {
    *("cpu_fallback", "partial_offload", "cpu_starved", "paging", "model_thrash"),
    *("held_up", "slow_sampler", "drafts_wasted"),
}
_UNSEEN_CAUSE = (
    "slow: request {} {}, and the log does not show why. It cannot show a container's CPU limit, "
    "other programs, swapping or a throttled GPU. `npast run` measures those. Failing that, "
    "the start-up lines of -lv 4 (Ollama: OLLAMA_DEBUG=1) show where the model was put."
)


class Report:
    """A summary of one log. It quotes nothing of a prompt or an answer."""

    def __init__(self) -> None:
        self.count = 0
        self.recognised = False  # Some format took a line.
        self.skipped: dict[str, tuple[int, int]] = {}  # For each reason: how many, and the first.
        self.other_lines = 0
        self.blank = True
        self.runs = 0
        self._small_context: str | None = None
        self._slow: dict[
            str | None, str
        ] = {}  # For each run, its first slow request with no cause.
        # For each source of generations, the questions that none of them answers.
        self._open: dict[Source | None, list[str]] = {}

    def add(self, generation: Generation, source: Source | None) -> None:
        """Count a generation. An exported one has no `source`, and leaves no question open."""
        self.count += 1
        has_cause = _SPEED_CODES.intersection(finding.code for finding in generation.findings)
        has_room = len(self._slow) < _MOST_REASONS
        if source and has_room and not has_cause and (how := _slowness(generation)):
            self._slow.setdefault(generation.run, _UNSEEN_CAUSE.format(generation.id[:8], how))
        questions = self._open.get(source, _QUESTIONS if source else ())
        self._open[source] = [name for name in questions if not _QUESTIONS[name](generation)]

    def add_run(self, run: Run) -> None:
        self.runs += 1
        self._slow.pop(
            run.id if _SPEED_CODES.intersection(f.code for f in run.findings) else "", ""
        )
        if not run.crash:
            self._small_context = self._small_context or _small_context(run)

    def skip(self, reason: str, number: int, lines: int = 1) -> None:
        if reason not in self.skipped and len(self.skipped) >= _MOST_REASONS:
            reason = "other reasons"
        count, first = self.skipped.get(reason, (0, number))
        self.skipped[reason] = count + lines, first

    @property
    def unexplained(self) -> str | None:
        """A sentence on a slow request for which the log has no cause."""
        return next(iter(self._slow.values()), None)

    def lines(self, remark: str = "") -> Iterator[str]:
        """`remark` follows the count of generations."""
        if self.count:
            names = " and ".join(source.name if source else _EXPORT for source in self._open)
            yield f"{counted(self.count, 'generation')} from {names}{remark}"
            if self.other_lines:
                yield f"passed over {counted(self.other_lines, 'line')} about no request"
        elif self.runs:
            yield f"{counted(self.runs, 'run')} of an engine, and no request"
        elif self.recognised:
            yield f"it shows no request and no start-up. {_NO_REQUEST}"
        for reason, (count, first) in self.skipped.items():
            yield f"skipped {counted(count, 'line')}, from line {first}: {reason}"
        if self._small_context and not self.count:
            yield self._small_context
        for source, questions in self._open.items():
            if source and questions:
                yield f"not in {source.name}: {_listed(questions, 'or')}"
                yield f"next time: {source.advice}"

    @property
    def fault(self) -> str | None:
        """Why it is no log to explain, if that is so."""
        if self.count or self.runs or self.recognised:
            return None
        if self.skipped:
            return "it holds nothing whole enough to read"
        if self.blank:
            return "it is empty"
        names = sorted((format.name for format in FORMATS), key=lambda name: "llama-" not in name)
        listed = _listed([*names, _EXPORT], "and")
        return f"it is in no format that npast reads. Those are: {listed}."


def _small_context(run: Run) -> str | None:
    runtime, n_ctx = run.runtime, run.runtime.n_ctx or 0
    if not (0 < n_ctx <= _SMALL_CONTEXT and n_ctx < (runtime.n_ctx_train or _SMALL_CONTEXT)):
        return None
    remedy = more_context(runtime, controls_of(run.engine))
    return f"a small context, which a chat soon fills.{context_size(runtime)} Fix: {remedy}"


def _slowness(generation: Generation) -> str | None:
    """Describe a request that was slow by any machine's measure."""
    speed, timings = generation.tokens_per_second, generation.timings
    if speed and speed < _SLOW_TOKENS_A_SECOND and (timings.predict_ms or 0) >= _SLOW_ANSWER_MS:
        return f"made {speed:.1f} tokens a second"
    if generation.outcome == "ok" and (timings.total_ms or 0) >= _SLOW_REQUEST_MS:
        return f"took {(timings.total_ms or 0) / 1000:.0f} s"
    return None


def _listed(names: list[str], last: str) -> str:
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if names[1:] else names[0]
