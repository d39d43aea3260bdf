"""What is known of a request while its tokens are looked for."""

import re
from dataclasses import dataclass, field

from npast.protocol import frames
from npast.protocol.json_access import Json, decode, mapping
from npast.protocol.llama_server.answer import Answer
from npast.sources.tap.prefills import Prefill
from npast.sources.tap.tasks import EngineTask

_TAIL = 4 * 8
_LENGTH = re.compile(rb"\ncontent-length: *(\d{1,9})", re.IGNORECASE)


@dataclass(eq=False)
class SentRequest:
    """One request, and what the server tokenised for it. Times are on the monotonic clock."""

    sent_ns: int
    epoch_ns: int = 0
    # Its prompts' ids, in order. Those that it sent as text are `None` until they are tokenised.
    prompts: list[bytes | None] = field(default_factory=lambda: [None])
    # The server tokenises the prompt in parts and puts them together, as for infill.
    assembled: bool = False
    longest_part: bytes = b""
    queued_ns: int | None = None  # When the server had read and tokenised it.
    ended_ns: int | None = None
    received: bytearray = field(default_factory=bytearray)  # What the tap copied of it.

    def received_body(self) -> Json | None:
        """Return the body as the engine read it, or `None` until all of it is there."""
        head, _, rest = self.received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not length or len(rest) < int(length[1]):
            return None
        return mapping(decode(bytes(rest[: int(length[1])])))

    def add(self, frame: frames.Tokenised) -> None:
        self.queued_ns = frame.time_ns
        if self.assembled:
            return
        if frame.opens_prompt and None in self.prompts:
            self.prompts[self.prompts.index(None)] = frame.ids
        else:  # A model that can take images has its text tokenised this way too.
            self.longest_part = max(self.longest_part, frame.ids, key=len)


@dataclass(eq=False)
class Claim:
    """An answer that is looking for its task, which is the engine's work on that answer."""

    answer: Answer
    request: SentRequest
    prompt_index: int = 0
    prefill: Prefill | None = None
    task: EngineTask | None = None  # Set once it is certain which task is this answer's.
    # If it never becomes certain: the tasks that it could be, and whether one of them must be.
    candidates: list[EngineTask] = field(default_factory=list)
    has_a_task: bool = False
    recorded: bool = False

    @property
    def prompt(self) -> bytes | None:
        return self.request.prompts[self.prompt_index]

    @property
    def released(self) -> bool:
        """Whether the server is done with it. A busy one can miss a disconnect for minutes."""
        return self.answer.final or self.answer.error is not None

    def was_open_for(self, task: EngineTask) -> bool:
        """Return whether the task ran between this request and the end of its response."""
        ended_ns = self.request.ended_ns
        if self.released and ended_ns is not None:
            count = min(self.answer.count or 1, task.certain)
            if (task.sampled_ns(count - 1) if count else task.prompted_ns) > ended_ns:
                return False
        return task.prompted_ns >= self.request.sent_ns

    def has_prompt_of(self, task: EngineTask) -> bool:
        if self.prompt is not None:
            return (
                task.prompt[: 4 * frames.MAX_TOKENISED] == self.prompt[: 4 * frames.MAX_TOKENISED]
            )
        part = self.request.longest_part
        return bool(part) and part in task.prompt

    def may_have_prompt_of(self, task: EngineTask) -> bool:
        """A weaker test than `has_prompt_of`, for a task that no request passes that for."""
        if self.prompt is None:
            return True
        # An older server cuts the middle out of a prompt that does not fit.
        return len(self.prompt) > len(task.prompt) and self.prompt.endswith(task.prompt[-_TAIL:])
