"""The mark of a field that reveals nothing of a prompt or an answer."""

from typing import Annotated, TypeVar

T = TypeVar("T")
SAFE = "safe"

# With content off, only such fields are kept, so a new field is private until it says otherwise.
# On a field that holds structs, the mark leaves the choice to their own fields.
Safe = Annotated[T, SAFE]
