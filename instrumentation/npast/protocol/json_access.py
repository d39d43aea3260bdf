"""Take values from JSON that may have any shape. What has the wrong type counts as absent."""

import time
from collections.abc import Iterator
from typing import Any

import msgspec

Json = dict[str, Any]
_LARGEST = 2**31
_LARGE_BYTES = 200_000
_LONG_LIST = 200
_PAUSE_SECONDS = 0.002


def decode(data: bytes | str | msgspec.Raw) -> Any:
    """Return `None` if it is not JSON."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def decode_lazily(data: bytes | msgspec.Raw) -> Any:
    """As `decode`, but the objects of a long list stay raw, for `each_mapping` to read.

    Decoding a vast response in one call would hold the GIL, and so every stream, for a second.
    Each level still scans it all, so the streams get a pause to catch up before each.
    """
    if len(data) < _LARGE_BYTES or bytes(memoryview(data)[:2]) not in (b'{"', b"[{"):
        return decode(data)
    time.sleep(_PAUSE_SECONDS)
    try:
        parts = msgspec.json.decode(data, type=dict[str, msgspec.Raw] | list[msgspec.Raw])
        if isinstance(parts, dict):
            return {name: decode_lazily(part) for name, part in parts.items()}
        return parts if len(parts) > _LONG_LIST else [decode_lazily(part) for part in parts]
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def each_mapping(value: object) -> Iterator[Json]:
    for item in value if isinstance(value, list) else ():
        if isinstance(found := decode(bytes(item)) if type(item) is msgspec.Raw else item, dict):
            yield found


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: object) -> str | None:
    return value if isinstance(value, str) else None


def strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def natural(value: object) -> int | None:
    """Return the value if it is an integer that can be a count or an id."""
    return value if type(value) is int and 0 <= value < _LARGEST else None


def first_natural(*values: object) -> int | None:
    """Return the first that is one, for a count that builds give under different names."""
    return next((number for number in map(natural, values) if number is not None), None)


def real(value: object) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < 1e300 else None  # type: ignore[arg-type]


def octets(value: object) -> bytes | None:
    """Return the bytes of a piece, which is given as text or as a list of numbers."""
    if isinstance(value, str):
        return value.encode()
    try:
        return bytes(value) if isinstance(value, list) else None
    except (TypeError, ValueError):
        return None
