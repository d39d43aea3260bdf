"""The server that an experiment runs on: llama-server or llama-swap, bare or under npast, or
`npast serve`."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, Literal

import aiohttp
import msgspec
from yarl import URL

from npast.errors import UserError
from npast.protocol.derived import derived_headers
from npast.protocol.json_access import Json, decode, mapping, mappings, string
from npast.record import Derived, Generation, Piece, from_parsed, spell
from npast.sources.http.swapper import Swapper, model_prefix
from npast.sources.http.upstream import Facts, Upstream

_CONNECT_SECONDS = 10
_RECORD_TRIES, _RECORD_PAUSE = 100, 0.1
_PIECES_TO_CHECK = 300
_TOOL_GRAMMAR = "grammar", "grammar_lazy", "grammar_triggers", "generation_prompt"


class BadRequest(UserError):
    """The server has the route and takes the key, but not this request."""


def client_name(derived: Derived) -> str:
    """Name the client, so that an experiment stands out wherever generations are listed."""
    return f"npast {derived.kind}"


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
        self._pass: str | None = None  # Of a server under npast.

    async def learn(self, usual_model: str | None) -> None:
        """Find out which engine and model this is. Of several, the default is `usual_model`."""
        listed = (await self._send("/v1/models"))[0]
        await self._get_pass()
        self.facts = await self._upstream.facts({}, self._model)
        swapper = Swapper(self._upstream)
        swapped = self.facts.name is None and await swapper.identify({})
        if (swapped or self._upstream.router) and not self._model:
            if usual_model not in [entry.get("id") for entry in mappings(listed.get("data"))]:
                raise UserError(f"{self.url} has several models: name one of them with --model")
            self._model = usual_model
        if swapped and self._model:
            # On a model's own path, no filter rewrites a request.
            self._upstream = Upstream(self.url, self._upstream.key, model_prefix(self._model))
            await self._send("/tokenize", {"content": ""})  # This waits for it to be loaded.
            await swapper.is_loaded(self._model, {})  # It then knows the model's id.
            self.facts = swapper.named(await self._upstream.facts({}), self._model)
        if self.facts.name is None and self._upstream.router:
            # It says nothing of a model until a request has made it load that.
            await self._send("/tokenize", {"content": ""})
            self.facts = await self._upstream.facts({}, self._model)
        elif self.facts.name is None:
            self.engine = "llama-cpp-python"
            self.facts.name = string([*mappings(listed.get("data")), {}][0].get("id"))

    async def complete(self, body: Json, derived: Derived) -> tuple[Json, str | None]:
        """Give the response, and its trace id if the server records it as an experiment."""
        headers = {"x-npast-client": client_name(derived)}
        if self._pass:
            headers |= derived_headers(derived, self._pass)
        response, trace_id = await self._send("/completion", body, headers)
        return response, self._pass and trace_id

    async def is_end_token(self, id: int, step: Derived) -> bool:
        """No route lists them, so the server is made to sample it."""
        body = {"prompt": [id], "n_predict": 1, "temperature": 0, "logit_bias": [[id, 1000]]}
        return (await self.complete(body, step))[0].get("stop_type") == "eos"

    async def has_special_tokens(self, text: str) -> bool:
        bodies = ({"content": text, "parse_special": parse} for parse in (True, False))
        parsed, plain = [(await self._send("/tokenize", body))[0] for body in bodies]
        return parsed != plain

    async def tool_grammar(self, functions: list[Json], choice: str | None) -> Json:
        """Give the fields by which `/completion` applies the grammar that these tools bring.

        The server shows it only in `/slots`, and only with LLAMA_SERVER_SLOTS_DEBUG set.
        """
        tools = [{"type": "function", "function": function} for function in functions]
        body = {"messages": [{"role": "user", "content": "."}], "tools": tools, "id_slot": 0}
        body |= {
            "max_tokens": 1,
            "tool_choice": "required" if choice == "named" else choice or "auto",
        }
        step = derived_headers(
            Derived(kind="rescore", origin=""), self._pass or ""
        )  # Not recorded.
        try:
            await self._send("/v1/chat/completions", body, step)
        except BadRequest:
            return {}
        async with self._session.get(self.url / "slots") as response:
            used = mapping([*mappings(decode(await response.read())), {}][0].get("params"))
        if not used.get("grammar"):
            return {}
        kept = [await self._text([id]) for id in used.get("preserved_tokens") or ()]
        fields = {name: used[name] for name in _TOOL_GRAMMAR if name in used}
        return fields | {"preserved_tokens": kept, "grammar_type": "tool_calls"}

    async def _get_pass(self) -> None:
        """Get the secret by which a server under npast tells an experiment from other requests."""
        address, action = self.url.origin() / "npast/api/pass", {"x-npast-action": "1"}
        async with self._session.post(address, headers=action, allow_redirects=False) as response:
            self._pass = string(mapping(decode(await response.read())).get("pass"))

    async def check_vocabulary(self, origin: Generation) -> None:
        """Raise `UserError` if the same ids would mean other words to this model."""
        prompt = origin.prompt.tokens
        pieces = {prompt.table[code].id: prompt.table[code] for code in set(prompt.codes)}
        pieces |= {token.id: token for token in origin.tokens if token.id is not None}
        if size := self.facts.runtime.n_vocab:
            same = max(id or 0 for id in pieces) < size
        else:
            # A router and `npast serve` do not say the size, and part of a character has no text.
            highest = max((id or 0 for id, one in pieces.items() if not one.hex), default=0)
            same = await self._text([highest]) is not None
        words = [one for one in pieces.values() if (one.text or "").strip().isalnum()]
        if same and (words := words[-_PIECES_TO_CHECK:]):
            text = await self._text([one.id for one in words]) or ""
            same = text.replace(" ", "") == spell(words).replace(" ", "")
        if not same:
            raise UserError(
                f"the model at {self.url} has another vocabulary than the one that made "
                f"{origin.id}, so the same ids would mean other words"
            )

    async def _text(self, ids: list[int | None]) -> str | None:
        """Spell the ids, or return `None` if the model lacks one of them."""
        path = "/detokenize" if self.engine == "llama-server" else "/extras/detokenize"
        try:
            spelled = (await self._send(path, {"tokens": ids}))[0]
        except BadRequest:
            return None
        return string(spelled.get("content")) or string(spelled.get("text")) or ""

    async def spell(self, ids: Iterable[int]) -> dict[int, Piece]:
        """Give the known pieces by id, with these among them if the server can spell them."""
        known = self.facts.pieces
        if self.engine == "llama-server" and (new := list(set(ids).difference(known))):
            await self._upstream.prompt_tokens(new, {}, self._model, known)
        return known

    async def recorded(self, trace_id: str) -> Generation | None:
        """Fetch the server's own record, which has all that its tap saw, if it keeps one."""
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
            str(self.url).rstrip("/") + self._upstream.prefix + path,
            data=body and msgspec.json.encode(body | named),
            headers={"content-type": "application/json"} | (headers or {}),
            allow_redirects=False,
        ) as response:
            answer: Any = mapping(decode(await response.read()))
        if response.status == 401:
            raise UserError(f"{self.url} wants its key: give it with --api-key")
        if response.status == 404 and self._upstream.prefix:
            raise UserError(f"{self.url} has no llama-server for the model {self._model!r}")
        if response.status == 404:
            raise UserError(
                f"{self.url} has no {path}. Give the address of llama-server, with any "
                "--api-prefix, or of `npast serve`."
            )
        if response.status != 200:
            why = string(mapping(answer.get("error")).get("message")) or response.reason
            kind = BadRequest if response.status in (400, 500) else UserError
            raise kind(f"{self.url} answered {path} with {response.status}: {why!a}")
        return answer, response.headers.get("x-npast-trace-id")


@asynccontextmanager
async def connect(
    url: URL, key: str | None = None, model: str | None = None, usual_model: str | None = None
) -> AsyncIterator[Target]:
    upstream = Upstream(url, key)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(force_close=True),
        headers={"authorization": f"Bearer {key}"} if key else {},
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
    )
    try:
        async with session:
            target = Target(upstream, session, model)
            await target.learn(usual_model)
            yield target
    except aiohttp.ClientError as error:
        raise UserError(f"no answer from {url}: {error}") from None
