"""What npast asks of Ollama on its own account. No question may load a model, or run one."""

import asyncio
import re
import time

from npast.native import gpu
from npast.protocol.json_access import Json, mapping, mappings, natural, string
from npast.protocol.ollama.dialect import OLLAMA
from npast.protocol.ollama.requests import full_name, unloads
from npast.record import Runtime
from npast.sources.http.client import Question, Response
from npast.sources.http.messages import GuardedQuestion
from npast.sources.http.swapper import AskGuarded
from npast.sources.http.upstream import Facts, Headers, Upstream

_RENDERS_SINCE = [0, 12, 11]  # An older one would take a question for a request, and answer it.
_STARTS_LLAMA_SERVER_SINCE = [0, 30]
_LULL_SECONDS = 0.5
_ASK_SECONDS = 2


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d{1,9}", version)[:3]))


def why_untapped(version: str) -> str | None:
    if _numbers(version) < _STARTS_LLAMA_SERVER_SINCE:
        return f"Ollama {version} has its engine linked in"
    return None


async def ollama_version(upstream: Upstream) -> str | None:
    """Empty if the server is not Ollama, and `None` if it is not up."""
    response = await upstream.fetch("/api/version", {}, None, _ASK_SECONDS)
    if version := string(response.json.get("version")):
        response = await upstream.fetch("/", {}, None, _ASK_SECONDS)
    if version and response.body == b"Ollama is running":  # Others imitate some of its routes.
        return version
    return "" if response.is_up else None


class Unanswered(Exception):
    """Ollama was not asked, or did not say."""


class Ollama:
    def __init__(self, upstream: Upstream, version: str, ask_guarded: AskGuarded) -> None:
        self.version = version
        self.renders = _numbers(version) >= _RENDERS_SINCE
        self.starts_llama_server = why_untapped(version) is None
        self.names: dict[str, str] = {}  # As Ollama spells those that it has had loaded.
        self.first_kept: dict[str, int] = {}  # For each model, in the last chat that did not fit.
        self.checking = asyncio.Lock()  # One prompt at a time, in the order of the answers.
        self.stirred_ns = 0  # When a request last came or went, on the monotonic clock.
        self._upstream = upstream
        self._ask_guarded = ask_guarded
        self._trained: dict[str, int | None] = {}

    async def lull(self, at_latest: float) -> None:
        """An agent's next turn follows an answer at once, and must have the tokeniser first."""
        while (now := time.monotonic()) < at_latest:
            if now >= (quiet := self.stirred_ns / 1e9 + _LULL_SECONDS):
                return
            await asyncio.sleep(min(quiet, at_latest) - now)

    async def loaded(self, model: object, headers: Headers) -> Facts:
        """Without a name if the model is not loaded."""
        for entry in mappings((await self._upstream.ask("/api/ps", headers)).get("models")):
            if (name := string(entry.get("name"))) and full_name(name) == full_name(model):
                self.names[full_name(name)] = name
                gpus = gpu.names() if self._upstream.is_local else ()
                runtime = Runtime(version=self.version, gpus=gpus)
                runtime.n_ctx = natural(entry.get("context_length")) or None
                runtime.gpu_layers = 0 if entry.get("size_vram") == 0 else None
                runtime.n_ctx_train = await self._trained_for(name, entry.get("digest"), headers)
                return Facts(name, runtime)
        return Facts()

    async def _trained_for(self, name: str, digest: object, headers: Headers) -> int | None:
        if (key := str(digest)) not in self._trained:
            shown = await self._upstream.ask("/api/show", headers, {"model": name})
            info = mapping(shown.get("model_info"))
            size = info.get(f"{info.get('general.architecture')}.context_length")
            self._trained[key] = natural(size) or None
        return self._trained[key]

    async def render(self, path: str, body: Json, headers: Headers, n_ctx: int | None) -> str:
        """Only while the model is loaded as `body` wants it, and nothing is about to end that."""
        model, upstream, since_ns = string(body.get("model")), self._upstream, time.monotonic_ns()

        async def guard(question: Question) -> Response | None:
            keys = frozenset([OLLAMA.load_key(model, body)])
            return await self._ask_guarded(GuardedQuestion(question, keys, since_ns))

        facts = await self.loaded(model, headers)
        if not (self.renders and facts.name and facts.runtime.n_ctx == n_ctx) or unloads(body):
            raise Unanswered
        # Its `keep_alive` would replace that of a later request.
        quiet = {"stream": False, "logprobs": False, "top_logprobs": 0, "keep_alive": None}
        guarded = Upstream(upstream.url, upstream.key, upstream.prefix, guard=guard)
        said = await guarded.ask(path, headers, body | quiet | {"_debug_render_only": True})
        if (text := string(mapping(said.get("_debug_info")).get("rendered_template"))) is None:
            raise Unanswered
        return text
