"""Pass on a stream of server-sent events, however it arrives, as whole events only."""

import re

# An event that is still open at this size is given up as it is, to bound the memory.
MAX_EVENT_BYTES = 64_000_000

# An event's field name and its value. Older servers send a failure in a field named "error".
PAYLOAD = re.compile(rb"^(data|error): ?([^\r\n]*)", re.MULTILINE)
_END = re.compile(rb"\r?\n\r?\n")
_LINE_END = re.compile(rb"\n")


class Events:
    """With `lines`, each line is an event, as in Ollama's streams of JSON."""

    def __init__(self, lines: bool = False) -> None:
        self._usual_end, self._end = (b"\n", _LINE_END) if lines else (b"\n\n", _END)
        self._open = bytearray()

    def feed(self, data: bytes) -> bytes:
        """The events that `data` completes. With `rest`, they join up to the input."""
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
