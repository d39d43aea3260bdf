"""Line a branch up with the generation that it came from."""

from msgspec.structs import replace

from npast.record import Generation, Token, sampled_token


def aligned(a: Generation, b: Generation) -> tuple[Generation, Generation]:
    """Move the kept start of the origin's answer from a branch's prompt to its answer."""
    return _with_whole_answer(a, b), _with_whole_answer(b, a)


def _with_whole_answer(branch: Generation, origin: Generation) -> Generation:
    derived, prompt, count = branch.derived, branch.prompt, len(origin.prompt.tokens)
    if not derived or derived.origin != origin.id or derived.token_index is None:
        return branch
    if not (count and (given := prompt.tokens[count:])):
        return branch
    tokens: list[Token] = origin.tokens[: derived.token_index]
    for piece in given[len(tokens) :]:  # The one that was put in.
        token = sampled_token(piece, len(tokens), count + len(tokens))
        token.top = origin.tokens[token.index].top if token.index < len(origin.tokens) else ()
        token.prob = next((other.prob for other in token.top if other.id == piece.id), None)
        tokens.append(token)
    offset, budget = len(tokens), branch.settings.max_tokens
    return replace(
        branch,
        prompt=replace(prompt, tokens=prompt.tokens[:count], count=count, cached=None),
        tokens=tokens + [replace(token, index=token.index + offset) for token in branch.tokens],
        settings=replace(branch.settings, max_tokens=budget and budget + offset),
        shifts=[
            replace(shift, token_index=shift.token_index and shift.token_index + offset)
            for shift in branch.shifts
        ],
        findings=[
            replace(one, token_index=None if one.token_index is None else one.token_index + offset)
            for one in branch.findings
        ],
    )
