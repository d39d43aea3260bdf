"""How commands print."""

import sys
from collections.abc import Iterable
from itertools import islice

from npast.terminal.stdout import write


def print_lines(lines: Iterable[str]) -> None:
    lines = iter(lines)
    while some := list(islice(lines, 1024)):
        write("".join(line + "\n" for line in some))


def print_bytes(lines: Iterable[bytes]) -> None:
    """Lines of a file format, which are UTF-8 whatever the locale."""
    for line in lines:
        sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()
