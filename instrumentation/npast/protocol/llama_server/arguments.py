"""Read the command line of a llama.cpp program, for what no port of it tells."""

from collections.abc import Mapping

from npast.protocol.json_access import Json, decode
from npast.record import OffloadSetting, model_name

_NAMES = ("--alias", "--hf-repo", "-hf", "-hfr", "--model")  # The first counts.
_OFFLOAD: dict[OffloadSetting, tuple[str, ...]] = {
    "--n-gpu-layers": (),
    "--cpu-moe": ("-cmoe",),
    "--n-cpu-moe": ("-ncmoe",),
    "--override-tensor": ("-ot",),
}
_UNSET = ("auto", "-1", "0", "false", "off")


def model_in(settings: Mapping[str, str]) -> str | None:
    """`settings` are those of `commands.settings_in`, here and below."""
    names = [settings[flag].partition(",")[0] for flag in _NAMES if settings.get(flag)]
    return model_name(names[0]) if names else None


def request_defaults(settings: Mapping[str, str]) -> Json:
    """Return the numeric settings under the names that a request uses."""
    return {
        "n_keep" if flag == "--keep" else flag[2:].replace("-", "_"): number
        for flag, value in settings.items()
        if flag[:2] == "--" and type(number := decode(value)) in (int, float)
    }


def offload_settings(settings: Mapping[str, str]) -> tuple[OffloadSetting, ...]:
    """List those that decide what goes to the GPU."""
    values = {
        setting: value
        for flag, value in settings.items()
        for setting, short in _OFFLOAD.items()
        if flag == setting or flag in short
    }
    return tuple(setting for setting, value in values.items() if value not in _UNSET)
