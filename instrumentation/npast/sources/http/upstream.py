"""What npast asks of llama-server on its own account."""

import asyncio
import time
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec
from prometheus_client import Metric
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from npast.errors import UserError
from npast.protocol.loose import Json, decode, mapping, mappings, natural, octets, string
from npast.record import NO_PIECES, Piece, Pieces, Runtime, model_name, piece_text
from npast.sources.model_file import identified

_ASK_SECONDS = 10
_SCRAPE_SECONDS = 2
_FRESH_SECONDS = 2
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")
_PIECES_A_QUESTION = 2000

Headers = Mapping[str, str]


@dataclass
class Facts:
    """What the server says about its model."""

    name: str | None = None
    runtime: Runtime = field(default_factory=Runtime)
    defaults: Json = field(default_factory=dict)  # Sampling settings.
    pieces: dict[int, Piece] = field(default_factory=dict)
    identity: object = None
    asked_at: float = 0


def parse_url(text: str) -> URL:
    """Also as users paste it: without a scheme, or with the `/v1` of an OpenAI client's."""
    try:
        url = URL(text.strip() if "://" in text else f"http://{text.strip()}")
        if url.scheme not in ("http", "https") or not url.host or not url.port:
            raise ValueError
    except ValueError:
        raise UserError("URL must be a server's address, such as http://127.0.0.1:8080") from None
    if url.user or url.password:
        raise UserError("URL must hold no credentials; clients send their own, or use --api-key")
    return url.with_path(url.path.rstrip("/").removesuffix("/v1"))


def refuse_own_address(url: URL, own: str) -> None:
    if str(url).replace("//localhost", "//127.0.0.1") == own:
        raise UserError(f"{url} is this proxy's own address. Choose another --port.")


class Upstream:
    """`prefix` is the server's `--api-prefix`, and `key` opens it to npast's own questions."""

    def __init__(self, url: URL, key: str | None = None, prefix: str = "") -> None:
        self.url = url
        self.prefix = prefix
        self.router = False
        self.may_swap = False  # It may be no llama-server, but a program that starts them.
        self.wants_key = False
        self.status = 0  # Of its latest answer to a question.
        self.cache_type: str | None = None  # Known only of a server that npast started.
        self._credentials = {"authorization": f"Bearer {key}"} if key else {}
        self._facts: dict[str, Facts] = {}

    async def __aenter__(self) -> None:
        # A new connection each time: the server can close a used one without an answer.
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        self._session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def beside(self, url: URL) -> "Upstream":
        """A server behind this one."""
        other = Upstream(url)
        other._session, other._credentials = self._session, self._credentials
        return other

    async def ask(
        self, path: str, headers: Headers, body: Json | None = None, status: int = 200
    ) -> Json:
        """With a client's credentials if it gave any. Empty unless it answers with `status`."""
        return mapping(decode(await self._fetch(path, headers, body, _ASK_SECONDS, status)))

    async def read(self, path: str) -> bytes:
        return await self._fetch(path, {}, None, _ASK_SECONDS)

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
        facts = await self._describe(props, settings, headers, model)
        facts.identity, facts.asked_at = (identity, settings), time.monotonic()
        self._facts[self._key(model)] = facts
        return facts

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

    async def metrics(self) -> list[Metric]:
        """The server's own series, if it offers them. A scrape would wake it, so it may sleep."""
        props = mapping(decode(await self._fetch("/props", {}, None, _SCRAPE_SECONDS / 2)))
        if props.get("is_sleeping") or props.get("endpoint_metrics") is False or self.router:
            return []
        if self.may_swap and not props:  # A swapper might load a model to answer.
            return []
        text = await self._fetch("/metrics", {}, None, _SCRAPE_SECONDS)
        try:
            families = {m.name: m for m in text_string_to_metric_families(text.decode())}
        except Exception:  # The parser raises several kinds.
            return []
        return [family for name, family in families.items() if name.startswith("llamacpp")]

    async def _describe(
        self, props: Json, settings: Json, headers: Headers, model: str | None
    ) -> Facts:
        listed, end, empty = await asyncio.gather(
            self.ask("/v1/models", headers),
            self._pieces(string(props.get("eos_token")) or "", headers, model),
            self._pieces("", headers, model),  # It shows whether BOS is added.
        )
        meta = {} if self.router else mapping([*mappings(listed.get("data")), {}][0].get("meta"))
        path = string(props.get("model_alias")) or string(props.get("model_path")) or ""
        add_bos = bool(empty) and empty[0].text == props.get("bos_token")
        runtime = Runtime(
            version=string(props.get("build_info")),
            cache_type=None if self.router else self.cache_type,
            n_ctx=natural(settings.get("n_ctx")) or None,
            n_ctx_train=natural(meta.get("n_ctx_train")),
            n_slots=natural(props.get("total_slots")),
            n_vocab=natural(meta.get("n_vocab")),
            add_bos=add_bos if end else None,
            bos_id=empty[0].id if add_bos else None,
        )
        # The path means the same file here only on this machine, and from the server's folder.
        file = Path(string(props.get("model_path")) or "")
        if self.url.host in _THIS_MACHINE and (file.is_absolute() or self.cache_type):
            runtime = await asyncio.to_thread(identified, runtime, file)
        pieces = {piece.id: piece for piece in end if piece.id is not None}
        return Facts(model_name(path) or None, runtime, mapping(settings.get("params")), pieces)

    def _key(self, model: str | None) -> str:
        return model or "" if self.router else ""

    async def _fetch(
        self, path: str, headers: Headers, body: Json | None, seconds: float, status: int = 200
    ) -> bytes:
        given = {name: headers[name] for name in ("authorization", "x-api-key") if name in headers}
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                str(self.url).rstrip("/") + self.prefix + path,
                data=body and msgspec.json.encode(body),
                headers=(given or self._credentials) | {"content-type": "application/json"},
                timeout=aiohttp.ClientTimeout(total=seconds),
                allow_redirects=False,
            ) as response:
                self.status = response.status
                self.wants_key |= response.status == 401
                return await response.read() if response.status == status else b""
        except (aiohttp.ClientError, OSError, ValueError):
            self.status = 0
            return b""
