"""Orders of events that a real server gives too rarely to wait for, and frames that none gives."""

import struct
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npast.pipeline import clock, health
from npast.protocol import frames
from npast.protocol.frames import Kind
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.updates import Update
from npast.record import Failure, Generation, from_json, to_json
from npast.sources.tap import filling
from npast.sources.tap.claims import Claim, SentRequest
from npast.sources.tap.reader import TapReader

SECOND = 10**9
WORDS = {"Y": "Yes", "_": " Yes", "N": "No", "O": "None"}
PIECES = [WORDS.get(chr(code), chr(code)).encode() for code in range(128)]


class Engine:
    """Writes frames for a vocabulary of letters and `WORDS`, on a clock of its own."""

    def __init__(self):
        self.reader, self.now, self.steps, self.done = TapReader(), SECOND, 0, []
        pieces = b"".join(struct.pack("=H", len(piece) << 2) + piece for piece in PIECES)
        self.frame(Kind.VOCABULARY, struct.pack("=i", 128) + pieces)

    def frame(self, kind, body, after_loss=False, version=frames.VERSION):
        self.now += 1000
        header = frames.HEADER.pack(len(body), kind, version, after_loss, self.now)
        self.reader.read(header + body, self.now)

    def request(self, prompt, operation="text_completion", epoch_ns=None):
        def decided(copy):
            filling.complete(copy, self.reader.tasks.vocabulary)
            self.done.append(claim)

        request = SentRequest(self.now, epoch_ns or clock.epoch_ns(), [ids(prompt)])
        claim = Claim(Answer(Generation(capture="engine", operation=operation)), request)
        self.reader.expect(claim, decided)
        return claim

    def batch(self, seq, first, text, done=True):
        self.frame(Kind.DECODE, struct.pack("=Q3i", 1, seq, first, len(text)) + ids(text))
        if done:
            self.frame(Kind.DECODED, struct.pack("=i", 0))

    def prompt(self, seq, text, chain=None):
        self.frame(Kind.PROMPT, struct.pack("=QQ", chain or 100 + seq, 7 + seq) + ids(text))
        self.batch(seq, len(text) - 1, text[-1])

    def step(self, seq, pos, text, chain=None, prob=0.5, **settings):
        self.steps += 1
        for at, letter in enumerate(text):
            place = struct.pack(
                "=QQ5i3q", chain or 100 + seq, 1, seq, pos + at, ord(letter), self.steps, 1, 0, 0, 0
            )
            self.frame(Kind.TOKEN, place + struct.pack("=3i2f", 1, 0, 1, prob, 1), **settings)

    def task(self, seq, prompt, text, **settings):
        self.prompt(seq, prompt)
        for at, letter in enumerate(text):
            self.step(seq, len(prompt) - 1 + at, letter, **settings)

    def end(self, claim, text=None, count=None, **fields):
        if text is not None:
            update = Update(texts={"content": text}, final=True, count=count or len(text), **fields)
            claim.answer.add(update)
        claim.request.ended_ns = self.now
        self.wait(0)

    def wait(self, seconds):
        self.now += seconds * SECOND
        self.reader.settle(self.now)


def ids(text):
    return array("i", map(ord, text)).tobytes()


def spelled(claim):
    return "".join(token.text or "?" for token in claim.answer.generation.tokens)


def test_identical_prompts_wait_for_their_answers():
    engine = Engine()
    first, second = engine.request("hi"), engine.request("hi")
    engine.task(0, "hi", "abc")
    engine.task(1, "hi", "abd")
    engine.wait(0)
    assert (spelled(first), spelled(second)) == ("", "")
    engine.end(first, "abd")
    engine.wait(0)
    assert (spelled(first), spelled(second)) == ("abd", "abc")


def test_a_request_that_is_still_being_tokenised_does_not_take_an_unrecorded_ones_task():
    engine = Engine()
    claim = engine.request("own")
    claim.request.prompts = [None]
    engine.prompt(0, "secret")
    engine.step(0, 5, "x")
    engine.reader.settle(engine.now)
    assert (claim.task, list(claim.answer.generation.prompt.tokens)) == (None, [])
    claim.request.prompts = [ids("own")]
    engine.prompt(1, "own")
    engine.step(1, 2, "y")
    engine.reader.settle(engine.now)
    assert (claim.answer.generation.prompt_text, claim.answer.generation.answer_text) == (
        "own",
        "y",
    )
    assert [task.prompt for task in engine.reader.take_unclaimed()] == [ids("secret")]


