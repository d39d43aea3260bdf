"""Take text and ids out of a record, for sinks that must not see content."""

from msgspec.structs import replace

from npast.record import Alternative, Failure, Generation, Prompt, Token


def redact_token(token: Token) -> Token:
    top = tuple(Alternative(prob=alternative.prob) for alternative in token.top)
    return replace(token, id=None, text=None, hex=None, special=False, merged_text=None, top=top)


def redact(generation: Generation, tokens: list[Token]) -> Generation:
    """A copy without content. `tokens` are already redacted, so that a stream pays only once."""
    error = generation.error
    return replace(
        generation,
        redacted=True,
        prompt=_redact_prompt(generation.prompt),
        tokens=tokens,
        text=None,
        error=error and Failure(type=error.type),
        settings=replace(generation.settings, stop=()),
        runtime=replace(generation.runtime, bos_id=None),
        findings=[replace(finding, excerpt=None) for finding in generation.findings],
    )


def _redact_prompt(prompt: Prompt) -> Prompt:
    divergence = prompt.divergence and replace(prompt.divergence, previous_text=None)
    return replace(prompt, tokens=(), text=None, divergence=divergence)
