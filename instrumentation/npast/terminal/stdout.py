"""Write to this process's standard output."""

import os
import sys

from rich.console import Console


class StandardOutput:
    def __init__(self) -> None:
        self.console = Console()

    def write(self, text: str) -> bool:
        try:
            write(text)
        except (OSError, ValueError):  # Its reader has gone, or the application closed it.
            return False
        return True


def write(text: str) -> None:
    """Write to standard output at once, with escapes for what its encoding lacks."""
    stream = sys.stdout
    if stream is None:
        return
    encoding = getattr(stream, "encoding", None) or "utf-8"
    data = text.encode(encoding, errors="backslashreplace")
    if stream is sys.__stdout__ and os.name == "posix":
        # Past the buffer: Python aborts at exit if a blocked thread holds that buffer's lock.
        descriptor = sys.stdout.fileno()
        while data:
            data = data[os.write(descriptor, data) :]
    else:
        stream.write(data.decode(encoding))
        stream.flush()
