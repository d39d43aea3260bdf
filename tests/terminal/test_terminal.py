import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from npast.assembly import build_recorder
from npast.pipeline.options import Options
from npast.record import (
    Alternative,
    Drafts,
    Failure,
    Finding,
    Generation,
    Piece,
    Prompt,
    Shift,
    TimeSpent,
)
from npast.terminal import results, words
from npast.terminal.live import LiveView, Shown, has_news
from npast.terminal.page import text_page, token_page
from npast.terminal.screen import Screen, columns
from tests.support.processes import eventually
from tests.support.records import make_generation, make_token

STYLE = re.compile(r"\x1b\[[0-9;]*m")


def screen(terminal=False, width=80):
    colours = "256" if terminal else None
    console = Console(
        file=io.StringIO(), force_terminal=terminal, width=width, color_system=colours
    )
    return Screen(console)


def test_a_line_has_the_place_the_marked_choice_and_the_others_in_percent():
    top = Alternative(id=1, text=" The", prob=0.5188), Alternative(id=2, text=" Sky", prob=0.4731)
    token = make_token(0, id=2, text=" Sky", prob=0.4731, rank=2, n_past=13, top=top)
    lines = list(token_page(screen(), make_generation(prompt_count=2, tokens=[token])))
    assert lines[1:5] == [
        "Prompt  2 tokens",
        "  ' the' 100  ' train' 101",
        "    # n_past     id   chosen          prob rank  alternatives",
        "    0     13      2 ▸ ' Sky'         47.3%   #2  51.9% ' The'",
    ]


@pytest.mark.parametrize(
    ("piece", "label"),
    [
        (Piece(text="\n"), r"'\n'"),
        (Piece(text="\\n"), r"'\\n'"),
        (Piece(text="\x1b[2J"), r"'\x1b[2J'"),
        (Piece(text="\u202e"), r"'\u202e'"),
        (Piece(text="\\xf0\\x9f", hex="f09f"), r"'\xf0\x9f'"),
        (Piece(text="[bold]鐵"), "'[bold]鐵'"),
        (Piece(text="<|im_end|>", special=True), "<|im_end|>"),
    ],
)
def test_a_piece_is_escaped_exactly_once(piece, label):
    assert words.label(piece) == label


@given(st.text(st.sampled_from("\x1b\x9b\x07\r\x08\u202e\u2028]0;a \n")), st.booleans())
def test_no_text_can_act_on_the_terminal(text, terminal):
    top = (Alternative(text=text, prob=0.1),)
    generation = make_generation(
        id=text,
        model=text,
        route=text,
        error=Failure(type=text, message=text),
        prompt=Prompt(tokens=(Piece(text=text), Piece(text=text, special=True))),
        tokens=[make_token(0, text=text, top=top), make_token(1, text=None, merged_text=text)],
        findings=[Finding(code=text, message=text, remedy=text, excerpt=text, token_index=0)],
        notes=[text],
    )
    generation.settings.stop = (text,)
    for page in (token_page, text_page):
        for line in page(screen(terminal), generation):
            assert (STYLE.sub("", line) if terminal else line).isprintable()


@pytest.mark.parametrize("width", [60, 80, 100, 160])
def test_lines_fit_the_terminal(width):
    generation = make_generation(20, prompt_count=50, top_k=20, start_ns=None)
    lines = [STYLE.sub("", line) for line in token_page(screen(True, width), generation)]
    assert max(map(columns, lines)) <= width


def test_the_answer_reads_as_text_shaded_and_marked():
    tokens = [
        make_token(0, text="a", prob=0.9),
        make_token(1, text="\\xc3", hex="c3", prob=0.9),
        make_token(2, text="\\xa9", hex="a9", prob=0.01),
        make_token(3, id=None, text=None, prob=None, missing=True),
    ]
    generation = make_generation(tokens=tokens, shifts=[Shift(token_index=3)])
    assert "  aé⟦↺⟧◌" in list(text_page(screen(), generation))
    assert any(
        "  a\x1b[38;5;231;48;5;125mé" in line for line in text_page(screen(True), generation)
    )


