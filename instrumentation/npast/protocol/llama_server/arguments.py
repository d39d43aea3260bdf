"""Read the command line of a llama.cpp program, for what no port of it tells."""

from collections.abc import Sequence
from itertools import pairwise

from npast.protocol.json_access import Json, decode
from npast.record import OffloadSetting, model_name

_NAMES = ("--alias", "-a", "--hf-repo", "-hf", "-hfr", "--model", "-m")  # The first counts.
_SETTINGS = {"-n": "n_predict", "--predict": "n_predict", "--keep": "n_keep"}
# Each setting's other flags, and its variable.
_OFFLOAD: dict[OffloadSetting, tuple[str, ...]] = {
    "--n-gpu-layers": ("-ngl", "--gpu-layers", "LLAMA_ARG_N_GPU_LAYERS"),
    "--cpu-moe": ("-cmoe", "LLAMA_ARG_CPU_MOE"),
    "--n-cpu-moe": ("-ncmoe", "LLAMA_ARG_N_CPU_MOE"),
    "--override-tensor": ("-ot", "LLAMA_ARG_OVERRIDE_TENSOR"),
}
_UNSET = ("auto", "-1", "0", "false", "off")


def read_arguments(words: Sequence[str]) -> tuple[str | None, Json]:
    """Return the model's name, and the numeric flags under the names that a request uses."""
    given = {flag.replace("_", "-"): value for flag, value in pairwise(words) if flag[:1] == "-"}
    names = [given[flag].partition(",")[0] for flag in _NAMES if flag in given]
    numbers = {
        _SETTINGS.get(flag) or flag[2:].replace("-", "_"): number
        for flag, value in given.items()
        if (flag in _SETTINGS or flag[:2] == "--") and type(number := decode(value)) in (int, float)
    }
    return model_name(names[0]) if names else None, numbers


def offload_settings(words: Sequence[str], variables: Sequence[str]) -> tuple[OffloadSetting, ...]:
    """List those that decide what goes to the GPU. `variables` are each "NAME=value"."""
    given = [variable.partition("=")[::2] for variable in variables]
    given += [(flag.replace("_", "-"), value) for flag, value in pairwise([*words, ""])]
    # The last one counts, and a flag comes after a variable.
    values = {
        setting: value
        for name, value in given
        for setting, others in _OFFLOAD.items()
        if name == setting or name in others
    }
    return tuple(setting for setting, value in values.items() if value not in _UNSET)
