"""What one generation adds to a report: its time by part, and what each finding would save."""

from typing import NamedTuple

from npast.protocol.commands import settings_in
from npast.record import Change, Finding, Generation, TimePart, TimeSpent

# These strike within the other parts, so they can save only a share of what those leave.
_WITHIN_OTHERS = ("cpu_starved", "paging")


class Loss(NamedTuple):
    """One finding. Those with the same `key` have one remedy."""

    key: str
    code: str
    reason: str | None
    other: str | None
    lost_ms: float | None  # `None` if the fault is in the answer, or its cost is not known.
    saves_ms: float | None
    prompt_share: float | None  # Of the prompt's time, for a cache miss.


def time_parts(generation: Generation) -> dict[TimePart, float]:
    """A record from before `time_spent` has its phases."""
    timings = generation.timings
    phases = TimeSpent(
        load=timings.load_ms,
        queue=timings.queue_ms,
        prompt=timings.prompt_ms,
        decode=timings.predict_ms,
    )
    return (generation.time_spent or phases).parts()


def tools_ms(generation: Generation) -> float:
    """Estimate the time that went on processing the list of tools."""
    prompt, cached = generation.prompt, generation.prompt.cached or 0
    parts = (part for part in prompt.segments if part.kind == "tools")
    processed = sum(max(part.end - max(part.start, cached), 0) for part in parts)
    return (
        processed * time_parts(generation).get("prompt", 0) / max((prompt.count or 0) - cached, 1)
    )


def losses(generation: Generation) -> list[Loss]:
    """A symptom is left out, unless it cost time of its own. No millisecond is saved twice."""
    parts, found = time_parts(generation), []
    whole = left = sum(parts.values())
    for finding in sorted(generation.findings, key=lambda one: one.code in _WITHIN_OTHERS):
        lost, saves, share = finding.evidence.get("wasted_ms"), None, None
        if lost is not None:
            saves = finding.evidence.get("saves_ms", lost)
            if finding.code == "cache_miss" and (prompt_ms := generation.timings.prompt_ms):
                share = min(lost / prompt_ms, 1)
                saves = share * parts.get("prompt", prompt_ms)
            elif finding.code in _WITHIN_OTHERS and whole:
                saves *= left / whole
            if finding.reason != "early_compaction":  # That time was another request's.
                saves = min(saves, left)
                left -= saves
        if lost is not None or not finding.cause:
            found.append(
                Loss(
                    key_of(finding), finding.code, finding.reason, finding.other, lost, saves, share
                )
            )
    return found


def key_of(finding: Finding) -> str:
    change = finding.change or Change()
    names = [*settings_in(change.server_flags), *change.drop_flags, *change.server_env]
    names = names or [*change.client_env, *change.request.get("options", change.request)]
    return " ".join(sorted(names)) or f"{finding.code} {finding.reason or ''}"
