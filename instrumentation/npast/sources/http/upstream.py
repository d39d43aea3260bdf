"""What npast asks of llama-server on its own account."""

import asyncio
import time
from array import array
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from prometheus_client import Metric
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from npast.protocol.json_access import (
    Json,
    decode,
    mapping,
    mappings,
    natural,
    octets,
    string,
    strings,
)
from npast.record import NO_PIECES, Piece, Pieces, Runtime, model_name, piece_text
from npast.sources.http import client
from npast.sources.http.client import Question, Response
from npast.sources.model_file import identified

_ASK_SECONDS = 10
_SCRAPE_SECONDS = 2
_FRESH_SECONDS = 2
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")
_QUESTIONS_AT_ONCE = 8  # So that a recorder which catches up does not flood the server.
_PIECES_A_QUESTION = 2000
_KEY_HEADERS = "authorization", "x-api-key"

Headers = Mapping[str, str]
# Sends a question, or gives `None` because it might make the server load a model.
QuestionGuard = Callable[[Question], Awaitable[Response | None]]


@dataclass
class Facts:
    """What the server says about its model."""

    name: str | None = None
    runtime: Runtime = field(default_factory=Runtime)
    defaults: Json = field(default_factory=dict)  # Sampling settings.
    pieces: dict[int, Piece] = field(default_factory=dict)
    resumes: bool | None = None  # Whether a stream with `X-Conversation-Id` outlives its client.
    file_name: str | None = None  # Of one of Ollama's models.
    identity: object = None
    asked_at: float = 0


