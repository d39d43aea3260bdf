"""The headers by which an experiment tells a server under npast where it comes from.

An experiment is left out of the metrics, and some of its requests out of the store. So it must show
this process's pass, which the viewer gives only to those who could delete the records anyway.
"""

import hmac
import secrets
from collections.abc import Mapping

import msgspec

from npast.record import Derived, to_json

HEADER = "x-npast-derived"
PASS_HEADER = "x-npast-pass"
PASS = secrets.token_hex(16)  # The recorder process replaces its own with its parent's.
_LONGEST = 400


def derived_headers(derived: Derived, secret: str) -> dict[str, str]:
    return {HEADER: to_json(derived).decode(), PASS_HEADER: secret}


def read_derived(headers: Mapping[str, str] | None) -> Derived | None:
    """A request without the pass, or whose header cannot be read, is an ordinary one."""
    if not (headers and (text := headers.get(HEADER))) or len(text) > _LONGEST:
        return None
    if not hmac.compare_digest(headers.get(PASS_HEADER, "").encode(), PASS.encode()):
        return None
    try:
        return msgspec.json.decode(text, type=Derived)
    except (msgspec.DecodeError, UnicodeError):
        return None


def is_step(headers: Mapping[str, str] | None) -> bool:
    """A rescoring sends a request for each token, and makes one record of them all itself."""
    derived = read_derived(headers)
    return derived is not None and derived.kind == "rescore"
