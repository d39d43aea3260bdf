"""Generations that are written as they run."""

import threading

import pytest
from msgspec.structs import replace

from npast.pipeline import health
from npast.record import Prompt
from npast.store import Store, StoreSink, encoding, writer
from npast.store import sink as sinking
from tests.support import agents
from tests.support.records import make_generation, make_token


@pytest.fixture
def sink(db):
    sink = StoreSink(db, 1024)
    yield sink
    sink.close(None)


def grow(sink, generation, count, **fields):
    running = replace(generation, outcome="running", tokens=generation.tokens[:count], **fields)
    sink.progress(running, ())
    sink.flush()
    return running


def test_each_state_reads_back_and_a_token_is_encoded_once(db, sink, monkeypatch):
    encoded = []

    def to_json(value, plain=encoding.to_json):
        encoded.extend(value if isinstance(value, list) else ())
        return plain(value)

    monkeypatch.setattr(encoding, "to_json", to_json)
    generation = make_generation(1000)
    for count in (0, 240, 240, 480, 900):
        running = grow(sink, generation, count)
        assert Store(db).get("last") == running
    sink.finish(generation)
    sink.flush()
    assert Store(db).get("last") == generation
    assert encoded == generation.tokens


def test_a_slow_answer_whose_positions_are_settled_at_its_end(db, sink):
    generation = make_generation(200, capture="http")
    for count in (1, 2, 30, 60, 61, 150, 200):
        running = grow(sink, generation, count)
        assert Store(db).get("last", start=count // 2).tokens == running.tokens[count // 2 :]
    tokens = [replace(t, n_past=None) if t.index > 100 else t for t in generation.tokens]
    sink.finish(settled := replace(generation, tokens=tokens))
    sink.flush()
    assert Store(db).get("last") == settled


def test_a_prompt_that_comes_late_and_the_progress_through_it(db, sink):
    (generation,) = agents.session(1, 1)
    store, prompt = Store(db), generation.prompt
    grow(sink, generation, 0, prompt=Prompt())
    grow(sink, generation, 0, prompt=Prompt(text="as the request had it"))
    assert store.summaries()[0].preview == "as the request had it"
    for processed in (0, 2048):
        running = grow(sink, generation, 0, prompt=replace(prompt, processed=processed))
        assert store.get("last") == running
        (summary,) = store.summaries(search=generation.prompt_text[-30:])
        assert (summary.processed, summary.prompt_count) == (processed, 3000)
    assert store.summaries(search="as the request") == []
    grow(sink, generation, 1)
    assert (store.summaries()[0].processed, store.summaries()[0].token_count) == (None, 1)


def test_the_preview_is_the_last_question_however_far_back(db, sink):
    call = "<|im_start|>assistant\ncall<|im_end|><|im_start|>tool\n" + "result " * 20_000
    text = f"<|im_start|>system\nBe brief.<|im_end|><|im_start|>user\nFix it<|im_end|>{call}"
    grow(sink, make_generation(prompt=Prompt(text=text)), 0)
    assert Store(db).summaries()[0].preview == "Fix it"


@pytest.fixture
def stall(monkeypatch):
    """Call it to hold the store's thread in its next write; it returns what lets that go."""
    entered, released = threading.Event(), threading.Event()

    def write(self, entries, plain=writer.Writer.write):
        entered.set()
        released.wait(60)
        plain(self, entries)

    def begin(sink):
        monkeypatch.setattr(writer.Writer, "write", write)
        sink.finish(make_generation(id="first"))
        assert entered.wait(60)
        return released.set

    return begin


def test_eight_long_answers_that_end_together_are_all_stored(db, sink, stall):
    tokens = [make_token(index, top_k=0) for index in range(32_000)]
    answers = [make_generation(tokens=tokens) for _ in range(8)]
    release = stall(sink)
    for answer in answers:
        sink.finish(answer)
    release()
    sink.flush()
    assert [(s.outcome, s.token_count) for s in Store(db).summaries(limit=8)] == [
        ("ok", 32_000)
    ] * 8
    assert health.dropped() == {}


def test_a_full_queue_drops_whole_generations_and_never_just_an_end(db, stall, monkeypatch):
    monkeypatch.setattr(sinking, "QUEUE_TOKENS", 10)
    monkeypatch.setattr(sinking, "_RECOVERY_SECONDS", 0)
    sink = StoreSink(db, 1024)
    seen, unseen = make_generation(100, id="seen"), make_generation(100, id="unseen")
    grow(sink, seen, 10)
    release = stall(sink)
    sink.start(replace(unseen, outcome="running", tokens=[]))
    sink.finish(unseen)
    sink.finish(seen)
    release()
    sink.close(None)
    assert [(s.id, s.outcome) for s in Store(db).summaries()] == [("first", "ok"), ("seen", "ok")]
    assert health.dropped() == {("store", "generations"): 1}


def test_one_that_outgrows_the_store_is_dropped_and_not_left_as_interrupted(db):
    (generation,) = agents.session(1, 1, first=10, answer=8000)
    sink = StoreSink(db, 1)
    grow(sink, generation, 10)
    assert Store(db).count() == 1
    sink.finish(generation)
    sink.close(None)
    assert (Store(db).count(), health.dropped()) == (0, {("store", "generations"): 1})
