"""What is known of coding agents and chat front ends. Each has a TOML file here, named by its id.

A pattern under `says` must match at the start of the system prompt or of the newest question, so
a user or a tool that only quotes such words does not set it off.
"""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import msgspec
from msgspec import Struct

from npast.protocol.chat import Chat
from npast.record import Purpose

_READ_CHARACTERS = 2000


class Signs(Struct, forbid_unknown_fields=True):
    """Any one of these marks a request."""

    says: tuple[str, ...] = ()
    headers: dict[str, str] = {}  # A pattern to search for in each.

    def in_headers(self, headers: Mapping[str, str]) -> bool:
        values = ((pattern, headers.get(name)) for name, pattern in self.headers.items())
        return any(re.search(one, value[:_READ_CHARACTERS]) for one, value in values if value)

    def in_texts(self, texts: list[str]) -> bool:
        return any(re.match(pattern, text, re.S) for pattern in self.says for text in texts)


class Sessions(Struct, forbid_unknown_fields=True):
    """The headers that name a request's place."""

    conversation: tuple[str, ...] = ()  # The first that is there counts.
    thread: str | None = None  # The main thread lacks it, or repeats the conversation's name.


class ChangingText(Struct, forbid_unknown_fields=True):
    """Words that the agent changes early in its prompt, and what stops that."""

    pattern: str
    why: str
    remedy: str
    env: dict[str, str] = {}


class Window(Struct, forbid_unknown_fields=True):
    """How the agent is told the size of the context. `{}` stands for the size."""

    setting: str
    env: str | None = None


class Agent(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str
    known_by: Signs
    sessions: Sessions = msgspec.field(default_factory=Sessions)
    purposes: dict[Purpose, Signs] = {}
    changes: tuple[ChangingText, ...] = ()
    window: Window | None = None


@cache
def agents() -> dict[str, Agent]:
    found = sorted(files(__name__).iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".toml"): msgspec.toml.decode(file.read_bytes(), type=Agent)
        for file in found
        if file.name.endswith(".toml")
    }


def telling_texts(chat: Chat) -> list[str]:
    """Give the start of each text that `says` is matched against."""
    messages = chat.messages
    new = next(
        (at for at in range(len(messages), 0, -1) if messages[at - 1].role == "assistant"), 0
    )
    system = [message for message in messages[:1] if message.role == "system"]
    asked = [message for message in messages[new:] if message.role == "user"][-2:]
    parts = (part for one in (*system, *asked) for part in (*one.parts[:3], *one.parts[3:][-3:]))
    return [part[:_READ_CHARACTERS].lstrip() for part in parts]
