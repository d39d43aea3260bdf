"""The header by which an experiment tells a server under npast where it comes from."""

from collections.abc import Mapping

import msgspec

from npast.record import Derived, to_json

HEADER = "x-npast-derived"
_LONGEST = 400


def derived_header(derived: Derived) -> dict[str, str]:
    return {HEADER: to_json(derived).decode()}


def read_derived(headers: Mapping[str, str] | None) -> Derived | None:
    """A request whose header cannot be read is an ordinary one."""
    if not (headers and (text := headers.get(HEADER))) or len(text) > _LONGEST:
        return None
    try:
        return msgspec.json.decode(text, type=Derived)
    except (msgspec.DecodeError, UnicodeError):
        return None


def is_step(headers: Mapping[str, str] | None) -> bool:
    """A rescoring sends a request for each token, and makes one record of them all itself."""
    derived = read_derived(headers)
    return derived is not None and derived.kind == "rescore"