def test_tokens_print_while_the_generation_runs(capsys):
    recorder = build_recorder(Options(console="tokens"))
    recording = recorder.start(Generation(capture="engine"))
    recording.generation.tokens.append(make_token(0))
    eventually(lambda: "▸ ' the'" in capsys.readouterr().out)
    recording.finish()
    recorder.close()
    assert capsys.readouterr().out.startswith("Result  ok")


def test_a_prompt_that_was_given_up_says_how_far_it_got():
    prompt = Prompt(count=50_000, cached=100, processed=18_432)
    generation = make_generation(0, prompt=prompt, outcome="cancelled", finish_reason=None)
    assert "50,000 in (100 cached, 18,432 processed)" in results.summary(screen(), generation)
    for page in (text_page, token_page):
        assert "18,432 of 50,000 prompt tokens processed" in "".join(page(screen(), generation))


def test_a_live_turn_goes_without_the_history_that_was_cached():
    pieces = tuple(Piece(text="old" if at < 300 else "new") for at in range(310))
    generation = make_generation(prompt=Prompt(count=310, cached=300, tokens=pieces))
    live = "".join(LiveView(screen()).finish(Shown(), generation))
    assert (live.count("'old'"), live.count("'new'")) == (0, 10)
    assert "".join(token_page(screen(), generation)).count("'old'") == 300


def test_a_long_prompt_shows_its_progress_in_a_few_lines():
    view, shown, lines = LiveView(screen()), Shown(), []
    for processed in range(0, 50_000, 512):
        prompt = Prompt(count=50_000, cached=0, processed=processed)
        if has_news(shown, generation := make_generation(0, prompt=prompt, outcome="running")):
            lines += view.progress(shown, generation, [])
    assert len(lines) == 2 + 9
    assert lines[-1].endswith("45,056 of 50,000 prompt tokens processed")


def test_the_summary_has_the_largest_parts_and_the_result_has_all():
    spent = TimeSpent(queue=0, prompt=840, decode=3610, others=8650, server=9)
    generation = make_generation(time_spent=spent, drafts=Drafts(proposed=480, accepted=12))
    assert results.summary(screen(), generation).endswith(
        "ok (stop)  others 8.65 s, decode 3.61 s  12 of 480 draft tokens accepted"
    )
    assert list(results.result(screen(), generation)) == [
        "Result  ok (stop) · 3 tokens · 200.0 tokens/s · 12 of 480 draft tokens accepted",
        "Time    others 8.65 s (66%) · decode 3.61 s (28%) · prompt 840 ms (6%) · server 9.0 ms",
    ]


@pytest.mark.parametrize("spent", [None, TimeSpent(), TimeSpent(server=0)])
def test_without_an_account_the_result_has_the_phases(spent):
    generation = make_generation(time_spent=spent)
    assert results.summary(screen(), generation).endswith("ok (stop)")
    [line] = results.result(screen(), generation)
    assert line.endswith("queue 5.0 ms · prompt 5.0 ms · predict 10 ms")


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            [(20 + n // 50 * 15, None) for n in range(100)],
            "20 ms at n_past 9 · 35 ms at n_past 99",
        ),
        (
            [(20, None)] * 60 + [(30, 2)] * 39 + [(900, 3)],
            "20 ms at n_past 7 · 20 ms at n_past 61 · 20 ms alone · 30 ms in a batch of 2",
        ),
        ([(44, 4), (44, 4), (900, 4), (44, 4)], "44 ms at n_past 6 · 44 ms in a batch of 4"),
    ],
    ids=["long context", "batched later", "short"],
)
def test_steps_tell_a_long_context_from_a_batch(steps, expected):
    tokens = [
        make_token(index, step_us=ms * 1000, batch=batch)
        for index, (ms, batch) in enumerate([(5000, None), *steps])
    ]
    assert f"Step    {expected}" in text_page(screen(), make_generation(tokens=tokens))
