"""Each way that a call can end ends its record once, and reaches the caller unchanged."""

import gc
import inspect
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from npast.pipeline import health
from npast.pipeline.pipeline import LocalPipeline
from npast.pipeline.recorder import Recorder, Recording
from npast.pipeline.sink import Sink
from npast.sources.python import patches
from npast.sources.python.call import Call
from tests.support.processes import eventually

COUNT = "1, 2, 3,"


def outcomes(captured):
    return [generation.outcome for generation in captured]


def test_exhausted(llama, captured):
    stream = llama(COUNT, max_tokens=3, stream=True)
    assert inspect.isgenerator(stream)
    list(stream)
    stream.close()
    assert outcomes(captured) == ["ok"]


def test_left_after_its_last_chunk(llama, captured):
    for chunk in llama(COUNT, max_tokens=3, stream=True):
        if chunk["choices"][0]["finish_reason"]:
            break
    assert outcomes(captured) == ["ok"]


@pytest.mark.parametrize("reads", [0, 2])
def test_closed(llama, captured, reads):
    stream = llama(COUNT, temperature=0, stream=True)
    for _ in range(reads):
        next(stream)
    stream.close()
    stream.close()
    assert outcomes(captured) == ["cancelled"]
    assert len(captured[0].tokens) == reads


@pytest.mark.parametrize("reads", [0, 2])
def test_abandoned_in_a_cycle(llama, captured, reads):
    cycle = [llama.create_chat_completion([{"role": "user", "content": "Hi"}], stream=True)]
    cycle.append(cycle)
    for _ in range(reads):
        next(cycle[0])
    del cycle
    gc.collect()
    assert outcomes(captured) == ["cancelled"]


def test_abandoned_after_its_model_was_closed(load, captured, monkeypatch):
    monkeypatch.setattr(Recording, "_tick", lambda *_: None)  # So that the token is still unbuilt.
    llama = load()
    stream = llama(COUNT, stream=True)
    text = next(stream)["choices"][0]["text"]
    llama.close()
    del stream
    assert outcomes(captured) == ["cancelled"]
    assert captured[0].answer_text == text
    assert all(other.text for other in captured[0].tokens[0].top)


def test_tokens_reach_the_sinks_while_their_stream_is_open(llama):
    class Watching(Sink):
        def progress(self, generation, tokens):
            seen.extend(token.id for token in tokens)

    seen = []
    with closing(Recorder(LocalPipeline([Watching()]))) as recorder:
        patches.patch(recorder)
        try:
            with closing(llama.generate(llama.tokenize(COUNT.encode()))) as stream:
                ids = [next(stream), next(stream)]
                eventually(lambda: seen == ids)
        finally:
            patches.unpatch()


def test_read_from_one_thread_after_another(llama, captured):
    stream = llama(COUNT, max_tokens=4, temperature=0, stream=True)
    for _ in range(6):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(next, stream, None).result()
    assert [g.answer_text for g in captured] == [" 4, "]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("error", "outcome"), [(RuntimeError("boom"), "error"), (KeyboardInterrupt(), "cancelled")]
)
def test_failed_midway(llama, captured, stream, error, outcome):
    def fail_at_third(ids, _logits):
        if len(ids) == len(llama.tokenize(COUNT.encode())) + 2:
            raise error

    with pytest.raises(type(error)) as raised:
        list(llama(COUNT, temperature=0, stream=stream, stopping_criteria=fail_at_third))
    assert raised.value is error
    assert outcomes(captured) == [outcome]
    assert len(captured[0].tokens) == 3


def test_thrown_into(llama, captured):
    stream = llama(COUNT, stream=True)
    next(stream)
    with pytest.raises(OSError, match="mine"):
        stream.throw(OSError("mine"))
    assert (captured[0].outcome, captured[0].error.type) == ("error", "OSError")


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_does_not_fit_is_rejected(llama, captured, stream):
    with pytest.raises(ValueError, match="exceed context window"):
        list(llama(" a" * 600, stream=stream))
    assert outcomes(captured) == ["rejected"]
    assert (captured[0].prompt.original_count, captured[0].prompt_text) == (600, " a" * 600)


def test_wrong_arguments_raise_as_ever(llama, captured):
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        llama.create_completion(COUNT, colour="red")
    assert captured == []


def test_a_fault_in_the_capture_does_not_fail_the_call(llama, captured, monkeypatch):
    monkeypatch.setattr(health, "strict", False)
    monkeypatch.setattr(Call, "sampled", lambda *_: 1 / 0)
    assert llama(COUNT, max_tokens=2, temperature=0)["choices"][0]["text"] == " 4"
    assert health.dropped() == {("capture", "errors"): 2}


def test_tracing_keeps_no_model_alive(load, captured):
    llama = load()
    llama(COUNT, max_tokens=1)
    reference = weakref.ref(llama)
    del llama
    gc.collect()
    assert reference() is None