def test_a_short_answer_does_not_take_the_task_of_a_longer_twin():
    engine = Engine()
    short, long = engine.request("hi"), engine.request("hi")
    engine.task(0, "hi", "ab")
    engine.task(1, "hi", "ab")
    engine.end(short, "ab")
    engine.step(1, 3, "c")
    engine.end(long, "abc")
    engine.wait(0)
    assert (spelled(short), spelled(long), len(engine.done)) == ("ab", "abc", 2)


@pytest.mark.parametrize("operation", ["chat", "text_completion"])
@pytest.mark.parametrize("letters", ["NO", "ON", "Y_", "_Y"])
def test_a_word_is_not_taken_for_one_that_holds_it(operation, letters):
    engine = Engine()
    claims = [engine.request("hi", operation) for _ in letters]
    for seq, letter in enumerate(sorted(letters)):
        engine.task(seq, "hi", letter)
    for claim, letter in zip(claims, letters, strict=True):
        engine.end(claim, WORDS[letter], count=1)
    engine.wait(5)
    assert [spelled(claim) for claim in claims] == [WORDS[letter] for letter in letters]
    assert [claim.answer.generation.notes for claim in claims] == [[], []]


def test_where_a_parser_made_two_tokens_one_text_neither_answer_gets_one():
    engine = Engine()
    claims = [engine.request("hi", "chat") for _ in range(2)]
    engine.task(0, "hi", "_.")
    engine.task(1, "hi", "Y ")
    for claim in claims:
        engine.end(claim, "Yes", count=2)
    engine.wait(5)
    for generation in (claim.answer.generation for claim in claims):
        assert (generation.missing, generation.answer_text) == (2, "Yes")
        assert "told apart" in generation.notes[0]


def test_the_last_task_is_not_given_to_an_answer_that_disagrees_with_it():
    engine = Engine()
    first, second = engine.request("hi"), engine.request("hi")
    engine.task(0, "hi", "ab")
    engine.task(1, "hi", "cd")
    engine.end(second, "xy")
    engine.end(first, "ab")
    engine.wait(5)
    assert (spelled(first), spelled(second)) == ("ab", "??")


@pytest.mark.parametrize(("other", "kept"), [(0.5, 0.5), (0.6, None)])
def test_equal_answers_keep_only_what_their_tasks_share(other, kept):
    engine = Engine()
    twins = engine.request("hi"), engine.request("hi")
    engine.task(0, "hi", "ab")
    engine.task(1, "hi", "ab", prob=other)
    for twin in twins:
        engine.end(twin, "ab")
    engine.wait(5)
    for generation in (twin.answer.generation for twin in twins):
        assert (generation.answer_text, generation.tokens[0].prob) == ("ab", kept)
        assert (generation.slot, generation.settings.seed) == (None, None)
        assert generation.tokens[0].time_estimated
        assert "told apart" in generation.notes[0]
    assert health.dropped() == {}


def test_the_slot_tells_equal_answers_apart():
    engine = Engine()
    twins = engine.request("hi"), engine.request("hi")
    engine.task(0, "hi", "ab", prob=0.25)
    engine.task(1, "hi", "ab", prob=0.75)
    for twin, slot in zip(twins, (1, 0), strict=True):
        engine.end(twin, "ab", details={"id_slot": slot})
    assert [twin.answer.generation.tokens[0].prob for twin in twins] == [0.75, 0.25]
    assert [twin.answer.generation.settings.seed for twin in twins] == [8, 7]


@pytest.mark.parametrize("error", [None, Failure(type="server_error")])
def test_twins_that_end_in_silence_keep_their_prompt_and_their_common_start(error):
    engine = Engine()
    twins = engine.request("hi"), engine.request("hi")
    engine.task(0, "hi", "abc")
    engine.task(1, "hi", "axy")
    for twin in twins:
        twin.answer.error = error
        engine.end(twin)
    engine.wait(5)
    assert [(t.answer.generation.prompt_text, spelled(t)) for t in engine.done] == [("hi", "a")] * 2
    assert "told apart" in twins[0].answer.generation.notes[0]


def test_of_two_cancelled_twins_with_one_task_neither_gets_it():
    engine = Engine()
    twins = engine.request("hi"), engine.request("hi")
    engine.task(0, "hi", "abc")
    for twin in twins:
        engine.end(twin)
    engine.wait(5)
    assert [spelled(twin) for twin in engine.done] == ["", ""]
    assert [len(task.tokens) for task in engine.reader.take_unclaimed()] == [3]


def test_a_request_that_was_given_up_in_the_queue_is_no_twin_of_its_retry():
    engine = Engine()
    first = engine.request("ab")
    first.request.ended_ns = engine.now
    engine.request("ab")
    for seq in (0, 1):
        engine.prompt(seq, "ab")
        engine.step(seq, 1, "x")
    engine.reader.settle(engine.now + 60 * SECOND)
    assert (engine.done, first.answer.generation.notes) == ([first], [])


