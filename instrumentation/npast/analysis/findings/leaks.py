"""Find a turn marker that shows as text."""

import re
from collections.abc import Iterator

from npast.analysis.findings.case import Case, counted, known
from npast.record import Finding, Token
from npast.record.markers import END_TEXTS, FAMILIES, FAMILY_OF, HARMONY, any_of

_FENCE = "```"
_IN_ANSWER = any_of(_FENCE, "<s>", *FAMILY_OF, *END_TEXTS)
_IN_PROMPT = any_of(_FENCE, *FAMILY_OF)
_ENDS = frozenset(end for family in FAMILIES for end in family.ends)
# A log without its start-up lines shows a control token only as one with no text, here as NUL.
# gpt-oss opens the next channel of one answer in the same way.
_BLANK_TURN = re.compile(
    r"\0\n?\0(?:assistant|user|model)(?:\n|\0(?!final|comment|analysis).)", re.S
)
_CONTEXT = 40


def special_token_leak(case: Case) -> Finding | None:
    return _in_answer(case) or _ignored_end_token(case) or _in_earlier_answer(case)


def _in_answer(case: Case) -> Finding | None:
    answer, names = case.answer, case.controls
    markers = _unquoted(_IN_ANSWER, answer.text, 0, len(answer.text))
    if not (leaks := [match for match in markers if _shows(case, match)]):
        return None
    first = leaks[0]
    return Finding(
        code="special_token_leak",
        token_index=answer.token_at(first.start()),
        message=f"{_kind(first[0])} shows as text in the answer{_times(len(leaks))}. "
        "The prompt's format is probably not this model's, or its file lacks the end token.",
        remedy=f"Use the model's own chat template ({names.template}). "
        f"Until then, add the marker to {names.stop}.",
        evidence=known(markers=len(leaks)),
        excerpt=answer.excerpt(first.start() - _CONTEXT, first.end() + _CONTEXT),
    )


def _shows(case: Case, match: re.Match[str]) -> bool:
    """Whether the client got this marker as text."""
    generation, answer = case.generation, case.answer
    # gpt-oss passes from reasoning to its answer this way.
    if answer.text.startswith("<|end|><|start|>", match.start()):
        return False
    first, last = answer.token_at(match.start()), answer.token_at(match.end() - 1)
    if first is None or last is None:
        return True
    # The engine cuts a stop string from the reply, but its tokens were still sampled.
    if last == len(generation.tokens) - 1 and generation.finish_reason == "stop":
        stops = generation.settings.stop
        if generation.stop_cause or any(stop in match[0] for stop in stops):
            return False
    token = generation.tokens[first]
    if first != last or token.merged_text:
        return True
    # Only the engine can tell that a marker in one token is no control token.
    return generation.capture == "engine" and not token.special


def _ignored_end_token(case: Case) -> Finding | None:
    """Report a control token that ended the model's turn while the engine sampled on."""
    generation, names = case.generation, case.controls
    if generation.settings.ignore_eos or (index := _first_end(generation.tokens)) is None:
        return None
    marker, later = generation.tokens[index].text, len(generation.tokens) - index - 1
    return Finding(
        code="special_token_leak",
        token_index=index,
        message=f"{_kind(marker) if marker else 'A control token'} ended the model's turn but did "
        f"not stop the answer, and {counted(later, 'token')} followed. It has no text for the "
        "client, and the model's file does not list it as an end token.",
        remedy="Get a newer conversion of the model, or set tokenizer.ggml.eos_token_id in its "
        f"file to this token's id. If the token is not this model's, use its own chat template "
        f"({names.template}).",
        evidence=known(markers=1, tokens_after=later),
        excerpt=marker,
    )


def _first_end(tokens: list[Token]) -> int | None:
    """Find the first end-of-turn token that more text follows."""
    last_text = next((t.index for t in reversed(tokens) if t.text and not t.special), 0)
    for index, token in enumerate(tokens[:last_text]):
        if not token.special:
            continue
        near = tokens[index : index + 6]
        following = "".join(t.text or ("\0" if t.special else "?") for t in near)
        if token.text in HARMONY.ends:  # Phi's end of turn only ends a channel of gpt-oss.
            if any(role in following for role in FAMILY_OF[token.text].roles):
                return index
        elif token.text in _ENDS or _BLANK_TURN.match(following):
            return index
    return None


def _in_earlier_answer(case: Case) -> Finding | None:
    prompt = case.unchecked_prompt
    leaks = [
        match
        for start, end in case.earlier_answers
        for match in _unquoted(_IN_PROMPT, prompt.text, start, end)
    ]
    if leaks and (chat := case.request.chat):  # The messages show which are the template's own.
        said = "\n".join(message.text for message in chat.messages if message.role == "assistant")
        sent = {marker for marker in {match[0] for match in leaks} if marker in said}
        leaks = [match for match in leaks if match[0] in sent]
    if not leaks:
        return None
    first = leaks[0]
    return Finding(
        code="special_token_leak",
        message=f"{_kind(first[0])} shows as text in an earlier answer{_times(len(leaks))}, "
        "and the prompt feeds it back to the model.",
        remedy="Take the marker out of the history, and use the model's own chat template "
        f"({case.controls.template}).",
        evidence=known(
            markers=len(leaks), in_prompt=True, prompt_index=prompt.token_at(first.start())
        ),
        excerpt=prompt.excerpt(first.start() - _CONTEXT, first.end() + _CONTEXT),
    )


def _unquoted(pattern: re.Pattern[str], text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """Yield the markers that the text uses, and not those that it only talks about."""
    fenced = struck = False
    for match in pattern.finditer(text, start, end):
        before, after = text[match.start() - 1 : match.start()], text[match.end() : match.end() + 1]
        if match[0] == _FENCE:
            fenced = not fenced
        elif match[0] == "<s>":
            struck = True
        elif match[0] == "</s>" and struck:  # HTML's strike-through.
            struck = False
        elif not fenced and before != "`" and not (before == after and before in ('"', "'")):
            yield match


def _kind(marker: str) -> str:
    if (family := FAMILY_OF.get(marker)) is None:
        return "An end-of-text marker"
    role = "A role" if marker in family.roles else "An end-of-turn"
    return f"{role} marker of {family.name}"


def _times(count: int) -> str:
    return f" ({count} markers in all)" if count > 1 else ""
