"""What the relay and the recorder process say to each other. Times are on the monotonic clock.

The relay sends `Opened` before it forwards a request. So once the recorder has read a message with
some time, it knows of every request that the engine had by then.
"""

from typing import Literal, NamedTuple

from yarl import URL

from npast.pipeline.sink import SpanIds
from npast.protocol.routes import Destination
from npast.record import Failure, Outcome
from npast.sources.http.client import Header, Question

Framing = Literal["events", "lines", "whole"]  # Server-sent events, lines of JSON, or one JSON.


class Backend(NamedTuple):
    """The server behind the relay."""

    url: URL
    key: str | None = None  # For npast's own questions.
    prefix: str = ""  # Its `--api-prefix`.
    cache_type: str | None = None
    is_child: bool = False  # npast started it.
    may_swap: bool = False  # It may be no llama-server, but a program that starts them.
    rings: tuple[tuple[int, int], ...] = ()  # The tap's, as the relay's file descriptors.


# From the relay.


class Opened(NamedTuple):
    number: int
    time_ns: int
    ollama: str  # Its version, or empty if the server is not Ollama.
    destination: Destination
    headers: list[Header]
    body: bytes  # As the client sent it.
    span: SpanIds | None
    tag: int | None  # It goes to the server in a header, for the tap to know the request by.
    tapped: bool  # Its tokens are to come from the tap.


class Answered(NamedTuple):
    number: int
    status: int
    framing: Framing
    has_all_fields: bool  # The server was not told of the client's `response_fields`.
    notes: list[str]
    probs_added: bool = False


class Copied(NamedTuple):
    """Sent at each tick, whether or not there are new parts, and before each `Closed`."""

    time_ns: int
    is_tick: bool
    parts: list[tuple[int, list[bytes], list[int]]]  # A request's number, parts and their times.


class Closed(NamedTuple):
    number: int
    time_ns: int
    outcome: Outcome  # For those answers that the server did not finish.
    error: Failure | None


class Stopping(NamedTuple):
    """From now on, an answer that is left unfinished is nobody's fault."""


class ChildStarted(NamedTuple):
    """npast has started the user's command. Nothing here is secret."""

    time_ns: int
    pid: int
    words: tuple[str, ...]
    variables: dict[str, str]
    folder: str


class Printed(NamedTuple):
    parts: list[tuple[int, bytes, int]]  # The command's stream, what it wrote there, and when.


class ChildEnded(NamedTuple):
    """The command that npast started is over."""

    time_ns: int
    code: int  # Negative for a signal.
    address_space: int  # The limit that it had, or 0.


# From the recorder process.


class Advice(NamedTuple):
    """What it has learned that bears on how requests are forwarded."""

    ollama: str | None = None  # As in `Opened`, once it is known.
    wants_key: bool = False
    tap_failed: bool = False
    tap_has_seen_a_model: bool = False
    untapped_models: frozenset[str] = frozenset()
    # For each model, whether a stream with `X-Conversation-Id` outlives its client.
    resumes: dict[str | None, bool | None] = {}  # noqa: RUF012


class RunsSoFar(NamedTuple):
    """For the relay to keep, and to give to the next recorder process if this one dies."""

    state: bytes


class GuardedQuestion(NamedTuple):
    """A call for the server's response to a question that could make it load a model.

    The question is safe as long as all requests since `since_ns` had one of these load keys. Only
    the relay knows that, so it asks, or else returns `None`.
    """

    question: Question
    load_keys: frozenset[str]
    since_ns: int
