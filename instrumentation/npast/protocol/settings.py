"""Read sampling settings from arguments or JSON, under any of the engines' names for them."""

import hashlib
import json
from collections.abc import Mapping
from numbers import Real
from typing import Any, get_type_hints

from msgspec.structs import replace

from npast.protocol.json_access import mappings
from npast.record import Engine, Settings

_NUMBERS = {
    name: kind
    for name, hint in get_type_hints(Settings).items()
    for kind in (int, float)
    if hint == kind | None
}
# The names that llama-server reads, where they are not just ours. The first one given counts.
_SERVER_NAMES = {
    "max_tokens": ("n_predict", "max_completion_tokens", "max_tokens", "max_output_tokens"),
    "choices": ("n_cmpl", "n"),
}
# Other engines' names. Some clients send these to llama-server as well, which ignores them.
_OTHER_NAMES = {
    "max_tokens": ("max_length",),
    "temperature": ("temp",),
    "typical_p": ("typical",),
    "repeat_penalty": ("rep_pen",),
    "repeat_last_n": ("rep_pen_range",),
    "top_n_sigma": ("nsigma",),
    "mirostat": ("mirostat_mode",),
    "mirostat_tau": ("mirostat_ent",),
    "mirostat_eta": ("mirostat_lr",),
}
# Each sampler's letter and other spellings. The engine passes over any other name, as we must:
# the list is kept with content off.
_SAMPLERS = {
    "penalties": ("e",),
    "dry": ("d",),
    "top_n_sigma": ("s",),
    "top_k": ("k",),
    "typ_p": ("y", "typ", "typical", "typical_p"),
    "top_p": ("p", "nucleus"),
    "min_p": ("m",),
    "xtc": ("x",),
    "temperature": ("t", "temp"),
    "infill": ("i",),
    "adaptive_p": ("a",),
}
_SAMPLER_NAMED = {other: name for name, others in _SAMPLERS.items() for other in (name, *others)}
_LONGEST = 256  # The most items to keep of a list, which one span attribute has to hold.
_TOOL_CHOICES = ("auto", "none", "required", "any")
_RANDOM_SEEDS = (-1, 0xFFFF_FFFF)


def read_settings(
    values: Mapping[str, Any], settings: Settings, engine: Engine | None = None
) -> None:
    """Update `settings` from `values`, passing over what has the wrong type or `engine` ignores."""
    for name, kind in _NUMBERS.items():
        others = () if engine == "llama-server" else _OTHER_NAMES.get(name, ())
        for key in (*_SERVER_NAMES.get(name, (name,)), *others):
            value: Any = values.get(key)
            if _is_number(value):
                setattr(settings, name, kind(value))
                break
    # To llama.cpp, 0 means the prompt alone. Only llama-cpp-python takes it for no limit.
    least = 1 if engine == "llama-cpp-python" else 0
    if settings.max_tokens is not None and settings.max_tokens < least:
        settings.max_tokens = None
    if settings.choices is not None and settings.choices < 2:
        settings.choices = None
    if settings.seed in _RANDOM_SEEDS:
        settings.seed = None
    for name in ("stream", "ignore_eos"):
        if isinstance(values.get(name), bool):
            setattr(settings, name, values[name])
    _read_lists(values, settings)
    _read_constraints(values, settings)


def read_reported_settings(values: Mapping[str, Any], settings: Settings) -> None:
    """Read llama-server's own report, which calls a seed random even once it is drawn."""
    drawn = settings.seed
    read_settings(values, settings)
    if settings.seed is None:
        settings.seed = drawn


def without_sampling(settings: Settings) -> Settings:
    """Keep only what shapes the request, such as its tools, its stop strings and streaming."""
    unknown = {*_NUMBERS, "samplers", "dry_sequence_breakers", "ignore_eos"} - {"choices"}
    return replace(settings, **dict.fromkeys(unknown))


def storable(text: str) -> str:
    """Escape lone surrogates, which Python's strings can hold and no sink can encode."""
    return text.encode(errors="backslashreplace").decode()


def _is_number(value: Any) -> bool:
    # NumPy's numbers are real too. NaN fails the comparison.
    return value is not None and issubclass(type(value), Real) and abs(value) < 2**63


def _read_lists(values: Mapping[str, Any], settings: Settings) -> None:
    stop = values.get("stop") or values.get("stop_sequences") or values.get("stop_sequence")
    if isinstance(stop, str | list):
        settings.stop = _texts([stop] if isinstance(stop, str) else stop)
    if isinstance(breakers := values.get("dry_sequence_breakers"), list):
        settings.dry_sequence_breakers = tuple(text[:100] for text in _texts(breakers[:_LONGEST]))
    if isinstance(samplers := values.get("samplers"), str | list):  # A string is of letters.
        names = (name.replace("-", "_") for name in _texts(list(samplers[:_LONGEST])))
        settings.samplers = tuple(filter(None, map(_SAMPLER_NAMED.get, names)))
    if isinstance(adapters := values.get("lora"), list):
        scales = [(one.get("id"), one.get("scale")) for one in mappings(adapters[:_LONGEST])]
        used = [(id, scale) for id, scale in scales if _is_number(id) and _is_number(scale)]
        settings.lora = tuple(f"{id:g}:{scale:g}" for id, scale in used if scale) or None


def _texts(values: list[Any]) -> tuple[str, ...]:
    return tuple(storable(text) for text in values if isinstance(text, str))


def _read_constraints(values: Mapping[str, Any], settings: Settings) -> None:
    """A constraint is noted only once, since a later one is the engine's translation of it."""
    shape = values.get("response_format")
    shaped = isinstance(shape, dict) and shape.get("type") in ("json_object", "json_schema")
    grammar = values.get("grammar") or values.get("json_schema") or (shaped and shape)
    if grammar and not settings.grammar:
        settings.grammar = True
        settings.grammar_digest = _digest(getattr(grammar, "_grammar", grammar))
    bias, processor = values.get("logit_bias"), values.get("logits_processor")
    if (bias or processor) and not settings.logit_bias:
        settings.logit_bias = True
        settings.logit_bias_digest = None if processor else _digest(_bias_pairs(bias))
    if values.get("tools") or values.get("functions"):
        settings.tools = True
        if choice := values.get("tool_choice"):
            kind = choice.get("type") if isinstance(choice, dict) else choice
            settings.tool_choice = kind if kind in _TOOL_CHOICES else "named"


def _bias_pairs(bias: Any) -> Any:
    """Give `{id: bias}` and `[[id, bias]]` the same form, whatever their order."""
    pairs = list(bias.items()) if isinstance(bias, dict) else bias
    if isinstance(pairs, list) and all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        return sorted((str(id), str(float(by) if _is_number(by) else by)) for id, by in pairs)
    return bias


def _digest(value: Any) -> str | None:
    try:
        # The keys keep their order, which shapes the grammar of a schema.
        return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
    except (TypeError, ValueError, RecursionError):
        return None
