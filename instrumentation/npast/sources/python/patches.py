"""Wrap the methods of `Llama`, reversibly. Results and exceptions pass through untouched."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic_ns
from typing import Any

from llama_cpp import Llama

from npast.pipeline import health
from npast.pipeline.recorder import Recorder
from npast.record import Operation
from npast.sources.python.call import Call, new_generation
from npast.sources.python.watcher import watch

Method = Callable[..., Any]

# `__call__` and `create_chat_completion_openai_v1` go through these.
_ENTRIES: dict[str, Operation] = {
    "create_completion": "text_completion",
    "create_chat_completion": "chat",
    "generate": "text_completion",
}


class _Thread(threading.local):
    call: Call | None = None


# Set only while the engine's code runs, never across a `yield`: streams move between threads.
_thread = _Thread()
_recorder: Recorder | None = None
_installed: dict[str, tuple[Method, Method]] = {}


def patch(recorder: Recorder) -> None:
    global _recorder
    _recorder = recorder
    steps = {"eval": _eval, "sample": _sample, "_init_sampler": _init_sampler}
    for name in (*_ENTRIES, *steps):
        if name not in _installed:
            original = getattr(Llama, name)
            wrap = steps.get(name) or functools.partial(_entry, name)
            wrapper = functools.wraps(original)(wrap(original))
            _installed[name] = original, wrapper
            setattr(Llama, name, wrapper)


def unpatch() -> None:
    global _recorder
    _recorder = None
    for name, (original, wrapper) in list(_installed.items()):
        # If another library has wrapped ours since, ours stays, and passes calls through.
        if getattr(Llama, name) is wrapper:
            setattr(Llama, name, original)
            del _installed[name]


@contextmanager
def within(call: Call) -> Iterator[None]:
    """What this thread asks of the call's model belongs to that call."""
    outer, _thread.call = _thread.call, call
    try:
        yield
    finally:
        _thread.call = outer


def _entry(name: str, original: Method) -> Method:
    signature = inspect.signature(original)

    def entry(llama: Llama, /, *args: Any, **kwargs: Any) -> Any:
        outer, recorder, call = _thread.call, _recorder, None
        # What another model does inside a decoding step, such as drafting, is no request.
        if recorder is None or (outer is not None and outer.decoding):
            return original(llama, *args, **kwargs)
        nested = outer is not None and outer.llama is llama
        with health.guard("capture"):
            if (arguments := _bind(signature, llama, args, kwargs)) is not None:
                call = outer if nested else _begin(recorder, llama, name)
                assert call is not None
                call.entered(name, arguments)
        if call is None:
            return original(llama, *args, **kwargs)
        try:
            with within(call):
                result = original(llama, *args, **kwargs)
        except BaseException as error:
            if not nested:
                call.end(error)
            raise
        if isinstance(result, Iterator) and (name == "generate" or not nested):
            stream = _follow(result, call, decoding=name == "generate", ends=not nested)
            next(stream)
            return stream
        if not nested:
            with health.guard("capture"):
                call.answered(result)
            call.end()
        return result

    return entry


def _bind(
    signature: inspect.Signature, llama: Llama, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any] | None:
    """`None` for arguments that the method itself is about to refuse."""
    try:
        bound = signature.bind(llama, *args, **kwargs)
    except TypeError:
        return None
    bound.apply_defaults()
    return bound.arguments


def _begin(recorder: Recorder, llama: Llama, name: str) -> Call:
    return Call(llama, recorder.start(new_generation(llama, name, _ENTRIES[name])), recorder.top_k)


def _follow(source: Any, call: Call, decoding: bool, ends: bool) -> Generator[Any, Any, Any]:
    """A true generator, as callers expect. It is advanced once before they get it, since one that
    never started would run no clean-up when it is closed or collected."""
    item = None
    try:
        while True:
            try:
                sent = yield item
            except GeneratorExit:
                getattr(source, "close", lambda: None)()
                raise
            except BaseException as thrown:
                if not hasattr(source, "throw"):
                    raise
                step = functools.partial(source.throw, thrown)
            else:
                step = source.__next__ if sent is None else functools.partial(source.send, sent)
            outer, _thread.call, call.decoding = _thread.call, call, decoding
            try:
                item = step()
            except StopIteration as stop:
                if ends:
                    call.end()
                return stop.value
            finally:
                _thread.call, call.decoding = outer, False
            if not decoding:
                with health.guard("capture"):
                    call.answered(item)
    except BaseException as error:
        if ends:
            call.end(error)
        raise


def _eval(original: Method) -> Method:
    def eval(llama: Llama, /, tokens: Sequence[int], *args: Any, **kwargs: Any) -> Any:
        call = _thread.call
        if call is None or call.llama is not llama:
            return original(llama, tokens, *args, **kwargs)
        if call.checkpoint:
            call.checkpoint()
        try:
            call.evaluating(tokens)
        except Exception as error:
            health.failed("capture", error)
        began_ns = monotonic_ns()
        try:
            return original(llama, tokens, *args, **kwargs)
        finally:
            call.samples.engine_ns += monotonic_ns() - began_ns

    return eval


def _init_sampler(original: Method) -> Method:
    def init_sampler(llama: Llama, /, *args: Any, **kwargs: Any) -> Any:
        sampler = original(llama, *args, **kwargs)
        call = _thread.call
        if call is not None and call.llama is llama:
            with health.guard("capture"):
                call.samples.watch = watch(sampler)
        return sampler

    return init_sampler


def _sample(original: Method) -> Method:
    def sample(llama: Llama, /, *args: Any, **kwargs: Any) -> Any:
        began_ns = monotonic_ns()
        id = original(llama, *args, **kwargs)
        call = _thread.call
        if call is not None and call.llama is llama:
            try:
                call.sampled(id, kwargs.get("idx"), began_ns)
            except Exception as error:
                health.failed("capture", error)
        return id

    return sample
