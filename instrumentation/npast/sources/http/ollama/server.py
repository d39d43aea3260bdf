"""What npast asks of Ollama on its own account. No question may load a model, or run one."""

import asyncio
import re
import time
from typing import NamedTuple

from npast.native import gpu
from npast.protocol.json_access import Json, mapping, mappings, natural, string
from npast.protocol.ollama.dialect import OLLAMA
from npast.protocol.ollama.requests import full_name, unloads
from npast.record import Offload, Runtime
from npast.sources.http.client import Question, Response
from npast.sources.http.messages import GuardedQuestion
from npast.sources.http.swapper import AskGuarded
from npast.sources.http.upstream import Facts, Headers, Upstream

_RENDERS_SINCE = [0, 12, 11]  # An older one would take a question for a request, and answer it.
_STARTS_LLAMA_SERVER_SINCE = [0, 30]
_LULL_SECONDS = 0.5
_ASK_SECONDS = 2
_BLOB = re.compile(r"^FROM .*(sha256-[0-9a-f]{64})$", re.MULTILINE)
_NUM_GPU = re.compile(r"^num_gpu +(\d{1,9})$", re.ASCII | re.MULTILINE)


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d{1,9}", version)[:3]))


def _bytes(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**60 else None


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


class _Shown(NamedTuple):
    """What `/api/show` says of a model."""

    n_ctx_train: int | None
    n_layers: int | None
    num_gpu: int | None  # From its Modelfile.
    file_name: str | None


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
        self._shown: dict[str, _Shown] = {}  # By digest.
        # For each model, its size on the GPU when a request last gave `num_gpu`, and that number.
        self._num_gpu: dict[str, tuple[int | None, int]] = {}

    async def lull(self, at_latest: float) -> None:
        """An agent's next turn follows an answer at once, and must have the tokeniser first."""
        while (now := time.monotonic()) < at_latest:
            if now >= (quiet := self.stirred_ns / 1e9 + _LULL_SECONDS):
                return
            await asyncio.sleep(min(quiet, at_latest) - now)

    async def loaded(self, model: object, headers: Headers, num_gpu: int | None = None) -> Facts:
        """Without a name if the model is not loaded. `num_gpu` is of a request that it answers."""
        for entry in mappings((await self._upstream.ask("/api/ps", headers)).get("models")):
            if (name := string(entry.get("name"))) and full_name(name) == full_name(model):
                self.names[full_name(name)] = name
                gpus = gpu.names() if self._upstream.is_local else ()
                runtime = Runtime(version=self.version, gpus=gpus)
                runtime.n_ctx = natural(entry.get("context_length")) or None
                runtime.gpu_layers = 0 if entry.get("size_vram") == 0 else None
                shown = await self._show(name, entry.get("digest"), headers)
                runtime.n_ctx_train = shown.n_ctx_train
                runtime.offload = self._offload(name, entry, shown, num_gpu)
                return Facts(name, runtime, file_name=shown.file_name)
        return Facts()

    def _offload(self, name: str, entry: Json, shown: _Shown, asked: int | None) -> Offload | None:
        size, on_gpu = _bytes(entry.get("size")), _bytes(entry.get("size_vram"))
        if asked is not None:
            self._num_gpu[name] = on_gpu, asked
        # A request without `num_gpu` takes the model as an earlier one had it loaded.
        then, asked = self._num_gpu.get(name, (None, None))
        asked = asked if then == on_gpu else shown.num_gpu
        # Told to offload every layer, older versions do, and go on showing their own estimate.
        told_all = asked is not None and asked >= (shown.n_layers or 0)
        if not (size and on_gpu and on_gpu < size) or told_all:
            return None
        return Offload(
            set_by="--fit" if asked is None else "--n-gpu-layers",
            cpu_bytes=size - on_gpu,
            gpu_bytes=on_gpu,
        )

    async def _show(self, name: str, digest: object, headers: Headers) -> _Shown:
        if (key := str(digest)) not in self._shown:
            shown = await self._upstream.ask("/api/show", headers, {"model": name})
            info = mapping(shown.get("model_info"))
            kind = info.get("general.architecture")
            blocks = natural(info.get(f"{kind}.block_count"))
            num_gpu = _NUM_GPU.search(string(shown.get("parameters")) or "")
            blob = _BLOB.search(string(shown.get("modelfile")) or "")
            self._shown[key] = _Shown(
                natural(info.get(f"{kind}.context_length")) or None,
                blocks + 1 if blocks else None,
                int(num_gpu[1]) if num_gpu else None,
                blob[1] if blob else None,
            )
        return self._shown[key]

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
