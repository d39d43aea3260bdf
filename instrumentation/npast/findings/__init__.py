"""Say why a generation went wrong."""

from npast.record import Finding, Generation


def diagnose(generation: Generation) -> list[Finding]:
    return []
