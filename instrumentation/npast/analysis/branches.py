"""Line branches up with the generation that they came from, and with each other."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from npast.errors import UserError
from npast.record import Generation, Token, sampled_token

Get = Callable[[str], Generation]
_DEEPEST = 64


def aligned(a: Generation, b: Generation, get: Get | None = None) -> tuple[Generation, Generation]:
    """Give both with their whole answers. `get` finds an origin that is neither of the two."""

    def find(id: str) -> Generation:
        if found := next((one for one in (a, b) if one.id == id), None) or (get and get(id)):
            return found
        raise UserError(f"{id} is not at hand")

    return with_whole_answer(a, find), with_whole_answer(b, find)


def with_whole_answer(branch: Generation, get: Get, depth: int = 0) -> Generation:
    """Move the kept start of the answer from a branch's prompt to its answer."""
    if (derived := branch.derived) and derived.token_index is not None and depth < _DEEPEST:
        with suppress(UserError):
            origin = with_whole_answer(get(derived.origin), get, depth + 1)
            return _unfolded(replace(branch, derived=replace(derived, token_index=None)), origin)
    return branch


def branchable(generation: Generation) -> int:
    """Count the tokens at the answer's start that another one could be put in place of."""
    prompt = generation.prompt
    if generation.outcome == "running" or not 0 < len(prompt.tokens) == prompt.count:
        return 0
    if generation.engine == "ollama":  # It takes no prompt of ids.
        return 0
    hidden = (
        at for at, token in enumerate(generation.tokens) if token.id is None or token.index != at
    )
    shifted = (shift.token_index or 0 for shift in generation.shifts)
    return min(len(generation.tokens), next(hidden, 2**31) + 1, *shifted)


def _unfolded(branch: Generation, origin: Generation) -> Generation:
    prompt, count = branch.prompt, len(origin.prompt.tokens)
    if not (count and (given := prompt.tokens[count:])):
        return branch
    pairs = enumerate(zip(given, origin.tokens, strict=False))
    kept = next((at for at, (ours, theirs) in pairs if ours.id != theirs.id), len(given))
    tokens: list[Token] = origin.tokens[:kept]
    for piece in given[len(tokens) :]:  # The one that was put in, and the rest of its character.
        token = sampled_token(piece, len(tokens), count + len(tokens))
        token.top = origin.tokens[kept].top if token.index == kept < len(origin.tokens) else ()
        token.prob = next((other.prob for other in token.top if other.id == piece.id), None)
        tokens.append(token)
    offset, budget = len(tokens), branch.settings.max_tokens
    return replace(
        branch,
        prompt=replace(prompt, tokens=prompt.tokens[:count], count=count, cached=None),
        tokens=tokens + [replace(token, index=token.index + offset) for token in branch.tokens],
        settings=replace(branch.settings, max_tokens=None if budget is None else budget + offset),
        shifts=[
            replace(shift, token_index=shift.token_index and shift.token_index + offset)
            for shift in branch.shifts
        ],
        findings=[
            replace(one, token_index=None if one.token_index is None else one.token_index + offset)
            for one in branch.findings
        ],
    )
