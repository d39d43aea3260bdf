"""Say why a generation went wrong.

A check is a pure function of the record, linear in its tokens, and silent without its evidence.
Only a finding's `excerpt` may quote the request: the rest is shown even when content is off.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from npast.analysis.findings import (
    aborted,
    collapse,
    context,
    ending,
    engine,
    leaks,
    loops,
    prompts,
    sampling,
    tools,
)
from npast.analysis.findings.case import Case
from npast.analysis.findings.causes import link_causes
from npast.analysis.findings.recent import cache, history
from npast.record import Finding, Generation

# Likely causes come before their symptoms, since the first finding is read first.
_CHECKS: tuple[Callable[[Case], Finding | None], ...] = (
    engine.non_finite_logits,
    history.history_dropped,
    context.prompt_truncated,
    context.context_shift,
    aborted.context_exhausted,
    prompts.bos_mismatch,
    sampling.sampler_override,
    sampling.unlikely_draws,
    leaks.special_token_leak,
    collapse.degenerate_output,
    loops.repetition_loop,
    tools.tool_call_unparsed,
    tools.tool_call_invalid,
    history.tool_loop,
    ending.empty_reply,
    ending.length_cutoff,
    cache.cache_miss,
    engine.cpu_fallback,
    aborted.client_gave_up,
)
CODES = tuple(check.__name__ for check in _CHECKS)


def diagnose(generation: Generation) -> list[Finding]:
    """What went wrong, with at most one finding for each of `CODES`."""
    return examine(Case(generation))


def examine(
    case: Case, guard: Callable[[], AbstractContextManager[None]] = nullcontext
) -> list[Finding]:
    """The same for a case that may know its conversation."""
    findings = []
    for check in _CHECKS:
        with guard():
            if finding := check(case):
                findings.append(finding)
    return link_causes(findings)
