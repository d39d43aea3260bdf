"""Who sent a request, and which conversation it says that it is part of."""

import hashlib
import re
from collections.abc import Mapping

from npast.protocol.json_access import Json, mapping, string

_LONGEST_CLIENT = 64
_SESSION_HEADERS = (
    "x-npast-conversation",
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


def client_of(headers: Mapping[str, str]) -> str | None:
    """Return `x-npast-client`, or else the `User-Agent`'s product without its version."""
    name = headers.get("x-npast-client", "")[:1024].strip()
    if not name:
        agent = headers.get("user-agent", "")[:256].strip()
        browser = _BROWSER.match(agent)
        name = browser[1] if browser else re.sub(r"/v?\d.*", "", agent.partition(" ")[0])
    return "".join(filter(str.isprintable, name))[:_LONGEST_CLIENT] or None


def named_in_headers(headers: Mapping[str, str]) -> str | None:
    return next(filter(None, (_as_id(headers.get(name)) for name in _SESSION_HEADERS)), None)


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
