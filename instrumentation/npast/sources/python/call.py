"""Fill one record from what a `Llama` does during one call."""

import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from time import monotonic_ns
from typing import Any, get_args

import msgspec
from llama_cpp import Llama

from npast.native.rows import meter
from npast.pipeline import health
from npast.pipeline.recorder import Recording
from npast.protocol.calls import Calls, openai_calls
from npast.protocol.chat import Reply
from npast.protocol.json_access import Json, mapping, mappings, string
from npast.protocol.settings import read_settings, storable
from npast.record import Failure, FinishReason, Generation, Operation, Pieces, limit_reached
from npast.sources.python.model import drawn_seed, logits_address, model_of
from npast.sources.python.samples import Samples, open_recordings
from npast.sources.python.unread import keep_prompt

_TOO_LONG = re.compile(r"Requested tokens \((\d+)\) exceed context window")
_SEVERAL_PROMPTS = "The chat handler prompted the model more than once; this is the first prompt."


def new_generation(llama: Llama, route: str, operation: Operation) -> Generation:
    model = model_of(llama)
    return Generation(
        capture="engine",
        engine="llama-cpp-python",
        model=model.name,
        operation=operation,
        route=route,
        prob_kind="raw",
        runtime=model.runtime,
    )


def _chat_body(arguments: Mapping[str, Any]) -> Json:
    """A deep copy as plain data, since the caller goes on to change its lists."""
    body = {name: mappings(arguments.get(name)) for name in ("messages", "tools", "functions")}
    try:
        return mapping(msgspec.to_builtins(body, enc_hook=_text_or_nothing))
    except (TypeError, ValueError, RecursionError):
        return {}


def _text_or_nothing(value: object) -> str | None:
    return str(value) if isinstance(value, str) else None


class Call:
    """The outermost traced call on a model, and all that it calls in turn.

    Its tokens enter the record a moment late, unless it is `eager`.
    """

    def __init__(self, llama: Llama, recording: Recording, top_k: int, eager: bool = False) -> None:
        self.llama = llama
        self.generation = recording.generation
        self.decoding = False  # Inside `generate`, where drafts and logits processors run.
        self.checkpoint: Callable[[], None] | None = None  # Before each step; it may raise.
        self._recording = recording
        model = model_of(llama)
        self._pieces = model.pieces
        self._n_vocab = model.n_vocab
        self._measure = meter(model.n_vocab, top_k)
        self._cached: int | None = None
        self._prompts = 0
        self._content: list[str] = []
        self._calls = Calls()
        self._sent: object = None
        self._sampling = False
        self._eager = eager
        self.samples = Samples(llama, recording)
        self._note = self.samples.waiting.append
        self._open = open_recordings(llama)
        recording.deferred = self.samples.build

    def entered(self, method: str, arguments: Mapping[str, Any]) -> None:
        """Inner calls come later and know better, such as the grammar made from a schema."""
        self._sent = arguments.get("prompt", self._sent)
        if method == "create_chat_completion" and not self._recording.has_body:
            self._recording.add_body(_chat_body(arguments))
        if method == "generate":
            window = self.llama.last_n_tokens_size
            arguments = {**arguments, "seed": self.llama._seed, "repeat_last_n": window}
            self._prompts += 1
            if self._prompts == 2:
                self.generation.notes.append(_SEVERAL_PROMPTS)
        read_settings(arguments, self.generation.settings, "llama-cpp-python")

    def evaluating(self, tokens: Sequence[int]) -> None:
        prompt = self.generation.prompt
        if prompt.count is not None:
            return
        self._recording.admit()
        # A vision handler evaluates the prompt itself, in parts, before it calls `generate`.
        known = self.llama.n_tokens
        self._cached = known if self._cached is None else min(self._cached, known)
        if self.decoding:
            ids = [*self.llama.input_ids[:known].tolist(), *map(int, tokens)]
            # Spelled now, since the model may be closed before the sinks read the record.
            prompt.tokens = Pieces(array("i", ids), {id: self._pieces[id] for id in set(ids)})
            prompt.cached, prompt.count = self._cached, len(ids)

    def sampled(self, id: int, position: int | None, began_ns: int) -> None:
        """`position` is that of the row's own token. With drafts, `n_tokens` runs ahead of it."""
        now, llama, watch = monotonic_ns(), self.llama, self.samples.watch
        self.samples.engine_ns += now - began_ns
        if not self._sampling:
            self._begin_sampling()
        n_past = llama.n_tokens if position is None else position + 1
        address = logits_address(llama._ctx.ctx, n_past - 1 - llama.n_tokens)
        measures = b""
        if address and 0 <= id < self._n_vocab:
            measures = self._measure(address, id) + (watch.draw.raw if watch else b"")
        self._note((id, n_past, now, measures))
        if self._eager:
            self._recording.catch_up()

    def answered(self, response: object) -> None:
        """A response, or one chunk of it."""
        if isinstance(response, dict) and response.get("choices"):
            generation = self.generation
            generation.response_id = response.get("id")
            choice = response["choices"][0]
            message = mapping(choice.get("delta") or choice.get("message"))
            self._content.append(string(message.get("content")) or "")
            if message.get("tool_calls"):
                self._calls.add(openai_calls(message))
            given = choice.get("finish_reason")
            reason: Any = "tool_calls" if given == "function_call" else given
            if reason in get_args(FinishReason):
                generation.finish_reason = reason
                self._explain_ending()

    def end(self, error: BaseException | None = None) -> None:
        with health.guard("capture"):
            generation = self.generation
            self._recording.catch_up()
            self._open.discard(self._recording)
            reply = Reply("".join(self._content))
            generation.tool_calls = self._calls.whole()
            # `generate` never ends by itself: to stop reading is how its caller ends it.
            endless = generation.route == "generate"
            if endless and self.samples.ended:
                generation.finish_reason, generation.stop_cause = "stop", "end_token"
            if error is None or (
                isinstance(error, GeneratorExit)
                and (generation.finish_reason or (endless and generation.tokens))
            ):
                self._recording.finish(reply=reply)
            elif not isinstance(error, Exception):
                self._recording.finish("cancelled", reply=reply)
            else:
                if too_long := _TOO_LONG.match(str(error)):
                    generation.prompt.original_count = int(too_long[1])
                keep_prompt(generation, self._sent, self.llama)
                failure = Failure(type=type(error).__name__, message=storable(str(error)))
                refused = isinstance(error, ValueError) and generation.prompt.count is None
                self._recording.finish("rejected" if refused else "error", failure, reply)
            self._recording.wait_for_span()

    def _begin_sampling(self) -> None:
        self._sampling, self.samples.prompt_ns = True, self.samples.engine_ns
        if not self._eager:
            self._open.add(self._recording)
        if self.generation.settings.seed is None:
            self.generation.settings.seed = drawn_seed(self.llama)

    def _explain_ending(self) -> None:
        generation = self.generation
        self._recording.catch_up()
        if not generation.tokens:
            return
        if self.samples.ended:
            generation.stop_cause = "end_token"
        elif generation.finish_reason != "length" and any(
            stop in generation.answer_text for stop in generation.settings.stop
        ):
            generation.stop_cause = "stop_string"
        else:
            generation.stop_cause = limit_reached(generation)
