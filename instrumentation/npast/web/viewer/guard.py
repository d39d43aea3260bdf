"""Keep other machines, and other sites' pages, away from the viewer: it shows private prompts."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npast.web.bodies import Refusal
from npast.web.listen import Listen, as_address

# Set in a request's scope if something before the viewer makes it show a key.
KEY_CHECKED = "npast.key_checked"
_HOW_TO_GET_IN = (
    "Without a key, the viewer answers only its own machine, and not through a reverse proxy. "
    "Start the server with --api-key KEY, or open it through a tunnel: ssh -L PORT:localhost:PORT."
)
_FORWARDED = re.compile(r"forwarded|via|x-forwarded-.*|x-real-ip|.*-(client|connecting)-ip")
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
        self._listen = listen
        self._names = {_name(host) for host in ("localhost", listen.host, *listen.allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        name, app = _name(Headers(scope=scope).get("host", "")), self._app
        if not (self._listen.api_keys or scope.get(KEY_CHECKED) or self._is_local(scope)):
            app = Refusal(403, _HOW_TO_GET_IN).response()
        elif not (
            name and (name in self._names or name.endswith(".localhost") or as_address(name))
        ):
            app = Refusal(
                403, f"to open the viewer by this name, add --allow-host {name}"
            ).response()
        await app(scope, receive, send_guarded)

    def _is_local(self, scope: Scope) -> bool:
        # By default nginx adds no header, but it speaks HTTP/1.0, as no browser does.
        if scope["http_version"] == "1.0" or any(map(_FORWARDED.fullmatch, Headers(scope=scope))):
            return False
        own_host, own_port = scope["server"]
        if own_port is None:  # A socket file.
            return True
        client = as_address((scope.get("client") or [""])[0])
        if client is None:
            return False
        allowed = any(client in network for network in self._listen.allowed_networks)
        return client.is_loopback or client == as_address(own_host) or allowed


def _name(host: str) -> str:
    found = _HOST.fullmatch(host.strip().lower())
    return found[1] or found[2] if found else ""
