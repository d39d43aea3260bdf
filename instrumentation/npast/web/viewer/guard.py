"""Keep other sites' pages away from the viewer, which shows private prompts."""

import ipaddress
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npast.web.bodies import Refusal
from npast.web.listen import Listen

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+?)\.?)(?::\d+)?")
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Guard:
    """A page can point its own name at this machine, and then counts as the same origin. So only
    names that the user gave are served; an address cannot be pointed elsewhere."""

    def __init__(self, app: ASGIApp, listen: Listen) -> None:
        self._app = app
        self._names = {_name(host) for host in ("localhost", listen.host, *listen.allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        name, app = _name(Headers(scope=scope).get("host", "")), self._app
        if not (name and (name in self._names or name.endswith(".localhost") or _is_address(name))):
            app = Refusal(
                403, f"to open the viewer by this name, add --allow-host {name}"
            ).response()
        await app(scope, receive, send_guarded)


def _name(host: str) -> str:
    found = _HOST.fullmatch(host.strip().lower())
    return found[1] or found[2] if found else ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
