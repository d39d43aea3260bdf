"""Find the events of a stream, however its bytes arrive."""

import re
from collections.abc import Callable, Iterator

# An event that is still open at this size is given up as it is, to bound the memory.
MAX_EVENT_BYTES = 64_000_000

# An event's field name and its value. Older servers send a failure in a field named "error".
_PAYLOAD = re.compile(rb"^(data|error): ?([^\r\n]*)", re.MULTILINE)
_END = re.compile(rb"\r?\n\r?\n")
_LINE_END = re.compile(rb"\n")


class Events:
    """With `lines`, each line is an event, as in Ollama's streams of JSON."""

    def __init__(self, lines: bool = False) -> None:
        self._usual_end, self._end = (b"\n", _LINE_END) if lines else (b"\n\n", _END)
        self._lines = lines
        self._open = bytearray()

    def payloads(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        """Yield the JSON of each event that `data` completes, and whether it is an error."""
        events = self.feed(data)
        if self._lines:
            return ((line, False) for line in events.splitlines())
        return ((value, name == b"error") for name, value in _PAYLOAD.findall(events))

    def rewrite(self, data: bytes, change: Callable[[bytes], bytes]) -> bytes:
        """Return the events that `data` completes, changed. An event left empty is dropped."""
        events = self.feed(data)
        if self._lines:
            return b"".join(map(change, events.splitlines(keepends=True)))
        changed = _PAYLOAD.sub(lambda f: f[0].removesuffix(f[2]) + change(f[2]), events)
        return changed.replace(b"data: \n\n", b"")

    def feed(self, data: bytes) -> bytes:
        """Return the events that `data` completes. `rest` has the bytes that are left over."""
        if not self._open and data.endswith(self._usual_end):
            return data
        searched = max(len(self._open) - 3, 0)
        self._open += data
        end = max((found.end() for found in self._end.finditer(self._open, searched)), default=0)
        if len(self._open) - end > MAX_EVENT_BYTES:
            return self.rest()
        events = bytes(self._open[:end])
        del self._open[:end]
        return events

    def rest(self) -> bytes:
        rest, self._open = bytes(self._open), bytearray()
        return rest
