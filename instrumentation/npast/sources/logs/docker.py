"""Unwrap the file in which Docker keeps a container's output: `*-json.log`."""

from collections.abc import Iterable, Iterator

from npast.protocol.json_access import decode, mapping, string
from npast.sources.logs.limits import MAX_LINE
from npast.sources.logs.lines import exact_bytes


def unwrapped(rows: Iterable[str]) -> Iterator[str]:
    """Yield the rows as `docker logs --timestamps` would print them. Others pass unchanged."""
    open_rows: dict[str | None, str] = {}  # By stream. Docker cuts a line after each 16 KB.
    for row in rows:
        entry = mapping(decode(exact_bytes(row))) if row.startswith('{"log":') else None
        if not entry or (text := string(entry.get("log"))) is None:
            yield row
            continue
        stream, time = string(entry.get("stream")), string(entry.get("time"))
        text = open_rows.pop(stream, f"{time} " if time else "") + text
        if text.endswith("\n") or len(text) > MAX_LINE or len(open_rows) > 1:
            yield text
        else:
            open_rows[stream] = text
    yield from open_rows.values()
