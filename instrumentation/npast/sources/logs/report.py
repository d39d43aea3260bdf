"""What a log held, what it cannot tell, and how to get one that can."""

from collections.abc import Callable, Iterator

from npast.analysis.findings import diagnose
from npast.analysis.findings.case import counted
from npast.analysis.findings.remedies import context_size, controls, more_context
from npast.record import Generation
from npast.sources.logs.draft import Source
from npast.sources.logs.formats import FORMATS
from npast.sources.logs.start_up import StartUp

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
_MOST_START_UPS = 5


class Report:
    """A summary of one log. It quotes nothing of a prompt or an answer."""

    def __init__(self) -> None:
        self.count = 0
        self.recognised = False  # Some format took a line.
        self.skipped: dict[str, tuple[int, int]] = {}  # For each reason: how many, and the first.
        self.other_lines = 0
        self.blank = True
        self.start_ups: dict[tuple[str, ...], None] = {}  # Those that no request followed.
        # For each source of generations, the questions that none of them answers.
        self._open: dict[Source | None, list[str]] = {}

    def add(self, generation: Generation, source: Source | None) -> None:
        """Count a generation. An exported one has no `source`, and leaves no question open."""
        self.count += 1
        questions = self._open.get(source, _QUESTIONS if source else ())
        self._open[source] = [name for name in questions if not _QUESTIONS[name](generation)]

    def add_start_up(self, start_up: StartUp) -> None:
        lines = tuple(_describe_start_up(start_up))
        if lines and len(self.start_ups) < _MOST_START_UPS:
            self.start_ups[lines] = None

    def skip(self, reason: str, number: int, lines: int = 1) -> None:
        if reason not in self.skipped and len(self.skipped) >= _MOST_REASONS:
            reason = "other reasons"
        count, first = self.skipped.get(reason, (0, number))
        self.skipped[reason] = count + lines, first

    def lines(self, remark: str = "") -> Iterator[str]:
        """`remark` follows the count of generations."""
        if self.count:
            names = " and ".join(source.name if source else _EXPORT for source in self._open)
            yield f"{counted(self.count, 'generation')} from {names}{remark}"
            if self.other_lines:
                yield f"passed over {counted(self.other_lines, 'line')} about no request"
        for reason, (count, first) in self.skipped.items():
            yield f"skipped {counted(count, 'line')}, from line {first}: {reason}"
        for lines in self.start_ups:
            yield from lines
        for source, questions in self._open.items():
            if source and questions:
                yield f"not in {source.name}: {_listed(questions, 'or')}"
                yield f"next time: {source.advice}"

    def why_nothing(self) -> str:
        """Say why the log has no generation, as the rest of a sentence that starts "it"."""
        if self.recognised or self.start_ups:
            return f"shows no request. {_NO_REQUEST}"
        if self.skipped:
            return "holds nothing whole enough to read"
        if self.blank:
            return "is empty"
        names = sorted((format.name for format in FORMATS), key=lambda name: "llama-" not in name)
        listed = _listed([*names, _EXPORT], "and")
        return f"is in no format that npast reads. Those are, as UTF-8 text: {listed}."


def _describe_start_up(start_up: StartUp) -> Iterator[str]:
    runtime = start_up.runtime
    generation = Generation(capture="log", engine=start_up.engine, runtime=runtime)
    facts = [start_up.model, runtime.n_ctx and f"a context of {runtime.n_ctx} tokens"]
    if runtime.gpu_layers is not None:
        of_all = f" of {runtime.n_layers}" if runtime.n_layers else ""
        facts.append(f"{runtime.gpu_layers}{of_all} layers on a GPU")
    if not any(facts):
        return
    yield f"a start-up with no request: {', '.join(map(str, filter(None, facts)))}"
    for finding in diagnose(generation):
        yield f"{finding.code}: {finding.message} Fix: {finding.remedy}"
    n_ctx = runtime.n_ctx or 0
    if 0 < n_ctx <= _SMALL_CONTEXT and n_ctx < (runtime.n_ctx_train or _SMALL_CONTEXT):
        remedy = more_context(runtime, controls(generation))
        yield f"a small context, which a chat soon fills.{context_size(runtime)} Fix: {remedy}"


def _listed(names: list[str], last: str) -> str:
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if names[1:] else names[0]
