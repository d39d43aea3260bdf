"""Read the command line of a llama.cpp program that has no port to ask."""

from collections.abc import Sequence
from itertools import pairwise

from npast.protocol.json_access import Json, decode
from npast.record import model_name

_NAMES = ("--alias", "-a", "--hf-repo", "-hf", "-hfr", "--model", "-m")  # The first counts.
_SETTINGS = {"-n": "n_predict", "--predict": "n_predict", "--keep": "n_keep"}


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
