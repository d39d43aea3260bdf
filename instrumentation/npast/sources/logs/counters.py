"""llama.cpp's own counters, which every program that is built on it can print after an answer."""

from npast.sources.logs.draft import Draft, timing

COUNTERS = ("llama_perf_", "llama_print_timings", "common_perf_print")
COUNTERS_OPENING = r"llama_perf_\w++: | llama_print_timings: | common_perf_print:"


def read_counters(draft: Draft, text: str, cached_whole: bool = False) -> bool:
    """Read a line of counters, and say if it was the last that matters.

    `cached_whole` says that no token of the prompt was evaluated.
    """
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
