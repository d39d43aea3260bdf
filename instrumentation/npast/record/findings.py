"""A diagnosis of a generation or a run, with its remedy."""

from typing import Any

from msgspec import Struct

from npast.record.safe import Safe


class Change(Struct, kw_only=True, omit_defaults=True):
    """A remedy as data: the settings that mend the cause."""

    server_flags: Safe[tuple[str, ...]] = ()  # To add to the end of the server's command.
    drop_flags: Safe[tuple[str, ...]] = ()  # To take out of it with their values, by long name.
    server_env: Safe[dict[str, str]] = {}
    client_env: Safe[dict[str, str]] = {}
    request: Safe[dict[str, Any]] = {}  # Fields to set in the request's body.


class Finding(Struct, kw_only=True, omit_defaults=True):
    """A diagnosis. Only `excerpt` may hold text or ids from a request."""

    code: Safe[str]
    reason: Safe[str | None] = None  # For a code that has several.
    token_index: Safe[int | None] = None
    message: Safe[str]
    remedy: Safe[str]
    change: Safe[Change | None] = None
    evidence: Safe[dict[str, int | float]] = {}
    lines: Safe[tuple[str, ...]] = ()  # The engine's own, that show it.
    cause: Safe[str | None] = None  # The code of another finding that probably led to this one.
    other: Safe[str | None] = None  # The id of another generation that it speaks of.
    excerpt: str | None = None
