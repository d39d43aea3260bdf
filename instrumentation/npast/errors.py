"""The one exception that a command reports without a traceback."""

from importlib.util import find_spec


class UserError(ValueError):
    """Something the user can mend. The message names the cause and, if it can, the fix."""


def need_extra(extra: str, *modules: str, error: type[Exception] = UserError) -> None:
    """Raise unless these modules of one of npast's extras are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise error(
                f"this needs {module}, which comes with npast's `{extra}` extra: "
                f"run `pip install '.[{extra}]'` in npast's folder"
            )
