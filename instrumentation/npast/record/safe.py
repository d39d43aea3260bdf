"""The annotation for a field that reveals nothing of a prompt or an answer."""

from functools import cache
from typing import Annotated, TypeVar, get_type_hints

T = TypeVar("T")

# With content off, only such fields are kept, so a new field is private until it says otherwise.
# On a field that holds structs, it leaves the choice to their own fields.
Safe = Annotated[T, "safe"]


@cache
def safe_fields(kind: type) -> tuple[str, ...]:
    hints = get_type_hints(kind, include_extras=True).items()
    return tuple(name for name, hint in hints if "safe" in getattr(hint, "__metadata__", ()))
