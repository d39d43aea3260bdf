"""The bodies of requests: llama-cpp-python's own, widened to what today's clients send."""

import json
from typing import Annotated, Any, Literal, Self, TypeVar

import msgspec
from llama_cpp.llama_grammar import LlamaGrammar
from llama_cpp.server.app import prepare_request_resources
from llama_cpp.server.model import LlamaProxy
from llama_cpp.server.types import CreateChatCompletionRequest, CreateCompletionRequest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from npast.record import MAX_TOP_K
from npast.sources.python.model import is_end
from npast.web.bodies import Refusal

Body = TypeVar("Body", bound=BaseModel)
Alternatives = Annotated[int, Field(ge=0, le=MAX_TOP_K)]
Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]

# What npast answers itself, or the library's methods do not take.
_NOT_ARGUMENTS = {
    *("n", "best_of", "user", "model", "min_tokens", "logit_bias_type", "stream_options"),
    *("logprobs", "top_logprobs", "n_probs", "json_schema", "return_tokens", "cache_prompt"),
    "ignore_eos",
}


class StreamOptions(BaseModel):
    include_usage: bool = False


class Common(BaseModel):
    n: Literal[1] = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    # Upstream's server has 1.1, unlike its library, llama-server and OpenAI.
    repeat_penalty: float = Field(1.0, gt=0)
    top_k: Int32 = 40
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)

    @property
    def alternatives(self) -> int | None:
        """How many the client wants for each token; `None` if it wants no probabilities."""
        raise NotImplementedError

    def arguments(self, proxy: LlamaProxy) -> dict[str, Any]:
        """For `create_completion` or `create_chat_completion`. Raises `ValueError`."""
        body: Any = self
        arguments = self.model_dump(exclude=_NOT_ARGUMENTS)
        body.grammar = arguments["grammar"] = body.grammar or None
        body.logit_bias = arguments["logit_bias"] = body.logit_bias or None
        if body.logit_bias and body.min_tokens:  # The library would silently drop both.
            raise ValueError("logit_bias and min_tokens cannot be combined")
        llama = prepare_request_resources(body, proxy, None, arguments)
        prompt = arguments.get("prompt")
        ids = [*map(int, arguments["logit_bias"] or ()), *(prompt if type(prompt) is list else ())]
        if bad := [id for id in ids if not 0 <= id < llama.n_vocab()]:
            raise ValueError(f"{bad[0]} is no token id: the model has {llama.n_vocab()} tokens")
        stop = arguments["stop"] or []
        arguments["stop"] = list(filter(None, [stop] if isinstance(stop, str) else stop))
        return arguments | {"model": next(iter(proxy))}


class Completion(Common, CreateCompletionRequest):  # type: ignore[misc]
    prompt: str | list[int] | list[str]  # type: ignore[assignment]
    best_of: Literal[1] = 1
    logprobs: Alternatives | None = None

    @property
    def alternatives(self) -> int | None:
        return self.logprobs

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.prompt and isinstance(self.prompt, list) and isinstance(self.prompt[0], str):
            if len(self.prompt) > 1:
                raise ValueError("send one prompt in each request")
            self.prompt = self.prompt[0]
        if not self.prompt:
            raise ValueError("the prompt is empty")
        if self.echo and (self.logprobs is not None or not isinstance(self.prompt, str)):
            raise ValueError("echo needs a prompt of text, and no logprobs: a prompt has none")
        return self


class NativeCompletion(Completion):
    """llama-server's `/completion`."""

    max_tokens: int | None = Field(None, validation_alias=AliasChoices("n_predict", "max_tokens"))
    mirostat_mode: int = Field(0, ge=0, le=2, validation_alias="mirostat")
    typical_p: float = 1.0
    n_probs: Alternatives = 0
    json_schema: dict[str, Any] | None = None
    return_tokens: bool = False
    cache_prompt: bool = True
    ignore_eos: bool = False

    @property
    def alternatives(self) -> int | None:
        return self.n_probs or None

    @model_validator(mode="before")
    @classmethod
    def _bias_as_object(cls, body: dict[str, Any]) -> dict[str, Any]:
        pairs = body.get("logit_bias")
        if isinstance(pairs, list) and all(isinstance(p, list) and len(p) == 2 for p in pairs):
            body["logit_bias"] = {str(id): -1e30 if bias is False else bias for id, bias in pairs}
        return body

    def arguments(self, proxy: LlamaProxy) -> dict[str, Any]:
        if self.ignore_eos:
            self.logit_bias = dict.fromkeys(_end_tokens(proxy), -1e30) | (self.logit_bias or {})
        arguments = super().arguments(proxy)
        if self.json_schema is not None:
            arguments["grammar"] = LlamaGrammar.from_json_schema(json.dumps(self.json_schema))
        if self.max_tokens == 0:  # Only the prompt, which llama-server answers with one token too.
            arguments["max_tokens"] = 1
        if not self.cache_prompt:
            proxy().reset()  # type: ignore[no-untyped-call]
        return arguments


def _end_tokens(proxy: LlamaProxy) -> list[str]:
    vocabulary = proxy()._model.vocab
    return [str(id) for id in range(proxy().n_vocab()) if is_end(vocabulary, id)]


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class RequestMessage(BaseModel):
    model_config = ConfigDict(extra="allow")

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[TextPart] | None = None

    @model_validator(mode="after")
    def _as_templates_expect(self) -> Self:
        self.role = "system" if self.role == "developer" else self.role
        if not isinstance(self.content, str):
            self.content = "\n".join(part.text for part in self.content or ())
        return self


class ChatRequest(Common, CreateChatCompletionRequest):  # type: ignore[misc]
    messages: list[RequestMessage] = Field(min_length=1)  # type: ignore[assignment]
    max_tokens: int | None = Field(
        None, validation_alias=AliasChoices("max_completion_tokens", "max_tokens")
    )
    top_logprobs: Alternatives | None = None

    @property
    def alternatives(self) -> int | None:
        return (self.top_logprobs or 0) if self.logprobs else None

    @model_validator(mode="before")
    @classmethod
    def _schema_as_upstream_takes_it(cls, body: dict[str, Any]) -> dict[str, Any]:
        match body.get("response_format"):
            case {"type": "json_schema", "json_schema": {"schema": schema}}:
                body["response_format"] = {"type": "json_object", "schema": schema}
        return body


def parse(data: bytes, kind: type[Body]) -> Body:
    try:
        body = msgspec.json.decode(data, type=dict[str, Any])
        return kind.model_validate({key: value for key, value in body.items() if value is not None})
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(400, f"the body is not a JSON object: {error}") from None
    except RecursionError:
        raise Refusal(400, "the body is nested too deeply") from None
    except ValidationError as error:
        faults = [(".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()[:3]]
        lines = (f"{at}: {why}" if at else why.removeprefix("Value error, ") for at, why in faults)
        raise Refusal(400, "; ".join(lines)) from None
