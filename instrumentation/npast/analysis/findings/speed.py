"""Findings about an answer that was slow by itself. Each gives what it cost as `wasted_ms`."""

import math
import statistics

from msgspec.structs import replace

from npast.analysis.findings.case import Case, counted, known, seconds
from npast.record import Change, Drafts, Finding

_MANY_DRAFTS, _POOR_ACCEPTANCE = 100, 0.2
_DRAFT_FLAGS = "--spec-type", "--spec-default", "--model-draft"
_DRAFTS_REMEDY = (
    "Turn drafts off: take --spec-type and --model-draft out of the command. Or use a draft model "
    "of the same family, and raise --spec-draft-p-min."
)
_SAMPLER_REMEDIES = {
    "grammar": "Simplify the grammar or schema, and show the format in the prompt: each token that "
    "the model would not have chosen costs a check of the whole vocabulary.",
    "n_probs": "Ask for no n_probs or logprobs: the server sorts the whole vocabulary for them. "
    "`npast run` records probabilities without that.",
    "logits-processor": "Make the logits processor quicker, or do without it.",
    "penalties": "Put top_k before penalties in samplers, or set repeat_penalty to 1 and the "
    "frequency and presence penalties to 0.",
    "dry": "Lower dry_penalty_last_n, or set dry_multiplier to 0.",
}


def slow_sampler(case: Case) -> Finding | None:
    generation = case.generation
    by_name, spent = generation.sampler_ms or {}, generation.time_spent
    cost_ms = (spent and spent.sampling) or 0
    if generation.capture != "log":  # A log does not time each sampler.
        cost_ms = min(sum(by_name.values()), cost_ms)
    if not (spent and case.matters(cost_ms)):
        return None
    count = len(generation.tokens) or 1
    model_ms = (spent.decode or 0) / max(count - 1, 1)
    if not by_name:
        return Finding(
            code="slow_sampler",
            message=f"Sampling took {seconds(cost_ms)}: {cost_ms / count:.1f} ms a token, against "
            f"the model's own {model_ms:.1f} ms. The log does not say which sampler.",
            remedy="If the request has a grammar or a schema, simplify that. Otherwise set top_k "
            "to 40. `npast run` and `npast.instrument()` time each sampler.",
            evidence=known(wasted_ms=cost_ms, decode_ms=spent.decode),
        )
    name = max(by_name, key=by_name.__getitem__)
    top_k, order, change = generation.settings.top_k, generation.settings.samplers, None
    if top_k is not None and not 0 < top_k <= 1000 and name not in _SAMPLER_REMEDIES:
        remedy = f"Set top_k to 40, not {top_k}, so that `{name}` works on few candidates."
        if order is None or "top_k" in order[:3]:
            change = _in_request(case, top_k=40)
        else:
            remedy += f" Put top_k before `{name}` in samplers."
    else:
        if name == "n_probs" and generation.route == "/completion":
            change = _in_request(case, n_probs=0)
        remedy = _SAMPLER_REMEDIES.get(name, f"Put top_k before `{name}` in samplers, or drop it.")
    return Finding(
        code="slow_sampler",
        reason=name,
        message=f"Sampling took {seconds(cost_ms)}, most of it in `{name}`: "
        f"{by_name[name] / count:.1f} ms a token, against the model's own {model_ms:.1f} ms.",
        remedy=remedy,
        change=change,
        evidence=known(wasted_ms=cost_ms, sampler_ms=by_name[name], decode_ms=spent.decode),
    )


def _in_request(case: Case, **fields: int) -> Change | None:
    return None if case.generation.engine == "ollama" else Change(request=fields)


def drafts_wasted(case: Case) -> Finding | None:
    """It compares the answer's time with that of one plain step for each token."""
    generation = case.generation
    drafts, spent, tokens = generation.drafts, generation.time_spent, generation.tokens
    if drafts and generation.capture != "engine":
        return _mostly_rejected(case, drafts)
    if not (drafts and drafts.plain_step_ms and spent and spent.drafting and len(tokens) > 1):
        return None
    # A plain step would have been shared and starved too, so its time is raised to match.
    duration, pressure = generation.duration_ms or math.inf, generation.pressure
    running = 1 - (pressure.core_wait_ms + pressure.disk_wait_ms) / duration if pressure else 1
    batch = statistics.fmean(token.batch or 1 for token in tokens)
    plain_ms = (len(tokens) - 1) * drafts.plain_step_ms * batch / max(running, 0.01)
    cost_ms = min(spent.drafting + (spent.decode or 0) - plain_ms, spent.drafting)
    if 2 * drafts.accepted > drafts.proposed or not case.matters(cost_ms):
        return None
    return Finding(
        code="drafts_wasted",
        message=f"The model accepted {drafts.accepted} of {drafts.proposed} drafted tokens, so "
        f"drafting cost {seconds(cost_ms)} more than it saved.",
        remedy=_DRAFTS_REMEDY,
        change=_without_drafts(case),
        evidence=known(wasted_ms=cost_ms, proposed=drafts.proposed, accepted=drafts.accepted),
    )


