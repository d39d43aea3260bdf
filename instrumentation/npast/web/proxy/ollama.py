"""What is different in front of Ollama: how it is known, started and guarded."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import closing, suppress

from yarl import URL

from npast.errors import UserError
from npast.protocol.json_access import string
from npast.sources.http import relay
from npast.sources.http.ollama.server import Ollama
from npast.sources.http.relay import Header
from npast.sources.http.upstream import Upstream
from npast.web.bodies import Refusal
from npast.web.listen import is_loopback
from npast.web.proxy.programs import program_name

PORT = 11434
_ASK_SECONDS = 2


def is_ollama_serve(words: Sequence[str]) -> bool:
    return program_name(words[0]) == "ollama" and words[1:2] in (("serve",), ("start",))


def wanted_address() -> tuple[str, int]:
    """Where Ollama itself would listen."""
    given = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'").strip()
    scheme, _, address = given.rpartition("://")
    address = address.partition("/")[0]
    if address.count(":") > 1 and not address.startswith("["):
        address = f"[{address}]"
    host, colon, port = address.rpartition(":")
    if not colon or address.endswith("]"):
        return address.strip("[]") or "127.0.0.1", {"http": 80, "https": 443}.get(scheme, PORT)
    if not (port.isdecimal() and int(port) < 65536):
        raise UserError(f"OLLAMA_HOST's port must be a number up to 65535, not {port!r}")
    return host.strip("[]") or "0.0.0.0", int(port)


class Recogniser:
    """Finds out, once the server answers, whether it is Ollama."""

    def __init__(self, upstream: Upstream) -> None:
        self.ollama: Ollama | None = None
        self.decided = False
        self._upstream = upstream

    async def ask(self) -> None:
        upstream = self._upstream
        if self.decided:
            return
        response = await upstream.fetch("/api/version", {}, None, _ASK_SECONDS)
        if version := string(response.json.get("version")):
            response = await upstream.fetch("/", {}, None, _ASK_SECONDS)
            # Other servers imitate some of its routes.
            if response.body == b"Ollama is running" and not self.ollama:
                self.ollama = Ollama(upstream, version, is_loopback(upstream.url.host or ""))
        self.decided |= response.is_up


async def check_as_ollama(upstream: URL, headers: list[Header]) -> None:
    """For npast's own routes: refuse a `Host` or an `Origin` that Ollama refuses."""
    asked = [header for header in headers if header[0] in (b"host", b"origin")]
    with suppress(OSError):  # While it is down, the viewer has its own guard.
        async with asyncio.timeout(_ASK_SECONDS):
            with closing(await relay.request(upstream, "HEAD", b"/", asked, b"")) as reply:
                await reply.head()
        if reply.status == 403:
            raise Refusal(403, "Ollama refuses this request's Host or Origin, and so does npast")
