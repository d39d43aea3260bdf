"""Say why a generation went wrong.

A check is a pure function, linear in the tokens, that returns `None` if it lacks its evidence.
Those in `_CHECKS` read one generation. Those in `_RECENT_CHECKS` compare it with others.
Those in `runs` read an engine's run.
Only a finding's `excerpt` may quote the request: the rest is shown even when content is off.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from npast.analysis.conversations.turn import RequestFacts, Turn
from npast.analysis.findings import (
    collapse,
    context,
    ending,
    engine,
    leaks,
    loops,
    offload,
    prompts,
    sampling,
    speed,
    tools,
)
from npast.analysis.findings.case import Case
from npast.analysis.findings.causes import link_causes
from npast.analysis.findings.recent import cache, history, retries, waiting
from npast.analysis.findings.recent.window import Window
from npast.analysis.findings.request_changes import with_request_change
from npast.analysis.text import AnswerText
from npast.record import Finding, Generation

# Likely causes come before their symptoms, since the first finding is read first.
_CHECKS: tuple[Callable[[Case], Finding | None], ...] = (
    engine.non_finite_logits,
    engine.request_part_ignored,
    context.history_dropped,
    context.prompt_truncated,
    context.context_shift,
    context.context_exhausted,
    prompts.bos_mismatch,
    sampling.sampler_override,
    sampling.unlikely_draws,
    leaks.special_token_leak,
    collapse.degenerate_output,
    loops.repetition_loop,
    tools.tool_call_unparsed,
    tools.tool_call_invalid,
    tools.tool_loop,
    ending.empty_reply,
    ending.length_cutoff,
    engine.cpu_fallback,
    offload.partial_offload,
    speed.slow_sampler,
    speed.drafts_wasted,
    speed.cpu_starved,
    speed.paging,
    speed.model_thrash,
)
_RECENT_CHECKS = (
    history.history_dropped,
    cache.cache_miss,
    waiting.held_up,
    retries.client_gave_up,
)
CODES = tuple(dict.fromkeys(check.__name__ for check in (*_CHECKS, *_RECENT_CHECKS)))
RUN_CODE = "engine_failed"  # The one that no generation has.


def diagnose(generation: Generation) -> list[Finding]:
    """Say what went wrong in a generation, from its record alone."""
    case = Case(generation, RequestFacts(Turn(generation.id)), AnswerText(generation))
    return examine(case, Window())


def examine(
    case: Case, window: Window, guard: Callable[[], AbstractContextManager[None]] = nullcontext
) -> list[Finding]:
    """Run each check under `guard`. Of two findings with one code, the first is kept."""
    findings: dict[str, Finding] = {}
    checks = [partial(check, case) for check in _CHECKS]
    checks += [partial(check, case, window) for check in _RECENT_CHECKS]
    for check in checks:
        with guard():
            if finding := check():
                findings.setdefault(finding.code, finding)
    return [with_request_change(finding, case.generation) for finding in link_causes(findings)]
