"""Complete a finished generation's `time_spent`, whichever parts its source could measure."""

import statistics
from itertools import pairwise

from msgspec.structs import replace

from npast.analysis.findings.recent.window import Outline, Window
from npast.record import Generation, Stall, TimePart, TimeSpent

# Over HTTP, a gap is taken for a stall if it is this long, and this many times the usual one.
_SHORTEST_STALL_MS, _STALL_RATIO = 250, 5


def with_account(generation: Generation, window: Window) -> Generation:
    others = window.beside(generation)
    stalls = generation.stalls or _stalls_over_http(generation, others)
    stalls = tuple(
        replace(stall, other=stall.other or _staller(stall, generation, others)) for stall in stalls
    )
    parts = _parts(generation, stalls)
    rounded = {part: round(ms, 3) for part, ms in parts.items()}
    return replace(generation, stalls=stalls, time_spent=TimeSpent(**rounded) if parts else None)


def _parts(generation: Generation, stalls: tuple[Stall, ...]) -> dict[TimePart, float]:
    timings, duration = generation.timings, generation.duration_ms
    parts = generation.time_spent.parts() if generation.time_spent else {}
    if not parts.keys() & {"prompt", "decode"}:
        parts = _parts_by_the_clock(generation) | parts
        if stalls and "decode" in parts:
            parts["others"] = min(sum(stall.ms for stall in stalls), parts["decode"])
            parts["decode"] -= parts["others"]
    if timings.load_ms:
        parts["load"] = timings.load_ms
    if "queue" not in parts and timings.queue_ms is not None:
        parts["queue"] = timings.queue_ms
    parts.pop("server", None)
    # A log's times need not cover all of a request, so there the server's own figures stand.
    if duration is None or generation.capture == "log":
        return parts
    # They pass it if a retry took over the work of an earlier try, or two clocks disagree.
    if (total := sum(parts.values())) > duration:
        return {part: ms * duration / total for part, ms in parts.items()}
    return parts | {"server": duration - total}


def _parts_by_the_clock(generation: Generation) -> dict[TimePart, float]:
    timings, start, end = generation.timings, generation.start_ns, generation.end_ns
    parts: dict[TimePart, float] = {}
    if timings.prompt_ms is not None:
        parts["prompt"] = timings.prompt_ms
    if timings.predict_ms is not None:
        parts["decode"] = timings.predict_ms
    if parts or generation.outcome != "cancelled" or generation.capture == "log":
        return parts
    if generation.admitted_ns is None and generation.engine != "ollama" and start and end:
        parts["queue"] = max((end - start) / 1e6 - (timings.load_ms or 0), 0)
    elif generation.admitted_ns and end and generation.settings.stream:
        parts["prompt"] = max(end - generation.admitted_ns, 0) / 1e6
    return parts


def _stalls_over_http(generation: Generation, others: list[Outline]) -> tuple[Stall, ...]:
    """Long gaps of a stream, most of which another request's prompt is known to have taken."""
    if generation.capture != "http" or not others:
        return ()
    timed = [token for token in generation.tokens if token.time_ns and not token.time_estimated]
    gaps = [(a.time_ns or 0, b.time_ns or 0, b.index) for a, b in pairwise(timed)]
    usual = statistics.median_low([end - start for start, end, _ in gaps] or [0])
    shortest = max(_SHORTEST_STALL_MS * 1e6, _STALL_RATIO * usual)
    return tuple(
        Stall(token_index=index, ms=(end - start - usual) / 1e6)
        for start, end, index in gaps
        if end - start > shortest
        and any(
            # Where no first token shows, only a prompt that began with the gap is beyond doubt.
            (other.first_token_ns or other.streams or (other.admitted_ns or 0) > start - shortest)
            and 2 * other.prompt_overlap(start, end) > end - start
            for other in others
        )
    )


def _staller(stall: Stall, generation: Generation, others: list[Outline]) -> str | None:
    """The request whose prompt was in the engine for most of the stall."""
    index, tokens = stall.token_index, generation.tokens
    end = tokens[index].time_ns if index is not None and index < len(tokens) else None
    start = tokens[index - 1].time_ns if end and index else generation.admitted_ns
    if not (start and end):
        return None
    overlaps = [one.prompt_overlap(start, end) for one in others]
    least = max([1, *overlaps]) / 2
    # Of prompts that shared the step, the longest took most of it.
    likely = [one for one, ns in zip(others, overlaps, strict=True) if ns >= least]
    return max(likely, key=lambda one: one.new_tokens).id if likely else None
