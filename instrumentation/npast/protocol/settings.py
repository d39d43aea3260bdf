"""Read sampling settings from arguments or JSON, under any of the engines' names for them."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from npast.record import Settings

_NUMBERS: dict[str, tuple[type[int] | type[float], tuple[str, ...]]] = {
    "max_tokens": (int, ("n_predict", "max_completion_tokens", "max_output_tokens", "max_length")),
    "temperature": (float, ("temp",)),
    "top_k": (int, ()),
    "top_p": (float, ()),
    "min_p": (float, ()),
    "typical_p": (float, ("typical",)),
    "repeat_penalty": (float, ("rep_pen",)),
    "frequency_penalty": (float, ()),
    "presence_penalty": (float, ()),
    "dry_multiplier": (float, ()),
    "mirostat": (int, ("mirostat_mode",)),
    "seed": (int, ()),
    "n_keep": (int, ()),
}
# Each is true if any of these was given.
_USED = {
    "grammar": ("grammar", "json_schema"),
    "logit_bias": ("logit_bias", "logits_processor"),
    "tools": ("tools", "functions"),
}
_RANDOM_SEEDS = (-1, 0xFFFF_FFFF)


def read_settings(values: Mapping[str, Any], settings: Settings) -> None:
    """Update `settings` from `values`, passing over what has the wrong type."""
    for name, (kind, aliases) in _NUMBERS.items():
        for key in (name, *aliases):
            value: Any = values.get(key)
            # NumPy's numbers are real too. NaN fails the comparison.
            if issubclass(type(value), Real) and abs(value) < 2**63:
                setattr(settings, name, kind(value))
    if settings.max_tokens is not None and settings.max_tokens <= 0:
        settings.max_tokens = None
    if settings.seed in _RANDOM_SEEDS:
        settings.seed = None
    for name in ("stream", "ignore_eos"):
        if isinstance(values.get(name), bool):
            setattr(settings, name, values[name])
    for name, keys in _USED.items():
        if any(values.get(key) for key in keys):
            setattr(settings, name, True)
    shape = values.get("response_format")
    if isinstance(shape, dict) and shape.get("type") in ("json_object", "json_schema"):
        settings.grammar = True
    stop = values.get("stop") or values.get("stop_sequences") or values.get("stop_sequence")
    if isinstance(stop, str | list):
        stops = [stop] if isinstance(stop, str) else stop
        settings.stop = tuple(storable(text) for text in stops if isinstance(text, str))


def storable(text: str) -> str:
    """Python's strings can hold half of a surrogate pair, which no sink can encode."""
    return text.encode(errors="backslashreplace").decode()
