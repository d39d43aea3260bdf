"""A short report on a log's records, to paste into a bug report."""

import re
from collections.abc import Iterable, Iterator

from npast.analysis.causes_found import CauseFound, CausesFound
from npast.record import Generation, Run
from npast.terminal import runs, words

_MOST_ROWS = 10
_MOST_SETUPS = 5
_QUOTED = 400  # Characters, from the end of a prompt or an answer.
_MARKUP = re.compile(r"[\\`*\[\]<>|#~&@]|(?<![^\W_])_|_(?![^\W_])|(?<=:)(?=//)|(?<=www)(?=\.)")
_COMMAND = re.compile(r"\\`((?:npast|--)[\w .=()…-]*)\\`")


class BugReport:
    """Keeps a few rows, however many generations it is given. Without `content` it quotes none."""

    def __init__(self, content: bool = False) -> None:
        self._content = content
        self._count = 0
        self._setups: dict[str, None] = {}
        # The requests with a finding come first, if there is no room for all.
        self._rows: dict[bool, list[tuple[int, str]]] = {True: [], False: []}
        self._causes = CausesFound()
        self._quotes: list[str] = []

    def add(self, record: Generation | Run) -> None:
        self._causes.add(record)
        if len(self._setups) < _MOST_SETUPS and (setup := _setup(record)):
            self._setups[setup] = None
        if isinstance(record, Generation):
            self._add_request(record)

    def _add_request(self, generation: Generation) -> None:
        self._count += 1
        rows = self._rows[bool(generation.findings)]
        if len(rows) < _MOST_ROWS:
            rows.append((self._count, _row(self._count, generation)))
        is_first_found = generation.findings and len(rows) == 1
        if self._content and (self._count == 1 or is_first_found):
            self._quotes = list(_quotes(self._count, generation))

    def lines(self, about_the_log: Iterable[str]) -> Iterator[str]:
        yield "### npast's reading of the log"
        for cause in self._causes.gravest_first():
            yield from self._cause(cause)
        if setups := self._setups:
            yield from ("", *(f"- {markdown_text(setup)}" for setup in setups))
        if rows := sorted((self._rows[True] + self._rows[False])[:_MOST_ROWS]):
            yield ""
            yield "| Request | Prompt | Cached | Output | Tokens/s | Ending | Findings |"
            yield "| ---: | ---: | ---: | ---: | ---: | --- | --- |"
            yield from (row for _, row in rows)
            if self._count > len(rows):
                yield from ("", f"And {self._count - len(rows):,} more.")
        yield from self._quotes
        yield ""
        yield from (f"- {markdown_text(line)}" for line in about_the_log)

    def _cause(self, cause: CauseFound) -> Iterator[str]:
        finding, where = (
            cause.finding,
            words.count(cause.count, "run" if cause.is_of_run else "request"),
        )
        yield from (
            "",
            f"**{markdown_text(finding.code)}**, in {where}",
            "",
            f"- {markdown_text(finding.message)}",
        )
        if self._content and finding.excerpt:
            yield f'- Excerpt: "{markdown_text(finding.excerpt)}"'
        yield f"- Fix: {markdown_text(finding.remedy)}"
        if finding.lines:
            yield from ("", *fenced("\n".join(map(words.escape, finding.lines))))


def _setup(record: Generation | Run) -> str:
    if isinstance(record, Run):
        return ", ".join([*runs.set_up(record), *record.runtime.gpus[:4], runs.ending(record)])
    if record.run:
        return ""
    runtime = record.runtime
    layers = runtime.gpu_layers
    parts = (
        " ".join(filter(None, (record.engine, runtime.version))),
        record.model,
        runtime.n_ctx and f"context {runtime.n_ctx}",
        runtime.n_slots and words.count(runtime.n_slots, "slot"),
        *runtime.gpus[:4],
        layers is not None and f"{words.count(layers, 'layer')} on a GPU",
    )
    return ", ".join(str(part) for part in parts if part)


def _row(number: int, generation: Generation) -> str:
    prompt, speed = generation.prompt, generation.tokens_per_second
    counts = number, prompt.count, prompt.cached, generation.token_count
    cells = [
        *("" if count is None else f"{count:,}" for count in counts),
        f"{speed:,.1f}" if speed else "",
        markdown_text(words.ending(generation)),
        markdown_text(", ".join(finding.code for finding in generation.findings)),
    ]
    return f"| {' | '.join(cells)} |"


def _quotes(number: int, generation: Generation) -> Iterator[str]:
    for name, text in (("prompt", generation.prompt_text), ("answer", generation.answer_text)):
        if text:
            shown = words.escape(text[-_QUOTED:], keep="\n\t")
            part = "The end of the" if len(text) > _QUOTED else "The"
            yield from ("", f"{part} {name} of request {number}:", "", *fenced(shown))


def fenced(text: str) -> tuple[str, ...]:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`*", text))))
    return f"{fence}text", text, fence


def markdown_text(text: str) -> str:
    """Escape markup, links and mentions. Only npast's commands and flags are set as code."""
    return _COMMAND.sub(r"`\1`", _MARKUP.sub(lambda found: "\\" + found[0], words.escape(text)))
