"""How much to keep of a prompt that cannot fit. A client can send megabytes, at no cost to it."""

START_ONLY = "The prompt is far longer than the context, so only its start is kept."
# Generous for any script: a text with more than this for each token that is kept cannot fit.
CHARACTERS_A_TOKEN = 8


def kept_tokens(n_ctx: int | None) -> int:
    return max(2 * (n_ctx or 0), 65_536)
