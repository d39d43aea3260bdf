"""The rows of a log, from its bytes."""

import io
from collections.abc import Iterator
from typing import BinaryIO

from npast.sources.logs.limits import MAX_LINE


def rows(file: BinaryIO) -> Iterator[str]:
    # A token that is part of a character stands in a log as its raw bytes.
    text = io.TextIOWrapper(file, "utf-8-sig", errors="surrogateescape", newline="")
    while row := text.readline(MAX_LINE + 1):
        yield row
