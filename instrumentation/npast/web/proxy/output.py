"""Pass the server's output on as it is, and copy it for the recorder process to read."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_READ_BYTES = 2**16


class Output:
    """Gives a child its standard output and error. `copy` gets each part, with its stream."""

    def __init__(self, copy: Callable[[int, bytes], None]) -> None:
        self._copy = copy
        self._threads: list[threading.Thread] = []
        self.stdout = self._open(1)
        # Where both go to one place, one pipe keeps their order.
        self.stderr = self.stdout if os.path.sameopenfile(1, 2) else self._open(2)

    def hand_over(self) -> None:
        """The child has its ends, or has failed to start."""
        for end in {self.stdout, self.stderr}:
            os.close(end)

    def drain(self, seconds: float) -> None:
        """Wait until all who could write have ended, and the rest has been passed on."""
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _open(self, stream: int) -> int:
        reading, writing = _terminal_like(stream) or os.pipe()
        thread = threading.Thread(target=self._pass_on, args=(reading, stream), daemon=True)
        self._threads.append(thread)
        thread.start()
        return writing

    def _pass_on(self, reading: int, stream: int) -> None:
        with suppress(OSError):  # That is how a terminal says that its writers are gone.
            while data := os.read(reading, _READ_BYTES):
                self._copy(stream, data)
                _write(stream, data)
        os.close(reading)


def _terminal_like(stream: int) -> tuple[int, int] | None:
    """A program colours and flushes its lines only for a terminal, so it gets one if it had one."""
    if sys.platform == "win32" or not os.isatty(stream):
        return None
    import termios
    import tty

    with suppress(OSError, termios.error):
        reading, writing = os.openpty()
        tty.setraw(writing)
        termios.tcsetwinsize(writing, termios.tcgetwinsize(stream))
        return reading, writing
    return None


def _write(stream: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(stream, data) :]
        except BlockingIOError:
            time.sleep(0.01)
        except OSError:  # Nobody reads it any more, which must not stop the server.
            return
