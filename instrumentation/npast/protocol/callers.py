"""Who sent a request, what for, and which conversation it says that it is part of."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from npast.protocol.agents import Sessions, agents, telling_texts
from npast.protocol.chat import Chat
from npast.protocol.json_access import Json, mapping, string
from npast.record import Purpose

_LONGEST_CLIENT = 64
_OWN_HEADER = "x-npast-conversation"
_SESSION_HEADERS = (
    "x-claude-code-session-id",
    "x-opencode-session",
    "x-session-affinity",  # OpenCode, Crush and pi.
    "x-session-id",
    "session-id",  # Codex, as are the next two.
    "session_id",
    "conversation_id",
    "x-conversation-id",
    "x-openwebui-chat-id",
)
_PLAIN = re.compile(r"[A-Za-z0-9][\w.:@-]{0,127}", re.ASCII)
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# Claude Code's two forms of `metadata.user_id`. The rest of it names the account.
_SESSION_OF_USER = re.compile(rf'(?:_session_|"session_id": ?")({_UUID})')
# A browser's `User-Agent` names other browsers too, for the sake of old servers.
_BROWSER = re.compile(r"Mozilla/.*?\b(Firefox|Edg|Chrome(?!.*Edg/)|Safari(?!.*Edg/))/")


class Caller(NamedTuple):
    conversation: str | None = None
    agent: str | None = None
    purpose: Purpose | None = None
    thread: str | None = None


def client_of(headers: Mapping[str, str]) -> str | None:
    """Return `x-npast-client`, or else the `User-Agent`'s product without its version."""
    name = headers.get("x-npast-client", "")[:1024].strip()
    if not name:
        agent = headers.get("user-agent", "")[:256].strip()
        browser = _BROWSER.match(agent)
        name = browser[1] if browser else re.sub(r"/v?\d.*", "", agent.partition(" ")[0])
    return "".join(filter(str.isprintable, name))[:_LONGEST_CLIENT] or None


def caller_in_headers(headers: Mapping[str, str]) -> Caller:
    id = next((id for id, one in agents().items() if one.known_by.in_headers(headers)), None)
    sessions, purposes = (agents()[id].sessions, agents()[id].purposes) if id else (Sessions(), {})
    names = (_as_id(headers.get(name)) for name in (*sessions.conversation, *_SESSION_HEADERS))
    session = next(filter(None, names), None)
    thread = _as_id(headers.get(sessions.thread)) if sessions.thread else None
    return Caller(
        _as_id(headers.get(_OWN_HEADER)) or session,
        id,
        next((purpose for purpose, signs in purposes.items() if signs.in_headers(headers)), None),
        None if thread == session else thread,
    )


def with_body(caller: Caller, body: Json, chat: Chat | None) -> Caller:
    """Add what the headers did not say."""
    texts = telling_texts(chat) if chat else []
    known = (id for id, one in agents().items() if one.known_by.in_texts(texts))
    id = caller.agent or next(known, None)
    purposes = agents()[id].purposes if id else {}
    said = next((purpose for purpose, signs in purposes.items() if signs.in_texts(texts)), None)
    conversation = caller.conversation or named_in_body(body)
    return Caller(conversation, id, caller.purpose or said, caller.thread)


def named_in_body(body: Json) -> str | None:
    metadata = mapping(body.get("metadata"))
    for holder in (body, metadata):
        for field in ("session_id", "conversation_id", "litellm_session_id"):
            if name := _as_id(string(holder.get(field))):
                return name
    if session := _SESSION_OF_USER.search((string(metadata.get("user_id")) or "")[:1024]):
        return session[1]
    # Any other key may well be shared by all who have the same system prompt.
    key = string(body.get("prompt_cache_key")) or ""
    return key if re.fullmatch(_UUID, key) else None


def _as_id(name: str | None) -> str | None:
    """Return the name if it can stand in a URL and on a command line, and else a hash of it."""
    if not (name := (name or "").strip()) or _PLAIN.fullmatch(name):
        return name or None
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
