"""The fields of a request that mend a finding about its answer."""

from msgspec.structs import replace

from npast.analysis.findings.loops import DRY, PENALTY
from npast.analysis.findings.sampling import COOLER, NEUTRAL
from npast.protocol.json_access import Json
from npast.record import Change, Finding, Generation

_LIMIT_NAMES = {"/completion": "n_predict", "/infill": "n_predict"}
_LIMIT_NAMES |= {"/v1/responses": "max_output_tokens"}


def request_settings(finding: Finding, generation: Generation, has_dry: bool) -> Json:
    """Give the settings by the names that a record has for them."""
    settings = generation.settings
    has_dry = has_dry and (settings.samplers is None or "dry" in settings.samplers)
    match finding.code:
        case "repetition_loop" if has_dry and (settings.dry_multiplier or 0) < DRY:
            return {"dry_multiplier": DRY}
        case "repetition_loop" if (settings.repeat_penalty or 1) < PENALTY:
            return {"repeat_penalty": PENALTY}
        case "sampler_override":
            return {name: off for name, off in NEUTRAL.items() if name in finding.evidence}
        case "unlikely_draws":
            return dict(COOLER)
        case "length_cutoff" if not finding.cause and generation.stop_cause == "max_tokens":
            return {"max_tokens": max(4 * len(generation.tokens), 256)}
    return {}


def with_request_change(finding: Finding, generation: Generation) -> Finding:
    """Add those settings as the finding's `change`, in the form that its route takes."""
    route = generation.route or ""
    fields = request_settings(finding, generation, generation.engine == "llama-server")
    if not fields or finding.change or generation.capture == "log":
        return finding
    is_native = route.startswith("/api/")
    if "max_tokens" in fields:
        name = "num_predict" if is_native else _LIMIT_NAMES.get(route, "max_tokens")
        fields = {name: fields["max_tokens"]}
    elif not is_native and (generation.engine == "ollama" or route == "/v1/messages"):
        return finding  # These routes drop most sampling settings.
    return replace(finding, change=Change(request={"options": fields} if is_native else fields))
