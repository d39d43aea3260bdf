"""What the relay does differently in front of llama-server and in front of Ollama."""

from starlette.requests import Request

from npast.protocol.dialect import Dialect
from npast.protocol.llama_server.dialect import LLAMA_SERVER
from npast.protocol.ollama.dialect import OLLAMA
from npast.sources.http import client
from npast.sources.http.client import Header, Question
from npast.sources.http.messages import Advice, Backend
from npast.sources.tap.ring import Ring
from npast.web.bodies import Refusal
from npast.web.listen import Listen, is_loopback
from npast.web.proxy import access

_ASK_SECONDS = 2


class LlamaServer:
    """Also its router, and llama-swap."""

    dialect: Dialect = LLAMA_SERVER
    ollama_version = ""
    passes_tags = True  # A request's headers reach the engine.

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._rings = [Ring(*files) for files in backend.rings]

    def headers(self, request: Request) -> list[Header]:
        return access.request_headers(request, self._backend.url)

    async def check_own_route(self, request: Request) -> None:
        """Raise a `Refusal` if this server would not let in a request for the viewer."""

    def is_upload(self, request: Request, path: str) -> bool:
        """Whether the body is passed on as it comes, with no limit."""
        return False

    def has_tap(self, advice: Advice) -> bool:
        """A swapper starts its first server only when it is asked for a model."""
        return any(ring.owner or self._backend.may_swap for ring in self._rings)

    def resumes(self, advice: Advice, model: str) -> bool | None:
        """Whether a stream with `X-Conversation-Id` outlives its client, if that is known."""
        return advice.resumes.get(model, advice.resumes.get(None))


class OllamaServer(LlamaServer):
    dialect = OLLAMA
    passes_tags = False

    def __init__(self, backend: Backend, version: str, listen: Listen) -> None:
        super().__init__(backend)
        self.ollama_version = version
        self._listen = listen
        stands_in = backend.is_child and not backend.may_swap  # npast has taken its address.
        self._checks_host = is_loopback(listen.host if stands_in else backend.url.host or "")

    def headers(self, request: Request) -> list[Header]:
        return access.ollama_headers(request, self._backend.url, self._checks_host)

    async def check_own_route(self, request: Request) -> None:
        """While Ollama is down, the viewer's own guard has to do."""
        url, allowed = self._backend.url, request.url.hostname in self._listen.allowed_hosts
        headers = access.ollama_headers(request, url, self._checks_host and not allowed)
        asked = [header for header in headers if header[0] in (b"host", b"origin")]
        if (await client.ask(url, Question("HEAD", "/", asked, b"", _ASK_SECONDS))).status == 403:
            raise Refusal(403, "Ollama refuses this request's Host or Origin, and so does npast")

    def is_upload(self, request: Request, path: str) -> bool:
        return request.method == "POST" and path.startswith("/api/blobs/")

    def has_tap(self, advice: Advice) -> bool:
        return advice.tap_has_seen_a_model

    def resumes(self, advice: Advice, model: str) -> bool:
        return False