def _without_drafts(case: Case) -> Change | None:
    """No added flag turns them off: llama-server adds up every --spec-type that it is given."""
    given = tuple(flag for flag in _DRAFT_FLAGS if case.setting(flag) is not None)
    return Change(drop_flags=given) if given else None


def _mostly_rejected(case: Case, drafts: Drafts) -> Finding | None:
    """Without the time of a plain step, counts can show waste, but not what it cost."""
    generation, rejected = case.generation, drafts.proposed - drafts.accepted
    many = rejected >= max(_MANY_DRAFTS, len(generation.tokens))
    few_accepted = drafts.accepted < _POOR_ACCEPTANCE * drafts.proposed
    if not (many and few_accepted and case.matters(generation.timings.predict_ms or 0)):
        return None
    return Finding(
        code="drafts_wasted",
        message=f"The model accepted only {drafts.accepted} of {drafts.proposed} drafted tokens "
        f"({drafts.accepted / drafts.proposed:.0%}). Making and checking the rest was work for "
        "nothing. There is no speed without drafts to compare with.",
        remedy=_DRAFTS_REMEDY,
        change=_without_drafts(case),
        evidence=known(proposed=drafts.proposed, accepted=drafts.accepted),
    )


def cpu_starved(case: Case) -> Finding | None:
    runtime, pressure = case.generation.runtime, case.generation.pressure
    if not (pressure and case.matters(pressure.core_wait_ms)):
        return None
    threads, cores, quota = runtime.threads or 1, runtime.cores, runtime.cpu_quota
    fewer = None
    if pressure.throttled and quota:
        reason, why = "quota", f"its container or cgroup is limited to {quota:g} cores"
        remedy = f"Raise the quota to {threads} cores, as with docker's --cpus {threads}"
        fewer = int(quota) if 1 <= quota < threads else None
        remedy += f", or set --threads {fewer}." if fewer else "."
    elif cores and threads > cores:
        reason, why = "threads", f"it has {threads} threads on {counted(cores, 'core')}"
        remedy, fewer = f"Set {case.controls.threads.format(cores)}.", cores
    else:
        reason, why = "other_programs", "other programs were using its cores"
        remedy = "Stop those programs, or keep them on other cores with taskset"
        remedy += f", or lower --threads from {threads}." if threads > 1 else "."
    return Finding(
        code="cpu_starved",
        reason=reason,
        message=f"The engine waited {seconds(pressure.core_wait_ms)} for a core: {why}.",
        remedy=remedy,
        change=case.controls.change(threads=fewer, threads_batch=fewer) if fewer else None,
        evidence=known(
            wasted_ms=pressure.core_wait_ms, threads=runtime.threads, cores=cores, quota=quota
        ),
    )


def paging(case: Case) -> Finding | None:
    pressure = case.generation.pressure
    if not (pressure and case.matters(pressure.disk_wait_ms)):
        return None
    less = "free memory, or use a smaller quantisation or --ctx-size."
    locked = case.setting("--mlock") is not None
    return Finding(
        code="paging",
        message=f"The engine waited {seconds(pressure.disk_wait_ms)} for the disk during its "
        f"steps, in {counted(pressure.major_faults, 'major page fault')}: its weights or its "
        "cache were not in memory.",
        remedy=f"--mlock is on and was not enough. Raise ulimit -l, {less}"
        if locked
        else f"Keep the weights in memory with --mlock. If they do not fit, {less}",
        change=None if locked else case.controls.change(mlock=""),
        evidence=known(wasted_ms=pressure.disk_wait_ms, major_faults=pressure.major_faults),
    )


def model_thrash(case: Case) -> Finding | None:
    """A request that waited for a reload has its run's finding, with its own wait as the cost."""
    generation, run = case.generation, case.run
    load_ms, start_ns = generation.timings.load_ms, generation.start_ns
    if not (
        run and load_ms and start_ns and start_ns < (run.start_ns or 0) + (run.load_ms or 0) * 1e6
    ):
        return None
    found = next((finding for finding in run.findings if finding.code == "model_thrash"), None)
    return found and replace(
        found,
        message=f"It waited {seconds(load_ms)} for its model. {found.message}",
        evidence=found.evidence | known(wasted_ms=load_ms),
        lines=(),
    )
