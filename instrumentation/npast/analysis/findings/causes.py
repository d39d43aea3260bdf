"""Link each symptom to the finding that probably led to it."""

from npast.record import Finding

_BAD_INPUTS = ("non_finite_logits", "context_shift", "prompt_truncated", "bos_mismatch")
_RUNAWAYS = ("degenerate_output", "repetition_loop")
# For each symptom, the likeliest cause first.
_CAUSES = {
    "degenerate_output": (*_BAD_INPUTS, "sampler_override", "unlikely_draws"),
    "repetition_loop": _BAD_INPUTS,
    "special_token_leak": ("context_shift", "prompt_truncated"),
    "empty_reply": ("non_finite_logits", "prompt_truncated", "bos_mismatch"),
    "length_cutoff": (*_RUNAWAYS, "unlikely_draws", "special_token_leak", "non_finite_logits"),
    "context_shift": _RUNAWAYS,
    "cache_miss": ("history_dropped",),
    "client_gave_up": ("held_up",),
}


def link_causes(findings: dict[str, Finding]) -> list[Finding]:
    """Set each symptom's `cause`, and list the findings with causes before their symptoms."""
    # What happened in an earlier answer has no place in this one's chain of events.
    found = {code: one for code, one in findings.items() if "in_prompt" not in one.evidence}
    for code, causes in _CAUSES.items():
        if symptom := found.get(code):
            candidates = (found[cause] for cause in causes if cause in found)
            symptom.cause = next((c.code for c in candidates if _explains(c, symptom)), None)
            if code == "length_cutoff" and symptom.cause in (*_RUNAWAYS, "unlikely_draws"):
                symptom.remedy = f"Mend the {symptom.cause}: a higher limit would only prolong it."
    return _causes_first(findings)


def _causes_first(findings: dict[str, Finding]) -> list[Finding]:
    waiting, ordered = dict(findings), []

    def add(code: str | None) -> None:
        if code in waiting:
            finding = waiting.pop(code)
            add(finding.cause)
            ordered.append(finding)

    for code in findings:
        add(code)
    return ordered


def _explains(cause: Finding, symptom: Finding) -> bool:
    # A runaway that the model left by itself did not use up the answer or the context.
    if cause.cause == symptom.code or (cause.code in _RUNAWAYS and not cause.evidence["to_end"]):
        return False
    if symptom.code == "cache_miss":
        return symptom.reason == "history_rewritten"
    if cause.token_index is None or symptom.token_index is None:
        return True
    return cause.token_index <= symptom.token_index
