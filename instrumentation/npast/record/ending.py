"""Which limit ended an answer."""

from npast.record.generation import Generation, StopCause


def limit_reached(generation: Generation) -> StopCause | None:
    """Name the limit that an answer has reached, if any. `max_tokens` is checked first."""
    tokens, n_ctx = generation.tokens, generation.runtime.n_ctx
    if not tokens:
        return None
    if (budget := generation.settings.max_tokens) is not None and len(tokens) >= budget:
        return "max_tokens"
    if n_ctx and (n_past := tokens[-1].n_past) is not None and n_past + 1 >= n_ctx:
        return "context_full"
    return None