class Upstream:
    """`prefix` is the server's `--api-prefix`, and `key` opens it to npast's own questions.
    `cache_type` is known only of a server that npast started."""

    def __init__(
        self,
        url: URL,
        key: str | None = None,
        prefix: str = "",
        *,
        cache_type: str | None = None,
        guard: QuestionGuard | None = None,
    ) -> None:
        self.url = url
        self.key = key
        self.prefix = prefix
        self.is_local = url.host in _THIS_MACHINE
        self.router = False
        self.wants_key = False
        self.unasked = 0  # How many questions the guard has held back.
        self._cache_type = cache_type
        self._guard = guard
        self._turns = asyncio.Semaphore(_QUESTIONS_AT_ONCE)
        self._facts: dict[str, Facts] = {}

    async def ask(self, path: str, headers: Headers, body: Json | None = None) -> Json:
        """Empty unless it answers with 200."""
        return (await self.fetch(path, headers, body)).json

    async def fetch(
        self, path: str, headers: Headers, body: Json | None = None, seconds: float = _ASK_SECONDS
    ) -> Response:
        """With a client's credentials if it gave any, and else with npast's own."""
        given = {name: headers[name] for name in _KEY_HEADERS if name in headers}
        own = {"authorization": f"Bearer {self.key}".encode().decode("latin-1")} if self.key else {}
        return await self._fetch(path, given or own, body, seconds)

    async def takes_key(self, headers: Headers) -> bool:
        """Whether the server lets in a client with these headers, and nothing of npast's."""
        given = {name: headers[name] for name in _KEY_HEADERS if name in headers}
        # A swapper has the route, but answers 400 or 404 unless it is told a model.
        return (await self._fetch("/props", given, None, _ASK_SECONDS)).status in (200, 400, 404)

    def known(self, model: str | None) -> Facts:
        """The latest facts, without asking. Only a router has more than one model."""
        return self._facts.get(self._key(model)) or Facts()

    async def facts(self, headers: Headers, model: str | None = None) -> Facts:
        known = self.known(model)
        if time.monotonic() < known.asked_at + _FRESH_SECONDS:
            return known
        known.asked_at = time.monotonic()
        if not self.router or not model:
            props = await self.ask("/props", headers)
            self.router = props.get("role") == "router" if props else self.router
        if self.router:
            query = urlencode({"model": model or "", "autoload": "false"})
            props = await self.ask(f"/props?{query}", headers) if model else {}
        settings = mapping(props.get("default_generation_settings"))
        identity = [props.get(name) for name in ("model_path", "model_alias", "total_slots")]
        if not settings or known.identity == (identity, settings):
            return known
        unasked = self.unasked
        facts = await self._describe(props, settings, headers, model)
        if self.unasked > unasked:
            return known
        facts.identity, facts.asked_at = (identity, settings), time.monotonic()
        self._facts[self._key(model)] = facts
        return facts

    async def is_loaded(self, model: str | None, headers: Headers) -> bool | None:
        """Of a router's model. `None` if it has none by that name."""
        for entry in mappings((await self.ask("/models", headers)).get("data")):
            if model == entry.get("id") or model in strings(entry.get("aliases")):
                return mapping(entry.get("status")).get("value") == "loaded"
        return None

    async def prompt_tokens(
        self, content: Any, headers: Headers, model: str | None, known: dict[int, Piece]
    ) -> Pieces:
        """Only ids that `known` lacks are spelled, and added to it: most of a chat is not new."""
        body = {"content": content, "add_special": True, "model": model}
        try:
            ids = array("i", (await self.ask("/tokenize", headers, body)).get("tokens", ()))
        except (TypeError, OverflowError):
            return NO_PIECES
        new = list(set(ids).difference(known))
        for start in range(0, len(new), _PIECES_A_QUESTION):
            for piece in await self._pieces(
                new[start : start + _PIECES_A_QUESTION], headers, model
            ):
                if piece.id is not None:
                    known.setdefault(piece.id, piece)
        return Pieces(ids, known) if ids and all(id in known for id in new) else NO_PIECES

    async def _pieces(self, content: Any, headers: Headers, model: str | None) -> list[Piece]:
        body = {"content": content, "add_special": True, "with_pieces": True, "model": model}
        pieces = []
        for token in mappings((await self.ask("/tokenize", headers, body)).get("tokens")):
            text, hex = piece_text(octets(token.get("piece")) or b"")
            pieces.append(Piece(id=natural(token.get("id")), text=text, hex=hex))
        return pieces

    async def metrics(self, scraper: Headers, may_sleep: bool) -> list[Metric]:
        """The server's own series, if it would give them to this scraper itself."""
        if may_sleep:  # A scrape would wake it.
            props = (await self.fetch("/props", scraper, None, _SCRAPE_SECONDS / 2)).json
            if props.get("is_sleeping") or props.get("endpoint_metrics") is False or self.router:
                return []
        names = *_KEY_HEADERS, "host", "origin"
        given = {name: scraper[name] for name in names if name in scraper}
        status, text = await self._fetch("/metrics", given, None, _SCRAPE_SECONDS)
        try:
            families = {m.name: m for m in text_string_to_metric_families(text.decode())}
        except Exception:  # The parser raises several kinds.
            return []
        return list(families.values()) if status == 200 else []

    async def _describe(
        self, props: Json, settings: Json, headers: Headers, model: str | None
    ) -> Facts:
        listed, lookup, end, empty = await asyncio.gather(
            self.ask("/v1/models", headers),
            self.fetch("/v1/streams/lookup", headers, {"conversation_ids": []}),
            self._pieces(string(props.get("eos_token")) or "", headers, model),
            self._pieces("", headers, model),  # It shows whether BOS is added.
        )
        meta = {} if self.router else mapping([*mappings(listed.get("data")), {}][0].get("meta"))
        path = string(props.get("model_alias")) or string(props.get("model_path")) or ""
        add_bos = bool(empty) and empty[0].text == props.get("bos_token")
        runtime = Runtime(
            version=string(props.get("build_info")),
            cache_type=None if self.router else self._cache_type,
            n_ctx=natural(settings.get("n_ctx")) or None,
            n_ctx_train=natural(meta.get("n_ctx_train")),
            n_slots=natural(props.get("total_slots")),
            n_vocab=natural(meta.get("n_vocab")),
            add_bos=add_bos if end else None,
            bos_id=empty[0].id if add_bos else None,
        )
        # The path means the same file here only on this machine, and from the server's folder.
        file = Path(string(props.get("model_path")) or "")
        if self.is_local and (file.is_absolute() or self._cache_type):
            runtime = await asyncio.to_thread(identified, runtime, file)
        pieces = {piece.id: piece for piece in end if piece.id is not None}
        resumes = {200: decode(lookup.body) == [], 404: False}.get(lookup.status)
        defaults = mapping(settings.get("params"))
        return Facts(model_name(path) or None, runtime, defaults, pieces, resumes)

    def _key(self, model: str | None) -> str:
        return model or "" if self.router else ""

    async def _fetch(
        self, path: str, headers: dict[str, str], body: Json | None, seconds: float
    ) -> Response:
        lines = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        lines.append((b"content-type", b"application/json"))
        method, data = ("GET", b"") if body is None else ("POST", msgspec.json.encode(body))
        question = Question(method, self.prefix + path, lines, data, seconds)
        async with self._turns:
            response = await (self._guard or partial(client.ask, self.url))(question)
        if response is None:
            self.unasked += 1
            return Response()
        self.wants_key |= response.status == 401
        return response
