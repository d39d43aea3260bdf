"""The model and the tokens of a request to Ollama."""

from npast.protocol.json_access import mapping, natural
from npast.protocol.llama_server.updates import Update
from npast.protocol.ollama import responses
from npast.protocol.ollama.requests import full_name
from npast.record import Runtime
from npast.sources.http.exchange import Exchange, ModelFinder, TokenSource
from npast.sources.http.ollama.prompts import PromptCheck
from npast.sources.http.ollama.server import Ollama
from npast.sources.http.upstream import Facts


class OllamaModel(ModelFinder):
    def __init__(self, exchange: Exchange, ollama: Ollama) -> None:
        super().__init__(exchange)
        self._ollama = ollama
        self._name = full_name(self._request.model)

    def known(self) -> Facts:
        return Facts(self._ollama.names.get(self._name))

    async def find(self) -> Facts:
        exchange = self._exchange
        await exchange.has_begun.wait()  # Only then is its model loaded, as it asked.
        if not (exchange.answers[0].begun or exchange.ending[0] == "ok"):
            return exchange.facts
        num_gpu = natural(mapping(self._request.body.get("options")).get("num_gpu"))
        facts = await self._ollama.loaded(self._name, self._request.headers, num_gpu)
        # It has been unloaded, or runs elsewhere. Ollama took the name, so it is fit for a label.
        return facts if facts.name else Facts(self._name, Runtime(version=self._ollama.version))

    async def complete(self) -> None:
        answer, request = self._exchange.answers[0], self._request
        if answer.generation.finish_reason == "stop" and "arguments" in answer.texts_by_kind:
            answer.generation.finish_reason = "tool_calls"
        if answer.begun:
            check = PromptCheck(self._ollama, answer.generation, request.headers)
            await check.run(request.route, request.body)


class OllamaTokens(TokenSource):
    """From the response's `logprobs`."""

    def updated(self, index: int, update: Update, time_ns: int) -> None:
        responses.add_tokens(self._exchange.answers[0], update, self._exchange.top_k, time_ns)

    async def complete(self) -> None:
        answer = self._exchange.answers[0]
        responses.complete_tokens(answer)
        answer.infer_admission()
        answer.explain_ending()
