"""What npast adds to a request, and how that is taken out of the response."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import msgspec

from npast.protocol.json_access import Json, decode_lazily, mapping, mappings
from npast.protocol.routes import Route

# A quote inside a JSON string is escaped, so no token's text can match these.
_ENTRIES_START = re.compile(rb'"(?:completion_probabilities|logprobs":\{"content)":\[(?=\{)')
_ENTRIES_END = re.compile(rb'logprob(?:":[^,}"]+\}|s":\[)\]\}\]')
_WINDOW_BYTES, _OVERLAP_BYTES = 2**18, 100


@dataclass(frozen=True)
class Additions:
    probs: int = 0
    timings: bool = False
    # The client's `response_fields`. The server is asked for all, and npast picks these.
    fields: tuple[str, ...] = ()

    # The key of the request that each of the above changes.
    KEYS: ClassVar = {
        "probs": "n_probs",
        "timings": "timings_per_token",
        "fields": "response_fields",
    }

    def __bool__(self) -> bool:
        return bool(self.probs or self.timings or self.fields)

    @property
    def keys(self) -> set[str]:
        return {key for name, key in self.KEYS.items() if getattr(self, name)}

    def without(self, keys: Collection[str]) -> Self:
        unset = {name: getattr(Additions(), name) for name, key in self.KEYS.items() if key in keys}
        return replace(self, **unset)

    def add_to(self, data: bytes) -> bytes:
        """Add to a request. Its other values keep their bytes and order, which shapes a grammar."""
        fields: dict[str, Any] = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        if self.probs:
            fields["n_probs"] = self.probs
        if self.timings:
            fields["timings_per_token"] = True
        if self.fields:
            del fields["response_fields"]
        return msgspec.json.encode(fields)

    def strip(self, data: bytes) -> bytes:
        """Return a chunk or a whole response as the client would have got it without npast."""
        if (response := decode_lazily(_without_entries(data) if self.probs else data)) is None:
            return data
        self._remove_from(response)
        return msgspec.json.encode(response)

    def _remove_from(self, response: Any) -> None:
        for body in mappings(response if isinstance(response, list) else [response]):
            choices, settings = (
                mappings(body.get("choices")),
                mapping(body.get("generation_settings")),
            )
            if self.probs:
                body.pop("completion_probabilities", None)
                for choice in choices:
                    if "text" in choice:
                        choice["logprobs"] = None
                    else:
                        choice.pop("logprobs", None)
                if "n_probs" in settings:
                    settings["n_probs"] = 0
            if self.timings:
                ongoing = choices and not any(choice.get("finish_reason") for choice in choices)
                if ongoing or body.get("stop") is False:
                    body.pop("timings", None)
                if "timings_per_token" in settings:
                    settings["timings_per_token"] = False
            if "__verbose" in body:
                self._remove_from(body["__verbose"])
            if self.fields and body.get("stop") is True:
                picked = _pick(body, self.fields)
                body.clear()
                body.update(picked)


def _without_entries(data: bytes) -> bytes:
    """Empty a vast response's lists of probabilities. It searches a window at a time, since one
    scan of it all would hold the GIL, and so every stream, for tens of milliseconds."""
    kept, at = [], 0
    while len(data) > _WINDOW_BYTES and (start := _ENTRIES_START.search(data, at)):
        for first in range(start.end(), len(data), _WINDOW_BYTES):
            if end := _ENTRIES_END.search(data, first, first + _WINDOW_BYTES + _OVERLAP_BYTES):
                break
        else:
            break
        kept.append(data[at : start.end()])
        at = end.end() - 1
    return b"".join([*kept, data[at:]])


def response_fields(route: Route, body: Json) -> tuple[str, ...]:
    """Return the paths that a client wants of the last chunk, or none for all of it."""
    paths = body.get("response_fields") if route.api == "native" else None
    valid = isinstance(paths, list) and all(isinstance(path, str) for path in paths)
    return tuple(paths or ()) if valid else ()


def _pick(body: Json, paths: tuple[str, ...]) -> Json:
    picked = {}
    for path in paths:
        *parents, name = path.split("/")
        holder = body
        for parent in parents:
            holder = mapping(holder.get(parent))
        if name in holder:
            picked[path] = holder[name]
    return picked


def read_request(data: bytes) -> Json:
    """Return an empty object for a body that is no JSON object, which the server will reject. Raise
    `RecursionError` for one that is nested too deeply."""
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError):
        return {}
