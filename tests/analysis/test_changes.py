"""What changed in a prompt since the turn before."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from npast.analysis.changes import since_the_turn_before
from npast.analysis.edits import edits
from npast.errors import UserError
from npast.pipeline.redact import redact
from npast.record import Prompt
from tests.support.conversations import turn

START = [("system", "Be brief. It is 09:41."), ("user", "Fix it.")]
STEP = [("assistant", "Done."), ("tool", "12 passed")]


def told(before, after):
    changes = since_the_turn_before(after, lambda _: before).changes
    return [
        (c.what, c.kind, c.segments, *(p.text for p in c.passages if p.mark != "same"))
        for c in changes
    ]


def test_a_turn_that_only_adds_has_nothing_edited():
    assert told(turn(1, START), turn(2, START + STEP)) == [
        ("kept", None, 2),
        ("added", "assistant", 1, "<assistant>Done.<end>"),
        ("added", "tool", 1, "<tool>12 passed<end>"),
    ]


def test_a_changed_system_prompt_shows_the_words_and_keeps_the_rest():
    later = [("system", "Be brief. It is 09:42."), START[1], *STEP]
    assert told(turn(1, START), turn(2, later))[:2] == [
        ("edited", "system", 1, "41", "42"),
        ("kept", "user", 1),
    ]


def test_reasoning_that_does_not_come_back_is_an_edit_of_the_answer():
    found = told(turn(1, START, "<think>hm<done>Done."), turn(2, START + STEP))
    assert [change[:2] for change in found[1:]] == [("edited", "assistant"), ("added", "tool")]
    assert "<think>hm<done>" in found[1][3]


def test_dropped_messages_are_named_and_a_long_run_of_them_is_one_change():
    steps = [(role, f"{text} {n}") for n in range(9) for role, text in STEP]
    before = turn(1, START + steps)
    assert told(before, turn(2, START + steps[2:] + STEP))[1:4] == [
        ("removed", "assistant", 1, "<assistant>Done. 0<end>"),
        ("removed", "tool", 1, "<tool>12 passed 0<end>"),
        ("kept", None, 16),
    ]
    assert told(before, turn(2, START + steps[12:] + STEP))[1][:3] == ("removed", None, 12)


def test_prompts_without_segments_are_compared_whole():
    before = turn(1, START, prompt=Prompt(text="A: hi\nB:"))
    after = turn(2, START, prompt=Prompt(text="A: hi\nB: yes\nA: why?\nB:"))
    assert told(before, after) == [("kept", None, 1), ("added", None, 1, " yes\nA: why?\nB:")]
    after = turn(2, START, prompt=Prompt(text="A: ho\nB:"))
    assert told(before, after) == [("edited", None, 1, "hi", "ho")]


def test_an_edit_starts_at_the_token_that_differs():
    after = turn(2, [("system", "Be brief. It is 09:42."), START[1], *STEP])
    change = since_the_turn_before(after, lambda _: turn(1, START)).changes[0]
    assert after.prompt.tokens[change.start].text == "42"


def test_with_content_off_only_sizes_are_told():
    before, after = turn(1, START), turn(2, START + STEP)
    after.prompt = replace(after.prompt, shared=after.prompt.segments[2].end)
    assert told(redact(before), redact(after))[:2] == [("kept", None, 3), ("unknown", "tool", 1)]


def test_nothing_is_told_without_the_turn_before():
    def gone(_):
        raise UserError("no such generation")

    assert since_the_turn_before(turn(1, START), gone) is None
    assert since_the_turn_before(turn(2, START + STEP), gone) is None


@given(st.text("ab \n鐵", max_size=30), st.text("ab \n鐵", max_size=30))
def test_the_passages_of_short_texts_spell_both(old, new):
    passages = edits(old, new)
    assert "".join(p.text for p in passages if p.mark != "added") == old
    assert "".join(p.text for p in passages if p.mark != "removed") == new


def test_long_texts_give_short_passages():
    lines = [f"line {n}\n" for n in range(50_000)]
    changed = ["first\n", *lines[1:-1], "last\n"]
    assert sum(len(passage.text) for passage in edits("".join(lines), "".join(changed))) < 1000
