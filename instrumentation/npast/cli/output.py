"""How commands print."""

import sys
from collections.abc import Iterable

from npast.terminal.sink import write


def print_lines(lines: Iterable[str]) -> None:
    write("".join(line + "\n" for line in lines))


def print_json_lines(lines: Iterable[bytes]) -> None:
    """Always UTF-8, whatever the locale."""
    for line in lines:
        sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()
