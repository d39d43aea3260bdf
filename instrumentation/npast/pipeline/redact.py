"""Take out of a record what its reader must not see."""

from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from npast.pipeline.options import default_content
from npast.record import Generation
from npast.record.safe import safe_fields

T = TypeVar("T")

# The findings that quote only the answer, unless their evidence has `in_prompt`.
_QUOTING_THE_ANSWER = {
    *("degenerate_output", "repetition_loop", "sampler_override"),
    *("special_token_leak", "tool_call_unparsed"),
}


def redact(generation: Generation) -> Generation:
    """Copy a generation with only the fields that are marked `Safe`."""
    return replace(safe_part(generation), redacted=True)


def safe_part(value: T) -> T:
    """Copy any part of a record with only the fields that are marked `Safe`."""
    part: Any = value
    if isinstance(value, Struct):
        kept = {name: safe_part(getattr(value, name)) for name in safe_fields(type(value))}
        part = type(value)(**kept)
    elif isinstance(value, list | tuple):
        part = type(value)(map(safe_part, value))
    return part  # type: ignore[no-any-return]


def without_quotes_of_request(generation: Generation) -> Generation:
    """Drop the excerpts and the server's error message, where they may quote the request."""
    findings = [
        finding
        if finding.code in _QUOTING_THE_ANSWER and "in_prompt" not in finding.evidence
        else replace(finding, excerpt=None)
        for finding in generation.findings
    ]
    error = generation.error
    if error and error.type != "upstream_error":  # Those are npast's own words.
        error = safe_part(error)
    return replace(generation, findings=findings, error=error)


def outgoing(generation: Generation) -> Generation:
    """Prepare a stored record to leave this machine: redact it if content is turned off."""
    return shareable(generation) if default_content() else redact(generation)


def shareable(generation: Generation) -> Generation:
    """Drop the words of the previous request's prompt, which records of format 1 hold."""
    divergence = generation.prompt.divergence
    if divergence is None or divergence.previous_text is None:
        return generation
    return replace(
        generation,
        prompt=replace(generation.prompt, divergence=replace(divergence, previous_text=None)),
        findings=[
            replace(finding, excerpt=None) if finding.code == "cache_miss" else finding
            for finding in generation.findings
        ],
    )
