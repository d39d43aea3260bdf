"""Compare two generations: their settings, and where their prompts and answers first differ."""

from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import Literal

from msgspec import Struct, structs

from npast.analysis.branches import aligned
from npast.analysis.edits import Edit, edits_by_line
from npast.record import Generation, Piece, Runtime, Settings, Token, spell
from npast.record.markers import REASONING, TOOL_CALLS, any_of
from npast.record.safe import safe_fields

_HEAD_FIELDS = ("model", "engine", "capture", "operation", "prob_kind")
# What can change an answer, the likeliest first. "sampling" stands for the other settings.
_CAUSES = (
    *("model", "runtime.quantisation", "runtime.fingerprint", "settings.lora", "sampling"),
    *("settings.seed", "settings.stop", "settings.max_tokens", "runtime.cache_type", "engine"),
    *("runtime.version", "runtime.gpu_layers", "runtime.gpus", "prompt.cached"),
)
_NOT_SAMPLING = ("settings.stream", "settings.choices", "settings.n_keep", "settings.n_discard")
_MATTER_WHEN_FULL = ("runtime.n_ctx", "settings.n_keep", "settings.n_discard")
# A replay always goes to /completion, unstreamed.
_CHANGED_BY_REPLAY = ("operation", "settings.stream")
_DEFAULT_BREAKERS = ("\n", ":", '"', "*")
_MARKUP = any_of(*(marker for pair in (*REASONING, *TOOL_CALLS) for marker in pair if marker))
# What is absent with content off, and so is no difference.
_CONTENT = {
    f"{group}.{name}"
    for group, kind in (("settings", Settings), ("runtime", Runtime))
    for name in {*kind.__struct_fields__} - {*safe_fields(kind)}
}


class Difference(Struct, kw_only=True):
    """A value that is not the same. `None` is unknown or unset."""

    name: str  # As in the export format: "model", "settings.seed", "runtime.n_ctx".
    a: object
    b: object


class FirstDifference(Struct, kw_only=True, omit_defaults=True):
    """Where two sequences first differ."""

    status: Literal["same", "differs", "unknown"]
    index: int | None = None  # The token's. The shorter sequence may simply end there.
    last_index: int | None = None  # If only their joined text is known: it is one of these.
    character: int | None = None  # In place of `index`, where only the text is known.
    unchecked: int = 0  # Tokens before that point which one side does not reveal.


class Comparison(Struct, kw_only=True):
    differences: list[Difference]  # The likeliest cause first.
    doubts: list[str]  # Each says what may differ as well, and why that is not known.
    prompt: FirstDifference
    output: FirstDifference
    # The first difference may be a harmless one, such as a date, so these are the first twenty.
    prompt_edits: list[Edit] = []


def compare(a: Generation, b: Generation) -> Comparison:
    a, b = aligned(a, b)
    # Another vocabulary gives the same piece another id.
    by_id = a.model == b.model and a.runtime.n_vocab == b.runtime.n_vocab
    prompt = _compare_tokens(a.prompt.tokens, b.prompt.tokens, by_id)
    if prompt.status == "unknown":
        prompt = _compare_texts(a.prompt_text, b.prompt_text)
    output = _compare_tokens(a.tokens, b.tokens, by_id)
    if output.status == "unknown":
        output = _compare_texts(_comparable_answer(a, b), _comparable_answer(b, a))
    elif output.status == "same" and a.text and b.text and a.text != b.text:
        output = _compare_texts(a.text, b.text)
    edits = edits_by_line(a.prompt_text, b.prompt_text) if prompt.status == "differs" else []
    return Comparison(
        differences=_differences(a, b),
        doubts=list(_doubts(a, b)),
        prompt=prompt,
        output=output,
        prompt_edits=edits,
    )


def verdict(difference: FirstDifference, a: Generation, b: Generation) -> str:
    """Describe a comparison, as the rest of a sentence that starts "The prompts"."""
    if difference.status == "unknown":
        why = "content was off" if a.redacted or b.redacted else "they were not both recorded"
        return f"cannot be compared: {why}"
    count = difference.unchecked
    unseen = f"{count:,} token{'s' * (count != 1)} that the source did not reveal"
    if difference.status == "same":
        return f"are the same as far as is known, with {unseen}" if count else "are the same"
    if difference.index is None:
        return f"part at character {difference.character:,}"
    where = f"token {difference.index:,}"
    if difference.last_index is not None:
        where = f"one of tokens {difference.index:,} to {difference.last_index:,}"
    return f"part at {where}" + f", or before it among {unseen}" * bool(count)


def _differences(a: Generation, b: Generation) -> list[Difference]:
    first, second = _values(a), _values(b)
    hidden = a.redacted or b.redacted
    replayed = any(one.derived and one.derived.kind == "replay" for one in (a, b))
    found = [
        Difference(name=name, a=value, b=second[name])
        for name, value in first.items()
        if value != second[name]
        and not (hidden and name in _CONTENT)
        and not (replayed and name in _CHANGED_BY_REPLAY)
        and not (name == "prompt.cached" and None in (value, second[name]))
    ]
    return sorted(found, key=lambda difference: _rank_as_cause(difference, a, b))


