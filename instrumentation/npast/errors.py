"""The one exception that a command reports without a traceback."""

from importlib.util import find_spec


class UserError(ValueError):
    """Something the user can mend. The message names the cause and, if it can, the fix."""


def need_engine(error: type[Exception] = UserError, *also: str) -> None:
    """Raise unless llama-cpp-python, and these other modules of its extra, are installed."""
    for module in ("llama_cpp", *also):
        if find_spec(module) is None:
            raise error(
                f"this needs {module}, which comes with npast's `llama` extra: "
                "run `pip install '.[llama]'` in npast's folder"
            )
