"""End all that a command started, whichever process group or session it has moved to.

Run as a script, with the same two arguments, it does that for an npast that was killed.
"""

import os
import sys
import time
from contextlib import suppress

import psutil

_POLITE_SECONDS = 3


def end_descendants(session: int, mark: str) -> None:
    """`session` is the command's process id. `mark` names a variable that only it was given."""
    # Asked first, since a swapper may have containers to stop.
    for process in (found := _find(session, mark)):
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + _POLITE_SECONDS
    while found and time.monotonic() < deadline:
        time.sleep(0.05)
        found = _find(session, mark)
    for process in found:
        with suppress(psutil.Error):
            process.kill()


def _find(session: int, mark: str) -> list[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            in_session = os.name == "posix" and os.getsid(process.pid) == session
            if (in_session or mark in process.environ()) and process.status() != "zombie":
                found |= {process, *process.children(recursive=True)}
    return list(found)


if __name__ == "__main__":
    end_descendants(int(sys.argv[1]), sys.argv[2])