def test_a_retry_takes_over_the_progress_of_the_prompt_that_was_given_up():
    engine, text = Engine(), "abcdefghijkl"
    first = engine.request(text)
    engine.batch(0, 0, "abcd")
    engine.batch(0, 4, "efgh", done=False)
    engine.wait(0)
    assert first.answer.generation.prompt.processed == 4
    engine.end(first)
    engine.frame(Kind.DECODED, struct.pack("=i", 0))
    engine.wait(0)
    retry = engine.request(text)
    engine.batch(0, 8, "ij")
    engine.wait(0)
    prompts = [claim.answer.generation.prompt for claim in (first, retry)]
    assert [(prompt.cached, prompt.processed) for prompt in prompts] == [(0, 8), (8, 10)]


def test_after_an_image_positions_are_left_out_and_the_servers_counts_stand():
    engine = Engine()
    claim = engine.request("hi")
    engine.prompt(0, "hi")
    engine.step(0, 40, "a")
    engine.step(0, 41, "b")
    engine.end(claim, "ab", prompt_count=258, cached=0, prompt_ms=90.0)
    generation = claim.answer.generation
    assert [token.n_past for token in generation.tokens] == [None, None]
    assert (generation.prompt.count, generation.timings.prompt_ms) == (258, 90.0)
    assert "images" in generation.notes[0]


def test_a_step_of_the_wall_clock_moves_no_token():
    engine = Engine()
    claim = engine.request("hi", epoch_ns=3600 * SECOND)
    engine.task(0, "hi", "ab")
    engine.end(claim, "ab")
    assert claim.answer.generation.tokens[-1].time_ns == 3600 * SECOND + engine.now


def test_frames_of_another_version_are_not_read():
    engine = Engine()
    assert not engine.reader.other_version
    engine.frame(Kind.FREED, struct.pack("=Q", 1), version=0)
    assert engine.reader.other_version


def test_a_cancelled_request_that_the_server_begins_much_later_goes_to_nobody_else():
    engine = Engine()
    engine.end(engine.request("gone"))
    engine.wait(60)
    waiting = engine.request("hi")
    engine.task(0, "gone", "abc")
    engine.wait(0)
    engine.task(1, "hi", "xyz")
    engine.end(waiting, "xyz")
    assert spelled(waiting) == "xyz"


def test_rolled_back_drafts_count_once_and_those_past_the_end_not_at_all():
    engine = Engine()
    claim = engine.request("hi")
    engine.task(0, "hi", "a")
    engine.step(0, 2, "bcd")
    engine.wait(0)
    engine.frame(Kind.FREED, struct.pack("=Q", 100))  # The sampler is replaced by a copy.
    engine.step(0, 2, "bcdef", chain=555)
    engine.wait(0)
    engine.end(claim, "abcde")
    assert spelled(claim) == "abcde"
    assert [token.n_past for token in claim.answer.generation.tokens] == [2, 3, 4, 5, 6]


def test_after_lost_frames_the_rest_is_marked_missing():
    engine = Engine()
    claim = engine.request("hi")
    engine.task(0, "hi", "ab")
    engine.step(0, 3, "x", after_loss=True)  # Perhaps another request's.
    engine.end(claim, "abcd")
    generation = claim.answer.generation
    assert (spelled(claim), generation.missing, generation.answer_text) == ("ab??", 2, "abcd")


def test_a_token_whose_measures_are_cut_short_counts_as_lost_frames():
    engine = Engine()
    claim = engine.request("hi")
    engine.task(0, "hi", "ab")
    engine.frame(Kind.TOKEN, struct.pack("=QQ5i3q2i", 100, 1, 0, 3, 99, 3, 1, 0, 0, 0, 1, 0))
    engine.step(0, 4, "d")
    engine.end(claim, "abcd")
    assert spelled(claim) == "ab??"


NUMBERS = st.lists(st.integers(-2, 4) | st.integers(-(2**31), 2**31 - 1), max_size=16)
BODIES = st.binary(max_size=80) | NUMBERS.map(lambda numbers: array("i", numbers).tobytes())


@given(st.lists(st.tuples(st.integers(0, 10), BODIES), max_size=30), st.binary(max_size=40))
def test_no_frames_can_make_it_raise_or_hang_on_to_a_request(frames, garbage):
    engine = Engine()
    claim = engine.request("hi")
    engine.prompt(0, "hi", chain=1)
    for kind, body in frames:
        engine.frame(kind, body)
        engine.wait(0)
    engine.reader.read(garbage, engine.now)
    engine.end(claim, "ab")
    engine.wait(10)
    assert engine.done == [claim]
    assert len(from_json(to_json(claim.answer.generation)).tokens) >= 2
