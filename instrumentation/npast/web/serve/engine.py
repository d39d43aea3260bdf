"""One model, and one thread that gives it to requests in their order of arrival."""

import asyncio
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llama_cpp
from llama_cpp import Llama
from llama_cpp.server.model import LlamaProxy
from llama_cpp.server.settings import ModelSettings

from npast.errors import UserError
from npast.pipeline.recorder import Recorder, Recording
from npast.protocol.settings import storable
from npast.record import Failure, Outcome, model_name
from npast.sources.python import patches
from npast.sources.python.call import Call
from npast.sources.python.model import model_of
from npast.web.bodies import Refusal
from npast.web.serve.requests import Common
from npast.web.serve.unread import keep_unread

# Runs on the engine's thread, and gives the response or its chunks.
Work = Callable[[Call], Iterable[dict[str, Any]]]


class _Cancelled(BaseException):
    """Unwinds the engine's loop. No `except Exception` on the way may stop it."""


class Job:
    """A request's place in the queue. Its output is buffered, so a slow reader holds up nobody."""

    def __init__(self, call: Call, recording: Recording, body: Common, work: Work) -> None:
        self._call = call
        self._body = body
        self._recording = recording
        self._work = work
        self._loop = asyncio.get_running_loop()
        self._output: asyncio.Queue[dict[str, Any] | Refusal | None] = asyncio.Queue()
        self._stopped: Outcome | None = None
        self.future: Future[None] = Future()

    async def next(self) -> dict[str, Any] | Refusal | None:
        """The next part of the answer. A refusal or `None` is the last."""
        return await self._output.get()

    def cancel(self, outcome: Outcome = "cancelled") -> None:
        if not self._stopped and not self.future.done():
            self._stopped = outcome
            if self.future.cancel():
                self._finish(outcome)
            self._output.put_nowait(Refusal(503, "the server is stopping"))

    def run(self) -> None:
        call, last = self._call, None
        call.checkpoint = self._checkpoint
        self._recording.admit()
        try:
            with patches.within(call), self._following_the_prompt():
                for part in self._work(call):
                    self._put(part)
        except _Cancelled:
            self._finish(self._stopped or "cancelled")
        except Exception as error:
            last = self._fail(error)
        else:
            call.end()
        self._put(last)

    @contextmanager
    def _following_the_prompt(self) -> Iterator[None]:
        """A long prompt is one step of the library's, so look between its batches."""
        llama, generation = self._call.llama, self._call.generation
        context, prompt, decode = llama._ctx, generation.prompt, llama._ctx.decode

        def step(batch: Any) -> None:
            if prompt.processed:
                self._checkpoint()
            decode(batch)
            done = llama.n_tokens + batch.n_tokens()
            prompt.processed = done if done < (prompt.count or 0) else None

        context.decode = step  # type: ignore[method-assign]
        try:
            yield
        finally:
            del context.decode

    def _finish(self, outcome: Outcome) -> None:
        keep_unread(self._call.generation, self._body, self._call.llama)
        self._recording.finish(outcome)

    def _fail(self, error: Exception) -> Refusal:
        generation = self._call.generation
        keep_unread(generation, self._body, self._call.llama)
        if generation.prompt.count is None and not isinstance(error, ValueError):
            # Nothing has reached the model, so the request is at fault: its template raised, say.
            failure = Failure(type=type(error).__name__, message=storable(str(error)))
            self._recording.finish("rejected", failure)
        self._call.end(error)
        if sent := generation.prompt.original_count:
            return Refusal(
                400,
                f"the prompt has {sent} tokens, and the context holds {generation.runtime.n_ctx}. "
                "Shorten it, or start the server with a larger --n-ctx.",
                "context_length_exceeded",
            )
        return Refusal(400 if generation.outcome == "rejected" else 500, storable(str(error)))

    def _checkpoint(self) -> None:
        if self._stopped:
            raise _Cancelled

    def _put(self, part: dict[str, Any] | Refusal | None) -> None:
        if not self._stopped:
            self._loop.call_soon_threadsafe(self._output.put_nowait, part)


class ServedModel:
    def __init__(self, path: Path, recorder: Recorder, max_waiting: int, **settings: Any) -> None:
        """`settings` are those of llama-cpp-python's `ModelSettings`."""
        self.name = model_name(str(path))
        self.recorder = recorder
        self.proxy = _load(path, self.name, settings)
        self.llama: Llama = self.proxy()
        self._max_waiting = max_waiting
        self._jobs: set[Job] = set()
        self._thread = ThreadPoolExecutor(1, "npast-engine")
        patches.patch(recorder)
        self.llama._init_sampler = _checking_grammar(self.llama)  # type: ignore[method-assign]
        recorder.expect(self.name)

    def describe(self) -> str:
        runtime = model_of(self.llama).runtime
        loaded = f"loaded {self.name}, a context of {runtime.n_ctx} tokens"
        if runtime.gpu_devices == 0:
            return f"{loaded}, on the CPU (this llama-cpp-python has no GPU to use)"
        if runtime.gpu_layers is None:
            return loaded
        return f"{loaded}, {runtime.gpu_layers} of {runtime.n_layers} layers on the GPU"

    def submit(self, recording: Recording, body: Common, work: Work) -> Job:
        if len(self._jobs) > self._max_waiting:
            raise Refusal(429, f"the queue is full: {self._max_waiting} requests are waiting")
        top_k = max(body.alternatives or 0, self.recorder.top_k)
        job = Job(Call(self.llama, recording, top_k, eager=True), recording, body, work)
        self._jobs.add(job)
        job.future = self._thread.submit(job.run)
        job.future.add_done_callback(lambda _: self._jobs.discard(job))
        return job

    def interrupt_all(self) -> None:
        for job in list(self._jobs):
            job.cancel("interrupted")

    def close(self) -> None:
        self.interrupt_all()
        self._thread.shutdown()
        patches.unpatch()


def _load(path: Path, name: str, settings: dict[str, Any]) -> LlamaProxy:
    # Upstream's defaults keep every row of logits, lock the model in memory and log each request.
    own: dict[str, Any] = {
        "model_alias": name,
        "logits_all": False,
        "use_mlock": False,
        "verbose": False,
    }
    given = {key: value for key, value in settings.items() if value is not None}
    try:
        # Unlike the constructor, this does not read variables such as SEED or CACHE.
        proxy = LlamaProxy([ModelSettings.model_construct(model=os.fspath(path), **own | given)])
        if (chat_format := given.get("chat_format")) and chat_format not in proxy()._chat_handlers:
            llama_cpp.llama_chat_format.get_chat_completion_handler(chat_format)
    except ValueError as error:
        raise UserError(
            f"cannot load {path}: {error}. The file may be cut short or too new for this "
            "llama-cpp-python. If memory ran out, lower --n-ctx or --n-gpu-layers."
        ) from None
    except llama_cpp.llama_chat_format.LlamaChatCompletionHandlerNotFoundException as error:
        raise UserError(f"--chat-format: {error}") from None
    return proxy


def _checking_grammar(llama: Llama) -> Callable[..., Any]:
    """The library crashes the process on a grammar that does not parse, a schema's included."""
    original = llama._init_sampler

    @functools.wraps(original)
    def init_sampler(**settings: Any) -> Any:
        if grammar := settings.get("grammar"):
            source, root = grammar._grammar.encode(), grammar._root.encode()
            if not (
                sampler := llama_cpp.llama_sampler_init_grammar(llama._model.vocab, source, root)
            ):
                raise ValueError("the grammar does not parse, or has no rule named root")
            llama_cpp.llama_sampler_free(sampler)
        return original(**settings)

    return init_sampler
