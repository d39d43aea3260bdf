"""Orders of events that a real server gives too rarely to wait for, and frames that none gives."""

import struct
from array import array

from hypothesis import given
from hypothesis import strategies as st

from npast.pipeline import health
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.updates import Update
from npast.record import Generation, from_json, to_json
from npast.sources.tap.matching import Seeker
from npast.sources.tap.reader import TapReader

SECOND = 10**9
LETTERS = b"".join(struct.pack("=H", 1 << 2) + bytes([code]) for code in range(128))


class Engine:
    """Writes frames for a vocabulary of letters, on a clock of its own."""

    def __init__(self):
        self.reader, self.now, self.done = TapReader(), SECOND, []
        self.frame(1, struct.pack("=6i", 128, 30, -1, 0, 1, 0) + LETTERS)

    def frame(self, kind, body, after_loss=False):
        self.now += 1000
        self.reader.read(
            struct.pack("=IHHq", len(body), kind, after_loss, self.now) + body, self.now
        )

    def request(self, prompt):
        seeker = Seeker(Answer(Generation(capture="engine")), self.now, {hash(ids(prompt))})
        self.reader.expect(seeker, lambda: self.done.append(seeker))
        return seeker

    def prompt(self, seq, text, chain=None):
        self.frame(3, struct.pack("=Q", chain or 100 + seq) + ids(text))

    def step(self, seq, pos, text, chain=None, **settings):
        self.frame(4, struct.pack("=Q3i", 1, seq, pos, len(text)), **settings)
        for at, letter in enumerate(text):
            self.frame(5, struct.pack("=QQiii", chain or 100 + seq, 1, seq, pos + at, ord(letter)))

    def run(self, seq, prompt, text):
        self.prompt(seq, prompt)
        for at, letter in enumerate(text):
            self.step(seq, len(prompt) - 1 + at, letter)

    def end(self, seeker, text=None):
        if text is not None:
            seeker.answer.add(Update(texts={"content": text}, final=True, count=len(text)))
        seeker.ended_ns = self.now
        self.wait(0)

    def wait(self, seconds):
        self.now += seconds * SECOND
        self.reader.settle(self.now)


def ids(text):
    return array("i", map(ord, text)).tobytes()


def spelled(seeker):
    return "".join(token.text or "?" for token in seeker.answer.generation.tokens)


def test_identical_prompts_wait_for_their_answers():
    engine = Engine()
    first, second = engine.request("hi"), engine.request("hi")
    engine.run(0, "hi", "abc")
    engine.run(1, "hi", "abd")
    engine.wait(0)
    assert (spelled(first), spelled(second)) == ("", "")
    engine.end(first, "abd")
    engine.wait(0)
    assert (spelled(first), spelled(second)) == ("abd", "abc")


def test_a_short_answer_does_not_take_the_run_of_a_longer_twin():
    engine = Engine()
    short, long = engine.request("hi"), engine.request("hi")
    engine.run(0, "hi", "ab")
    engine.run(1, "hi", "ab")
    engine.end(short, "ab")
    engine.step(1, 3, "c")
    engine.end(long, "abc")
    engine.wait(0)
    assert (spelled(short), spelled(long), len(engine.done)) == ("ab", "abc", 2)


def test_twins_cancelled_in_silence_get_no_tokens_rather_than_each_others():
    engine = Engine()
    twins = engine.request("hi"), engine.request("hi")
    engine.run(0, "hi", "abc")
    engine.run(1, "hi", "xyz")
    for twin in twins:
        engine.end(twin)
    engine.wait(5)
    engine.wait(5)
    assert [spelled(twin) for twin in engine.done] == ["", ""]
    assert "told apart" in twins[0].answer.generation.notes[0]
    assert health.dropped() == {("tap", "unmatched_answers"): 2}


def test_a_cancelled_request_that_the_server_begins_much_later_goes_to_nobody_else():
    engine = Engine()
    engine.end(engine.request("gone"))
    engine.wait(60)
    waiting = engine.request("hi")
    engine.run(0, "gone", "abc")
    engine.wait(0)
    engine.run(1, "hi", "xyz")
    engine.end(waiting, "xyz")
    assert spelled(waiting) == "xyz"


def test_rolled_back_drafts_count_once_and_those_past_the_end_not_at_all():
    engine = Engine()
    seeker = engine.request("hi")
    engine.run(0, "hi", "a")
    engine.step(0, 2, "bcd")
    engine.wait(0)
    engine.frame(7, struct.pack("=Q", 100))  # The sampler is replaced by a copy.
    engine.step(0, 2, "bcdef", chain=555)
    engine.wait(0)
    engine.end(seeker, "abcde")
    assert spelled(seeker) == "abcde"
    assert [token.n_past for token in seeker.answer.generation.tokens] == [2, 3, 4, 5, 6]


def test_after_lost_frames_the_rest_is_marked_missing():
    engine = Engine()
    seeker = engine.request("hi")
    engine.run(0, "hi", "ab")
    engine.step(0, 3, "x", after_loss=True)  # Perhaps another request's.
    engine.end(seeker, "abcd")
    generation = seeker.answer.generation
    assert (spelled(seeker), generation.missing, generation.answer_text) == ("ab??", 2, "abcd")


NUMBERS = st.lists(st.integers(-2, 4) | st.integers(-(2**31), 2**31 - 1), max_size=16)
BODIES = st.binary(max_size=80) | NUMBERS.map(lambda numbers: array("i", numbers).tobytes())


@given(st.lists(st.tuples(st.integers(0, 8), BODIES), max_size=30), st.binary(max_size=40))
def test_no_frames_can_make_it_raise_or_hang_on_to_a_request(frames, garbage):
    engine = Engine()
    seeker = engine.request("hi")
    engine.prompt(0, "hi", chain=1)
    for kind, body in frames:
        engine.frame(kind, body)
        engine.wait(0)
    engine.reader.read(garbage, engine.now)
    engine.end(seeker, "ab")
    engine.wait(10)
    assert engine.done == [seeker]
    assert len(from_json(to_json(seeker.answer.generation)).tokens) >= 2
