"""llama.cpp's own counters, which every program that is built on it can print after an answer."""

import re

from npast.sources.logs.draft import Draft, timing

COUNTERS = ("llama_perf_", "llama_print_timings", "common_perf_print")
COUNTERS_OPENING = r"llama_perf_\w++: | llama_print_timings: | common_perf_print:"
_SAMPLING = re.compile(r"sampl(?:e|ing) time += +(\d{1,12}(?:[.,]\d+)?) ms", re.ASCII)


def sampling_ms(text: str) -> float | None:
    """Read the samplers' time, which is not part of the eval time. A program that does not time
    them prints 0."""
    found = _SAMPLING.search(text, 0, 200)
    return float(found[1].replace(",", ".")) or None if found else None


def read_counters(draft: Draft, text: str, cached_whole: bool = False) -> bool:
    """Read a line of counters, and say if it was the last that matters.

    `cached_whole` says that no token of the prompt was evaluated.
    """
    if sampling := sampling_ms(text):
        draft.spent(sampling=sampling)
    if (figures := timing(text)) is None:
        return False
    is_prompt, milliseconds, count = figures
    timings = draft.generation.timings
    if count == 1 and not milliseconds:  # It prints 1 for none, so as not to divide by zero.
        count = 0
    if is_prompt:
        # A batch of one token counts as a run, also if it was the prompt's.
        timings.prompt_ms, draft.evaluated = milliseconds or None, count or int(not cached_whole)
        return False
    # The first token is the prompt's work. Without any run, there may have been no token at all.
    if count:
        draft.set_count(count + (draft.evaluated != 1))
        timings.predict_ms = milliseconds or None
    return True
