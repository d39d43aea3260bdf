"""The server that an experiment runs on: llama-server, bare or under npast, or `npast serve`."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, Literal

import aiohttp
import msgspec
from yarl import URL

from npast.errors import UserError
from npast.protocol.derived import derived_header
from npast.protocol.loose import Json, decode, mapping, mappings, string
from npast.record import Derived, Generation, Piece, from_parsed, spell
from npast.sources.http.upstream import Facts, Upstream

_CONNECT_SECONDS = 10
_RECORD_TRIES, _RECORD_PAUSE = 100, 0.1
_PIECES_TO_CHECK = 300


class Target:
    def __init__(
        self, upstream: Upstream, session: aiohttp.ClientSession, model: str | None
    ) -> None:
        self.url = upstream.url
        self.facts = Facts()
        self.engine: Literal["llama-server", "llama-cpp-python"] = "llama-server"
        self._upstream = upstream
        self._session = session
        self._model = model

    async def learn(self) -> None:
        listed = (await self._send("/v1/models"))[0]
        self.facts = await self._upstream.facts({}, self._model)
        if self._upstream.router and not self._model:
            raise UserError(f"{self.url} is a router: name one of its models with --model")
        if self.facts.name is None and not self._upstream.router:
            self.engine = "llama-cpp-python"
            self.facts.name = string([*mappings(listed.get("data")), {}][0].get("id"))

    async def complete(self, body: Json, derived: Derived) -> tuple[Json, str | None]:
        """The response, and its trace id if the server is under npast."""
        return await self._send("/completion", body, derived_header(derived))

    async def check_vocabulary(self, origin: Generation) -> None:
        """Another vocabulary would take the same ids, and read other words."""
        prompt = origin.prompt.tokens
        pieces = {prompt.table[code].id: prompt.table[code] for code in set(prompt.codes)}
        pieces |= {token.id: token for token in origin.tokens if token.id is not None}
        size = self.facts.runtime.n_vocab
        same = not size or max(id or 0 for id in pieces) < size
        words = [one for one in pieces.values() if (one.text or "").strip().isalnum()]
        if same and (words := words[-_PIECES_TO_CHECK:]):
            path = "/detokenize" if self.engine == "llama-server" else "/extras/detokenize"
            spelled = (await self._send(path, {"tokens": [one.id for one in words]}))[0]
            text = string(spelled.get("content")) or string(spelled.get("text")) or ""
            same = text.replace(" ", "") == spell(words).replace(" ", "")
        if not same:
            raise UserError(
                f"the model at {self.url} has another vocabulary than the one that made "
                f"{origin.id}, so the same ids would mean other words"
            )

    async def spell(self, ids: Iterable[int]) -> dict[int, Piece]:
        """The pieces that are known, with these among them if the server can spell them."""
        known = self.facts.pieces
        if self.engine == "llama-server" and (new := list(set(ids).difference(known))):
            await self._upstream.prompt_tokens(new, {}, self._model, known)
        return known

    async def recorded(self, trace_id: str) -> Generation | None:
        """A server's own record, which has all that its tap saw. `None` if it keeps none."""
        address = self.url.origin() / "npast/api/generations" / trace_id
        for _ in range(_RECORD_TRIES):
            async with self._session.get(address, allow_redirects=False) as response:
                status, fields = response.status, mapping(decode(await response.read()))
            if status not in (200, 404):
                break
            if status == 200 and fields.get("outcome") != "running":
                try:
                    return from_parsed(fields)
                except msgspec.ValidationError:
                    break
            await asyncio.sleep(_RECORD_PAUSE)
        return None

    async def _send(
        self, path: str, body: Json | None = None, headers: dict[str, str] | None = None
    ) -> tuple[Json, str | None]:
        named = {"model": self._model} if self._model else {}
        async with self._session.request(
            "GET" if body is None else "POST",
            str(self.url).rstrip("/") + path,
            data=body and msgspec.json.encode(body | named),
            headers={"content-type": "application/json"} | (headers or {}),
            allow_redirects=False,
        ) as response:
            answer: Any = mapping(decode(await response.read()))
        if response.status == 401:
            raise UserError(f"{self.url} wants its key: give it with --api-key")
        if response.status != 200:
            why = string(mapping(answer.get("error")).get("message")) or response.reason
            raise UserError(f"{self.url} answered {path} with {response.status}: {why!a}")
        return answer, response.headers.get("x-npast-trace-id")


@asynccontextmanager
async def connect(
    url: URL, key: str | None = None, model: str | None = None
) -> AsyncIterator[Target]:
    upstream = Upstream(url, key)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(force_close=True),
        headers={"authorization": f"Bearer {key}"} if key else {},
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
    )
    try:
        async with upstream, session:
            target = Target(upstream, session, model)
            await target.learn()
            yield target
    except aiohttp.ClientError as error:
        raise UserError(f"no answer from {url}: {error}") from None
