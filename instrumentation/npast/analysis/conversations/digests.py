"""Digests of messages. They ignore what clients change when they send an answer back."""

from collections.abc import Sequence
from hashlib import blake2b
from itertools import islice

import msgspec

from npast.protocol.chat import Chat, Message
from npast.protocol.json_access import decode, mapping
from npast.record import ToolCall, TurnDigests
from npast.record.markers import REASONING

# Less text than this can be the same in two conversations by chance.
DISTINCTIVE = 40
_MOST_NOTES = 3
_SHORTEST_TASK, _MOST_TASKS = 20, 32
_SORTED = msgspec.json.Encoder(order="sorted")


class ChatDigests:
    """The digests of one request's messages. Links ignore system messages, which may change."""

    def __init__(self, chat: Chat) -> None:
        self.all: list[bytes] = []
        self.non_system: list[bytes] = []
        self.indices: list[int] = []  # The index in `all` of each non-system message.
        self.roles = [message.role for message in chat.messages]
        self._sizes: list[int] = []
        for at, message in enumerate(chat.messages):
            digest, size = digest_message(message)
            self.all.append(digest)
            if message.role != "system":
                self.non_system.append(digest)
                self.indices.append(at)
                self._sizes.append(size)
        self.system = _joined(self.all[: self.indices[0]] if self.indices else self.all)
        self.tools = [_digest(tool.name.encode(errors="surrogatepass")) for tool in chat.tools]
        self.answers = [at for at, i in enumerate(self.indices) if self.roles[i] == "assistant"]

    def of_turn(self, count: int, answer: tuple[bytes, int] | None) -> TurnDigests:
        """Digest the first `count` non-system messages, and an answer from `digest_message`."""
        last_two = slice(max(count - 2, 0), count)
        found = TurnDigests(history=_joined(self.non_system[:count]), messages=count)
        if count > 1 and sum(self._sizes[last_two]) >= DISTINCTIVE:
            found.tail = _joined(self.non_system[last_two])
        if answer and answer[1] and count:
            found.answer = answer[0].hex()
            kept = (self.non_system[: count - notes] for notes in range(self._notes(count) + 1))
            found.onward = tuple(_joined([*messages, answer[0]]) for messages in kept)
            if self._sizes[count - 1] + answer[1] >= DISTINCTIVE:
                found.exchange = _joined([self.non_system[count - 1], answer[0]])
        return found

    def of_turn_that_wrote(self, at: int) -> TurnDigests:
        """Digest the turn that would have written the non-system message `at`."""
        return self.of_turn(at, (self.non_system[at], self._sizes[at]))

    def is_distinctive(self, at: int) -> bool:
        return self._sizes[at] >= DISTINCTIVE

    def _notes(self, count: int) -> int:
        """Count the messages, at the end of the first `count`, that may be an agent's reminders.

        An agent puts those after a question or a tool's result, and never sends them again.
        """
        roles = [self.roles[at] for at in self.indices[:count][-_MOST_NOTES - 1 :]]
        notes = 0
        while roles.pop() == "user" and roles and roles[-1] != "assistant":
            notes += 1
        return notes


def digest_message(message: Message) -> tuple[bytes, int]:
    """Give a digest, and the number of bytes that it was made from."""
    text = without_reasoning(message.text) if message.role == "assistant" else message.text.strip()
    data = text.encode(errors="surrogatepass") + b"".join(map(canonical_call, message.calls))
    return _digest(message.role.encode() + data), len(data)


def digest_task(text: str) -> bytes:
    return _digest(text.strip().encode(errors="surrogatepass"))


def tasks_in(calls: Sequence[ToolCall]) -> frozenset[bytes]:
    """Digest each argument that could be what a sub-agent is asked."""
    values = (value for call in calls for value in mapping(decode(call.arguments or "")).values())
    texts = (value for value in values if isinstance(value, str) and len(value) >= _SHORTEST_TASK)
    return frozenset(map(digest_task, islice(texts, _MOST_TASKS)))


def canonical_call(call: ToolCall) -> bytes:
    """Spell a call in one fixed way, since clients parse the arguments and write them again."""
    arguments = decode(call.arguments or "{}")
    written = (call.arguments or "").encode() if arguments is None else _SORTED.encode(arguments)
    return (call.name or "").encode() + written


def without_reasoning(answer: str) -> str:
    for _, end in REASONING:
        answer = answer.rpartition(end)[2]
    return answer.strip()


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=8).digest()


def _joined(digests: Sequence[bytes]) -> str:
    return _digest(b"".join(digests)).hex()
