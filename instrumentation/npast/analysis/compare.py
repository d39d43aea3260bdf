"""Why did the answer change? What differs between two generations, and where they first part."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import Literal

from msgspec import Struct, structs

from npast.record import Generation, Piece, Token

_HEAD_FIELDS = ("model", "engine", "capture", "operation", "prob_kind")


class Difference(Struct, kw_only=True):
    """A value that is not the same. `None` is unknown or unset."""

    name: str  # As in the export format: "model", "settings.seed", "runtime.n_ctx".
    a: object
    b: object


class Parting(Struct, kw_only=True, omit_defaults=True):
    """Where two sequences first differ."""

    status: Literal["same", "differs", "unknown"]
    index: int | None = None  # Of the token. The shorter one may have just ended there.
    character: int | None = None  # In place of `index`, where only the text is known.
    unchecked: int = 0  # Tokens before that point which one side does not reveal.


class Comparison(Struct, kw_only=True):
    differences: list[Difference]
    prompt: Parting
    output: Parting


def compare(a: Generation, b: Generation) -> Comparison:
    # Another vocabulary gives the same piece another id.
    by_id = a.model == b.model and a.runtime.n_vocab == b.runtime.n_vocab
    prompt = _part_tokens(a.prompt.tokens, b.prompt.tokens, by_id)
    if prompt.status == "unknown":
        prompt = _part_texts(a.prompt_text, b.prompt_text)
    output = _part_tokens(a.tokens, b.tokens, by_id)
    if output.status == "unknown":
        output = _part_texts(a.answer_text, b.answer_text)
    return Comparison(differences=_differences(a, b), prompt=prompt, output=output)


def _differences(a: Generation, b: Generation) -> list[Difference]:
    first, second = _values(a), _values(b)
    return [
        Difference(name=name, a=value, b=second[name])
        for name, value in first.items()
        if value != second[name]
    ]


def _values(generation: Generation) -> dict[str, object]:
    values = {name: getattr(generation, name) for name in _HEAD_FIELDS}
    for group in ("settings", "runtime"):
        for name, value in structs.asdict(getattr(generation, group)).items():
            values[f"{group}.{name}"] = None if value == () else value
    return values


def _part_tokens(a: Sequence[Piece], b: Sequence[Piece], by_id: bool) -> Parting:
    unchecked = 0
    for index, pair in enumerate(zip(a, b, strict=False)):
        same = _same(*pair, by_id)
        if same is False:
            return Parting(status="differs", index=index, unchecked=unchecked)
        unchecked += same is None
    shared = min(len(a), len(b))
    if unchecked == shared:
        return Parting(status="unknown")
    if len(a) != len(b):
        return Parting(status="differs", index=shared, unchecked=unchecked)
    return Parting(status="same", unchecked=unchecked)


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


def _part_texts(a: str, b: str) -> Parting:
    if not a or not b:
        return Parting(status="unknown")
    if a == b:
        return Parting(status="same")
    return Parting(status="differs", character=len(commonprefix([a, b])))  # noqa: RUF071
