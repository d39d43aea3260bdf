"""Cut a stream of server-sent events, however it arrives, into whole events with their bytes."""

import re

# An event that is still open at this size is given up as it is, to bound the memory.
MAX_EVENT_BYTES = 64_000_000

_END = re.compile(rb"\r?\n\r?\n")
# Older servers send a failure in a field named "error".
_PAYLOAD = re.compile(rb"^(data|error): ?([^\r\n]*)", re.MULTILINE)


class Events:
    def __init__(self) -> None:
        self._open = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The events that `data` completes. With `rest`, they join up to the input."""
        searched = max(len(self._open) - 3, 0)
        self._open += data
        events, start = [], 0
        for end in _END.finditer(self._open, searched):
            events.append(bytes(self._open[start : end.end()]))
            start = end.end()
        del self._open[:start]
        return [*events, self.rest()] if len(self._open) > MAX_EVENT_BYTES else events

    def rest(self) -> bytes:
        rest, self._open = bytes(self._open), bytearray()
        return rest


def payload(event: bytes) -> re.Match[bytes] | None:
    """The event's field name and its value, as groups 1 and 2. A comment has none."""
    return _PAYLOAD.search(event)
