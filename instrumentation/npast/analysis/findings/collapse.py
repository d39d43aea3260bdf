"""Find a collapse into white space, punctuation or backslashes.

Tables, drawings and nested brackets also go a long way without a word, so length alone is not
enough.
"""

import re
from collections.abc import Iterator

from npast.analysis.findings.case import Case, known
from npast.analysis.findings.remedies import context_size, more_context
from npast.analysis.text import TokenText
from npast.record import Finding

BLANK_LINES = 16
BACKSLASHES = 32
PUNCTUATION = 96
LINE_WIDTH = 400
LAST_TOKENS = 32

_SHORTEST = 12
_WORDLESS = re.compile(r"[\W_]*")
# Letters and digits of ASCII become "w", and all else "-".
_MASK = bytes(b"w"[0] if bytes([code]).isalnum() else b"-"[0] for code in range(256))
_LONG_RUN = re.compile(rf"[\W_]{{{BLANK_LINES},}}")
# Not what lines are ruled with, nor emoji. The last entries stand for invalid bytes.
_PUNCTUATION = re.compile(r"""[!"$%&'(),.;<>?@\[\]^`{}…。，！？\ufffd\udc80-\udcff]""")
_EMPTY = re.compile(r"""(?:""|''|\[\]|\{\}),""")  # Items of a list, such as a blank board's.
_CONTEXT = 40


def degenerate_output(case: Case) -> Finding | None:
    return _in_answer(case) or _in_earlier_answer(case)


def _in_answer(case: Case) -> Finding | None:
    answer = case.answer
    if not (run := _collapse(answer.text, 0, len(answer.text)) or _endless(case)):
        return None
    return Finding(
        code="degenerate_output",
        token_index=answer.token_at(run.start()),
        message=f"The answer collapses into {_describe(run[0])}.",
        remedy=f"Use the model's own chat template ({case.controls.template}), keep "
        f"{case.controls.repeat_penalty} near 1, and try a less quantised model file.",
        evidence=known(characters=len(run[0]), to_end=run.end() == len(answer.text)),
        excerpt=_excerpt(answer, run),
    )


def _in_earlier_answer(case: Case) -> Finding | None:
    prompt, runtime = case.unchecked_prompt, case.generation.runtime
    runs = (_collapse(prompt.text, start, end) for start, end in case.earlier_answers)
    if not (run := next(filter(None, runs), None)):
        return None
    return Finding(
        code="degenerate_output",
        message=f"An earlier answer collapses into {_describe(run[0])}, and the prompt feeds it "
        f"back to the model.{context_size(runtime)}",
        remedy="Take that answer out of the history. If the context shifted while it was "
        f"written: {more_context(runtime, case.controls)}",
        evidence=known(
            characters=len(run[0]), in_prompt=True, prompt_index=prompt.token_at(run.start())
        ),
        excerpt=_excerpt(prompt, run),
    )


def _long_runs(text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """Yield each run of `BLANK_LINES` or more characters without a word."""
    # Bytes are searched many times as fast, and show where the pattern is worth trying.
    mask, position = text[start:end].encode("ascii", "replace").translate(_MASK), start
    while (at := mask.find(b"-" * BLANK_LINES, position - start)) >= 0:
        if not (run := _LONG_RUN.search(text, start + at, end)):
            break
        yield run
        position = run.end()


def _collapse(text: str, start: int, end: int) -> re.Match[str] | None:
    """Find the first run without a word that is not a table, a drawing or code."""
    fences, position = 0, start
    for run in _long_runs(text, start, end):
        if len(run[0]) < BACKSLASHES and run[0].count("\n") <= BLANK_LINES:  # Such as indentation.
            continue
        fences += text.count("```", position, run.start())
        position = run.start()
        lines = run[0].split("\n")
        if (
            sum(not line.strip() for line in lines[1:-1]) >= BLANK_LINES
            or max(map(len, lines)) >= LINE_WIDTH
            or "\\" * BACKSLASHES in run[0]
        ):
            return run
        in_code = fences % 2 or "```" in run[0]
        if not in_code and len(_PUNCTUATION.findall(_EMPTY.sub("", run[0]))) >= PUNCTUATION:
            return run
    return None


def _endless(case: Case) -> re.Match[str] | None:
    """Find a last run without a word that went on until the answer was cut off."""
    answer = case.answer
    last = case.cut_off and _WORDLESS.match(answer.text[::-1])
    run = last and _WORDLESS.match(answer.text, len(answer.text) - last.end())
    if not run or len(run[0]) < _SHORTEST or (first := answer.token_at(run.start())) is None:
        return None
    # Missing tokens may have been words.
    seen = sum(not token.missing for token in case.generation.tokens[first:])
    return run if seen >= (LAST_TOKENS if run.start() else _SHORTEST) else None


def _describe(run: str) -> str:
    visible = "".join(run.split())
    if 2 * len(visible) < len(run):
        kind = "white space"
    else:
        kind = "backslashes" if 2 * visible.count("\\") > len(visible) else "punctuation"
    return f"{kind}: {len(run)} characters without a letter or a digit"


def _excerpt(passage: TokenText, run: re.Match[str]) -> str:
    return passage.excerpt(run.start() - _CONTEXT, run.end())
