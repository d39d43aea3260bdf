"""The rows of a log, from its bytes."""

import io
import json
from collections.abc import Iterator
from typing import BinaryIO

from xopen import xopen

from npast.errors import UserError
from npast.sources.logs.limits import MAX_LINE


def rows(file: BinaryIO, compressed: bool = False) -> Iterator[str]:
    """Yield decoded rows. With `compressed`, the file may also be in gzip or the like."""
    try:
        data = io.BufferedReader(xopen(file, "rb", threads=0) if compressed else file)  # type: ignore[type-var]
        # A log that was rotated by truncation begins with zeros, which are no sign of UTF-32.
        encoding = json.detect_encoding(data.peek(4)[:4].lstrip(b"\0"))
        # A token that is part of a character stands in a log as its raw bytes.
        text = io.TextIOWrapper(data, encoding, errors="surrogateescape", newline="")
        while row := text.readline(MAX_LINE + 1):
            yield row
    except Exception as error:  # Each decompressor has errors of its own.
        if isinstance(error, OSError) and error.errno:
            raise
        raise UserError(f"it is cut short or damaged: {error}") from None
