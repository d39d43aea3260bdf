"""What the recorder promises a source, and what it promises a sink."""

import pickle
import threading
import time

from msgspec.structs import replace

from npast.pipeline import clock, health
from npast.pipeline.delivery import Delivery
from npast.pipeline.pipeline import LocalPipeline
from npast.pipeline.recorder import Recorder
from npast.protocol.chat import Reply
from npast.record import Generation, Piece, Prompt
from tests.support.processes import eventually
from tests.support.records import MemorySink, make_generation, make_token


def test_finishing_waits_for_no_sink():
    release, threads = threading.Event(), set()

    class Slow(MemorySink):
        def finish(self, generation):
            threads.add(threading.current_thread())
            release.wait()
            super().finish(generation)

    sink = Slow()
    recorder = Recorder(LocalPipeline([sink]))
    recorder.start(make_generation()).finish()
    assert sink.finished == []
    release.set()
    recorder.close()
    assert (len(sink.finished), threading.current_thread() in threads) == (1, False)


def test_a_sink_never_sees_a_record_change():
    sink = MemorySink()
    recorder = Recorder(LocalPipeline([sink]))
    recording = recorder.start(Generation(capture="engine"))
    recording.generation.prompt.count = 4
    recording.generation.tokens.append(make_token(0))
    eventually(lambda: sink.streamed)
    recording.finish()
    recording.generation.tokens.append(make_token(1))
    recorder.close()
    [started], [finished] = sink.started, sink.finished
    assert (started.prompt.count, started.tokens, started.outcome) == (None, [], "running")
    assert (finished.tokens, sink.streamed) == ([make_token(0)], [make_token(0)])


def test_messages_carry_all_that_analysis_needs_through_a_pickle(monkeypatch):
    handle = Delivery.handle
    monkeypatch.setattr(
        Delivery, "handle", lambda self, sent: handle(self, pickle.loads(pickle.dumps(sent)))
    )
    sink = MemorySink()
    recorder, messages = Recorder(LocalPipeline([sink])), []
    for question, answer in (("Who?", "Ada."), ("When?", "1843.")):
        messages = [*messages, {"role": "user", "content": question}]
        recording = recorder.start(make_generation(operation="chat", start_ns=len(messages)))
        recording.add_body({"messages": messages})
        recording.finish(reply=Reply(answer))
        messages = [*messages, {"role": "assistant", "content": answer}]
    recorder.replay(make_generation(), only=sink.name)
    recorder.close()
    first, second, _ = sink.finished
    assert (second.continues, second.new_text) == (first.id, "When?")


def test_a_step_of_the_wall_clock_changes_no_duration(monkeypatch):
    monkeypatch.setattr(clock, "_epoch_ns", 0)
    recorder, wall = Recorder(LocalPipeline([])), time.time_ns
    first = recorder.start(Generation(capture="engine"))
    monkeypatch.setattr(time, "time_ns", lambda: wall() - 3600 * 10**9)
    first.finish()
    second = recorder.start(Generation(capture="engine"))
    recorder.close()
    assert 0 <= first.generation.end_ns - first.generation.start_ns < 60 * 10**9
    assert second.generation.start_ns < first.generation.start_ns - 3500 * 10**9


def test_a_prompt_is_compared_with_the_last_that_reached_its_slot_and_holds_none_of_its_text():
    def asking(first, **fields):
        pieces = [Piece(id=first, text=f"<{first}>"), *(Piece(id=n, text="a") for n in range(600))]
        return replace(
            make_generation(), prompt=Prompt(count=601, cached=0, tokens=pieces), **fields
        )

    sink = MemorySink()
    recorder, earlier = Recorder(LocalPipeline([sink])), asking(7001)
    for generation in (earlier, asking(7002, tokens=[]), asking(7003)):
        recorder.start(generation).finish()
    recorder.replay(asking(7004), analysed=True)
    recorder.close()
    _, queued, later, stored = sink.finished
    assert (queued.prompt.divergence, stored.prompt.divergence, stored.findings) == (None, None, [])
    assert (later.prompt.divergence.previous_id, later.prompt.divergence.index) == (earlier.id, 0)
    assert "<7001>" not in repr(later)


def test_behind_a_hung_sink_the_bodies_of_requests_count_towards_the_bound():
    release = threading.Event()

    class Hung(MemorySink):
        def start(self, generation):
            release.wait()

    sink, body_bytes = Hung(), 5_000_000
    recorder = Recorder(LocalPipeline([sink]))
    for _ in range(100):
        recorder.start(make_generation(), body={}, body_bytes=body_bytes).finish()
    release.set()
    recorder.close()
    assert 0 < len(sink.finished) * body_bytes <= 125_000_000
    assert health.dropped() == {("pipeline", "generations"): 100 - len(sink.finished)}
