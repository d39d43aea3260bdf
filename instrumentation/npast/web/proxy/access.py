"""Let in no client that the bare server would refuse, though all reach it from this machine."""

import re

from starlette.requests import Request
from yarl import URL

from npast.protocol.derived import PASS_HEADER
from npast.sources.http.client import Header
from npast.web.bodies import Refusal
from npast.web.listen import is_loopback
from npast.web.proxy.changes import TAG_HEADER

_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_NOT_FORWARDED = _HOP_BY_HOP | {b"content-length", b"expect", b"http2-settings"}
_NOT_FORWARDED |= {b"proxy-authorization", TAG_HEADER.encode(), PASS_HEADER.encode()}
# As on llama-server itself, these need no key: the web UI's files, health and the models' names.
_PUBLIC = re.compile(r"/|(/v1)?/(health|models)|(/[\w@-][\w@.-]*)*/[\w.-]+\.[a-z0-9]+")
_TOOL_ROUTES = {"tools", "cors-proxy"}


def needs_key(method: str, path: str) -> bool:
    return method != "OPTIONS" and not (method in ("GET", "HEAD") and _PUBLIC.fullmatch(path))


def keep_tools_local(request: Request) -> None:
    """For a server on loopback without a key. Its tools run commands, and it offers them only
    because it believes that the network cannot reach it."""
    host, port = request.scope["server"]
    from_network = port is not None and not is_loopback(host)
    if from_network and _TOOL_ROUTES.intersection(request.scope["path"].split("/")):
        raise Refusal(403, "llama-server's tools are not offered to the network without --api-key")


def request_headers(request: Request, upstream: URL) -> list[Header]:
    """On a loopback connection the server checks `Host` against DNS rebinding, so from loopback to
    loopback it must see the client's. Anywhere else it is addressed by its own name, and an
    `Origin` that matched the client's `Host` matches that."""
    headers = [header for header in request.scope["headers"] if header[0] not in _NOT_FORWARDED]
    given = dict(reversed(headers)).get(b"host")
    if given and is_loopback(request.scope["server"][0]) and is_loopback(upstream.host or ""):
        return headers
    own = (upstream.host_port_subcomponent or "").encode()
    readdressed = [(b"host", own)]
    for name, value in headers:
        if name == b"origin" and given and value.partition(b"://")[2].lower() == given.lower():
            readdressed.append((name, b"%b://%b" % (upstream.scheme.encode(), own)))
        elif name != b"host":
            readdressed.append((name, value))
    return readdressed


def ollama_headers(request: Request, upstream: URL, checks_host: bool) -> list[Header]:
    """Ollama checks `Host` if it listens on loopback, wherever the client is. It always checks
    `Origin`, and lets in one that is exactly the request's `Host`."""
    headers = [header for header in request.scope["headers"] if header[0] not in _NOT_FORWARDED]
    given = dict(reversed(headers)).get(b"host")
    if given and checks_host:
        return headers
    own = (upstream.host_port_subcomponent or "").encode()
    same = [(b"origin", scheme + given) for scheme in (b"http://", b"https://") if given]
    others = [(b"origin", b"http://" + own) if h in same else h for h in headers if h[0] != b"host"]
    return [(b"host", own), *others]


def response_headers(headers: list[Header]) -> list[Header]:
    return [header for header in headers if header[0] not in _HOP_BY_HOP]
