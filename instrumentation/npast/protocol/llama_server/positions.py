"""Derive n_past and context shifts, which no response gives, from the server's own rule."""

from msgspec.structs import replace

from npast.protocol.json_access import Json, mapping, natural
from npast.record import Generation, Shift


def fill_positions(generation: Generation, details: Json, unsure: range) -> None:
    """`details` is `/completion`'s last chunk, or empty. Tokens in `unsure` get no position."""
    tokens, asked, n_ctx = generation.tokens, generation.prompt.count, generation.runtime.n_ctx
    if asked is None or not tokens:
        return
    # What the slot held at the end. Old builds count the last token too.
    held = natural(details.get("tokens_cached"))
    truncated = details.get("truncated") is True
    positions: list[int | None] = list(range(asked, asked + len(tokens)))
    unshifted = asked + len(tokens) - 1

    if n_ctx and asked >= n_ctx:  # An old build cut the prompt, to a length that it does not give.
        generation.prompt.original_count, generation.prompt.count = asked, None
        positions = [None] * len(tokens)
    elif n_ctx and unshifted >= n_ctx:
        shifted, shifts = _replay(generation, details, asked, n_ctx)
        if shifted and (held is None or held - shifted[-1] in (0, 1)):
            positions, generation.shifts = list(shifted), shifts
        else:
            positions[n_ctx - asked :] = [None] * (unshifted + 1 - n_ctx)
            generation.shifts = [Shift(token_index=n_ctx - asked)]
    elif not n_ctx and truncated and held is not None and held < unshifted:
        positions = [None] * len(tokens)
        generation.shifts = [Shift(discarded=unshifted - held)]
    elif not n_ctx and "truncated" not in details:  # Nothing rules a shift out, past the first.
        positions[1:] = [None] * (len(tokens) - 1)

    for at, (token, n_past) in enumerate(zip(tokens, positions, strict=True)):
        if token.n_past != (settled := None if token.index in unsure else n_past):
            tokens[at] = replace(token, n_past=settled)


def _replay(
    generation: Generation, details: Json, asked: int, n_ctx: int
) -> tuple[list[int], list[Shift]]:
    """Work out the shifts: a full slot keeps n_keep tokens and BOS, and discards half the rest."""
    n_keep, add_bos = generation.settings.n_keep, generation.runtime.add_bos
    if n_keep is None or (add_bos is None and not details):
        return [], []
    kept = min((asked if n_keep < 0 else n_keep) + bool(add_bos), n_ctx - 4)
    chosen = natural(mapping(details.get("generation_settings")).get("n_discard"))
    positions, shifts = [asked], []
    for index in range(1, len(generation.tokens)):
        held = positions[-1]
        if held + 1 >= n_ctx:
            discarded = chosen or (held - kept) // 2
            if not 0 < discarded <= held - kept or kept < 0:
                return [], []
            shifts.append(Shift(token_index=index, kept=kept, discarded=discarded))
            held -= discarded
        positions.append(held + 1)
    return positions, shifts
