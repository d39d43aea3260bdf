"""Findings about an answer that ended too soon."""

import re

from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.remedies import context_size
from npast.analysis.findings.room import more_room
from npast.record import Finding, limit_reached, spell
from npast.record.markers import REASONING, TOOL_CALLS

_BARE_CALL = re.compile(r'[\s\[]*+\{\s*+"(?:name|tool_calls?)"')
_MOST_BLANK_TOKENS = 32
_LIMITS = ("max_tokens", "context_full")


def length_cutoff(case: Case) -> Finding | None:
    generation = case.generation
    limit, count = generation.settings.max_tokens, len(generation.tokens)
    cause = generation.stop_cause or limit_reached(generation)
    if generation.finish_reason != "length" and generation.stop_cause not in _LIMITS:
        return None
    # Whoever asks for one token is classifying or warming the cache, and wants no more.
    if limit is not None and limit <= 1:
        return None
    after = f" after {counted(count, 'token')}" if count else ""
    in_tool_call = _in_tool_call(case)
    in_reasoning = not in_tool_call and _in_reasoning(case)
    if in_tool_call:
        after += ", inside a tool call, which is left incomplete"
    elif in_reasoning:
        after += ", while the model was still reasoning"
    parts = (part for part in generation.segments if part.kind == "reasoning")
    if thought := sum(part.end - part.start for part in parts):
        after += f". Reasoning took {thought} of them ({thought / count:.0%})"
    raise_limit = f"Raise {case.controls.max_tokens}."
    raise_context, change = more_room(case)
    if cause == "max_tokens":
        message, remedy = f"max_tokens ended the answer{after}.", raise_limit
    elif cause == "context_full":
        message = f"A full context ended the answer{after}.{context_size(generation.runtime)}"
        remedy = raise_context
    else:
        message = f"max_tokens or a full context ended the answer{after}."
        remedy = f"{raise_limit} If that was not reached: {raise_context}"
    return Finding(
        code="length_cutoff",
        token_index=count - 1 if count else None,
        message=message,
        remedy=remedy,
        change=change if cause == "context_full" else None,
        evidence=known(
            tokens=count or None,
            max_tokens=limit,
            prompt_tokens=generation.prompt.count,
            n_ctx=generation.runtime.n_ctx,
            in_reasoning=in_reasoning or None,
            in_tool_call=in_tool_call or None,
            reasoning_tokens=thought or None,
        ),
    )


def _in_reasoning(case: Case) -> bool:
    text = case.answer.opened_by_prompt + case.answer.text
    return bool(case.answer.text) and any(_is_open(text, *pair) for pair in REASONING)


def _in_tool_call(case: Case) -> bool:
    text = case.answer.text
    if case.generation.settings.tools and _BARE_CALL.match(text):
        return True
    return any(_is_open(text, *pair) for pair in TOOL_CALLS)


def _is_open(text: str, start: str, end: str | None) -> bool:
    return start in text and (end is None or end not in text.rpartition(start)[2])


def empty_reply(case: Case) -> Finding | None:
    generation, tokens = case.generation, case.generation.tokens
    # Nothing to insert is a fair answer to an infill.
    if generation.finish_reason != "stop" or generation.route == "/infill":
        return None
    if generation.outcome == "interrupted":  # A log that starts late may have only the end token.
        return None
    # Over HTTP a stop string's tokens are hidden, but the reply itself is known.
    cut_blank = generation.capture == "http" and generation.stop_cause == "stop_string"
    cut_blank = cut_blank and not generation.answer_text.strip()
    unspelled = any(token.text is None for token in tokens[:-1])
    if not 0 < len(tokens) <= _MOST_BLANK_TOKENS or (unspelled and not cut_blank):
        return None
    last, stop = tokens[-1], None
    if generation.stop_cause == "end_token" or (generation.stop_cause is None and last.special):
        if spell(tokens[:-1]).strip() or (generation.text or "").strip():
            return None
        chance = "" if last.prob is None else f", with a probability of {last.prob:.1%}"
        message = f"The reply is empty: the end token came before any text{chance}."
        remedy = (
            "End the prompt where the answer begins, as the model's chat template does "
            f"({case.controls.template})."
        )
    elif (stop := _leading_stop(case)) or cut_blank:
        message = "The reply is empty: a stop string matched before any text."
        remedy = f"Take that string out of {case.controls.stop}, or make it longer."
    else:
        return None
    return Finding(
        code="empty_reply",
        token_index=last.index,
        message=message,
        remedy=remedy,
        evidence=known(tokens=len(tokens), end_prob=None if stop or cut_blank else last.prob),
        excerpt=stop,
    )


def _leading_stop(case: Case) -> str | None:
    """Find a stop string with nothing but white space before it."""
    text = case.answer.text
    blank = len(text) - len(text.lstrip())
    stops = case.generation.settings.stop
    return next((stop for stop in stops if stop and 0 <= text.find(stop) <= blank), None)