def _rank_as_cause(difference: Difference, a: Generation, b: Generation) -> int:
    name = difference.name
    if name in _MATTER_WHEN_FULL and any(
        g.shifts or g.stop_cause == "context_full" for g in (a, b)
    ):
        return _CAUSES.index("sampling")
    if name == "settings.seed" and a.settings.temperature == b.settings.temperature == 0:
        return len(_CAUSES)
    if name.startswith("runtime.") and None in (difference.a, difference.b):
        return len(_CAUSES) + 1  # One source did not say, so it may well be the same.
    if name.startswith("settings.") and name not in (*_CAUSES, *_NOT_SAMPLING):
        name = "sampling"
    return _CAUSES.index(name) if name in _CAUSES else len(_CAUSES)


def _values(generation: Generation) -> dict[str, object]:
    values = {name: getattr(generation, name) for name in _HEAD_FIELDS}
    values["prompt.cached"] = generation.prompt.cached
    for group in ("settings", "runtime"):
        for name, value in structs.asdict(getattr(generation, group)).items():
            # A server reports 0.8 as 0.800000011920929, which is the same in single precision.
            value = float(f"{value:.6g}") if isinstance(value, float) else value
            values[f"{group}.{name}"] = None if value == () and name != "samplers" else value
    # /completion spells the defaults out in its response, and the chat routes do not.
    if generation.settings.dry_sequence_breakers == _DEFAULT_BREAKERS:
        values["settings.dry_sequence_breakers"] = None
    return values | {f"settings.{name}": -1 for name in whole_context_windows(generation)}


def whole_context_windows(generation: Generation) -> list[str]:
    """Name the penalties' windows that were sent as -1, which a server reports as its context."""
    n_ctx, names = generation.runtime.n_ctx, ("repeat_last_n", "dry_penalty_last_n")
    return [name for name in names if n_ctx and getattr(generation.settings, name) == n_ctx]


def _doubts(a: Generation, b: Generation) -> Iterator[str]:
    both = a.settings, b.settings
    if any(one.temperature is None for one in both):
        yield "The sampling settings were not recorded for both."
        return
    if any(one.repeat_last_n is None for one in both):
        yield "Only the main sampling settings were recorded for both."
    if all(one.seed is None and (one.temperature or 0) > 0 for one in both):
        yield "Neither names a seed, so each drew its own."
    if a.redacted or b.redacted:
        yield "Content was off, so stop strings, grammars and biases cannot be compared."
        return
    for name, plural in (("grammar", "grammars"), ("logit_bias", "changes to the logits")):
        used = all(getattr(one, name) for one in both)
        if used and not all(getattr(one, f"{name}_digest") for one in both):
            yield f"Their {plural} were not both recorded."


def _compare_tokens(a: Sequence[Piece], b: Sequence[Piece], by_id: bool) -> FirstDifference:
    unchecked = 0
    gap = None  # The first of the tokens that one side or the other has just left out.
    for index, (first, second) in enumerate(zip(a, b, strict=False)):
        same = _same(first, second, by_id)
        if _is_missing(first) or _is_missing(second):
            gap = index if gap is None else gap
        elif gap is not None:
            texts = _joined(a[gap : index + 1]), _joined(b[gap : index + 1])
            known = None not in texts
            if known and (texts[0] != texts[1] or same is False):
                before = unchecked - (index - gap)
                return FirstDifference(
                    status="differs", index=gap, last_index=index, unchecked=before
                )
            gap = None
        if same is False:
            return FirstDifference(status="differs", index=index, unchecked=unchecked)
        unchecked += same is None
    shared = min(len(a), len(b))
    if unchecked == shared:
        return FirstDifference(status="unknown")
    if len(a) != len(b):
        return FirstDifference(status="differs", index=shared, unchecked=unchecked)
    return FirstDifference(status="same", unchecked=unchecked)


def _is_missing(piece: Piece) -> bool:
    return isinstance(piece, Token) and piece.missing


def _joined(pieces: Sequence[Piece]) -> str | None:
    """Spell the pieces, or return `None` if the text of a missing one is lost."""
    waiting = False
    for piece in pieces:
        merged = isinstance(piece, Token) and piece.merged_text
        if _is_missing(piece):
            waiting = True
        elif not merged and (waiting or piece.text is None):
            return None
        else:
            waiting = False
    return spell(pieces)


def _same(a: Piece, b: Piece, by_id: bool) -> bool | None:
    have_ids = a.id is not None and b.id is not None
    have_texts = a.text is not None and b.text is not None
    if have_ids and (by_id or not have_texts):
        return a.id == b.id
    if have_texts:
        return a.data == b.data
    if isinstance(a, Token) and isinstance(b, Token) and a.merged_text and b.merged_text:
        return a.merged_text == b.merged_text or None
    return None


def _comparable_answer(generation: Generation, other: Generation) -> str:
    """Spell the answer as the other generation recorded its own. Empty if that cannot be done."""
    if generation.text or not (other.text and other.operation == "chat"):
        return generation.answer_text
    # That is what the client got: no control tokens, and reasoning and calls taken apart.
    if other.tool_calls or _MARKUP.search(generation.answer_text):
        return ""
    tokens = generation.tokens
    return spell(tokens[:-1] if generation.stop_cause == "end_token" else tokens)


def _compare_texts(a: str, b: str) -> FirstDifference:
    if not a or not b:
        return FirstDifference(status="unknown")
    if a == b:
        return FirstDifference(status="same")
    return FirstDifference(status="differs", character=len(commonprefix([a, b])))  # noqa: RUF071
