"""A short report on some generations, to paste into a bug report."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from npast.record import Finding, Generation
from npast.terminal import words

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
        self._codes: Counter[str] = Counter()
        self._first_examples: dict[str, list[str]] = {}
        self._quotes: list[str] = []

    def add(self, generation: Generation) -> None:
        self._count += 1
        if len(self._setups) < _MOST_SETUPS:
            self._setups[_setup(generation)] = None
        rows = self._rows[bool(generation.findings)]
        if len(rows) < _MOST_ROWS:
            rows.append((self._count, _row(self._count, generation)))
        for finding in generation.findings:
            self._codes[finding.code] += 1
            self._first_examples.setdefault(finding.code, list(self._finding(finding)))
        is_first_found = generation.findings and len(rows) == 1
        if self._content and (self._count == 1 or is_first_found):
            self._quotes = list(_quotes(self._count, generation))

    def lines(self, about_the_log: Iterable[str]) -> Iterator[str]:
        yield "### npast's reading of the log"
        if setups := list(filter(None, self._setups)):
            yield from ("", *(f"- {_text(setup)}" for setup in setups))
        if rows := sorted((self._rows[True] + self._rows[False])[:_MOST_ROWS]):
            yield ""
            yield "| Request | Prompt | Cached | Output | Tokens/s | Ending | Findings |"
            yield "| ---: | ---: | ---: | ---: | ---: | --- | --- |"
            yield from (row for _, row in rows)
            if self._count > len(rows):
                yield from ("", f"And {self._count - len(rows):,} more.")
        for code, count in self._codes.items():
            yield from ("", f"**{_text(code)}**, in {words.count(count, 'request')}", "")
            yield from self._first_examples[code]
        yield from self._quotes
        yield ""
        yield from (f"- {_text(line)}" for line in about_the_log)

    def _finding(self, finding: Finding) -> Iterator[str]:
        yield f"- Request {self._count}: {_text(finding.message)}"
        if self._content and finding.excerpt:
            yield f'- Excerpt: "{_text(finding.excerpt)}"'
        yield f"- Fix: {_text(finding.remedy)}"


def _setup(generation: Generation) -> str:
    runtime = generation.runtime
    layers = runtime.gpu_layers
    parts = (
        " ".join(filter(None, (generation.engine, runtime.version))),
        generation.model,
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
        _text(words.ending(generation)),
        _text(", ".join(finding.code for finding in generation.findings)),
    ]
    return f"| {' | '.join(cells)} |"


def _quotes(number: int, generation: Generation) -> Iterator[str]:
    for name, text in (("prompt", generation.prompt_text), ("answer", generation.answer_text)):
        if text:
            shown = words.escape(text[-_QUOTED:], keep="\n\t")
            fence = "`" * max(3, 1 + max(map(len, re.findall("`*", shown))))
            part = "The end of the" if len(text) > _QUOTED else "The"
            yield from ("", f"{part} {name} of request {number}:", "", f"{fence}text", shown, fence)


def _text(text: str) -> str:
    """Escape markup, links and mentions. Only npast's commands and flags are set as code."""
    return _COMMAND.sub(r"`\1`", _MARKUP.sub(lambda found: "\\" + found[0], words.escape(text)))
