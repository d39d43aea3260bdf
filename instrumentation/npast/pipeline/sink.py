"""What a destination for generations implements."""

from collections.abc import Sequence

from npast.record import Generation, Token


class Sink:
    """Gets `start` once, `progress` any number of times and `finish` once, never two at a time
    for one generation. No method may block: slow work belongs on a `Worker`.

    The record can be a different object in each call, so key on its id. It is the source's, and
    still grows until `finish`; after that it never changes.
    """

    name = "sink"

    def expect(self, model: str) -> None:
        """A server has loaded this model. Optional, and before any request for it."""

    def start(self, generation: Generation) -> None:
        """The request arrived. Its prompt may not be known yet."""

    def progress(self, generation: Generation, tokens: Sequence[Token]) -> None:
        """Called several times a second with the new tokens, if any. Each is passed once."""

    def finish(self, generation: Generation) -> None:
        """The record is complete, findings included, and `progress` has had all its tokens."""

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until what was passed so far can be seen on this machine. False if time ran out."""
        return True

    def close(self, timeout: float | None) -> None:
        """Deliver what is queued, waiting at most `timeout` seconds, and release resources."""
