"""What turns have in common is stored once, and each of them stays whole."""

import random
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from npast.record import Piece, Pieces, Prompt
from npast.store import erase
from npast.store.parts import Cutter, join_pieces
from tests.support import agents
from tests.support.records import make_generation, store_all


def rows(db, table):
    with closing(sqlite3.connect(db)) as file:
        return file.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def with_pieces(pieces):
    return make_generation(prompt=Prompt(tokens=pieces))


@pytest.mark.parametrize("form", ["shared table", "own table", "text"])
def test_a_turn_costs_what_it_adds_though_sessions_alternate_and_npast_restarts(db, form):
    sessions = [agents.session(seed, 6, first=37_000, form=form) for seed in (1, 2)]
    turns = [turn for pair in zip(*sessions, strict=True) for turn in pair]
    store_all(db, turns[:2])
    first = db.stat().st_size
    store_all(db, turns[2:7])
    store = store_all(db, turns[7:])
    assert first > 500_000
    assert db.stat().st_size - first < 25_000 * len(turns[2:])
    assert list(store.generations()) == turns


def test_history_is_shared_after_a_start_that_changed(db):
    history = agents.codes(random.Random(1), 20_000)
    store_all(db, [with_pieces(Pieces(history, agents.VOCABULARY))])
    before = rows(db, "parts")
    store_all(db, [with_pieces(Pieces(history[:50] + history[3000:], agents.VOCABULARY))])
    assert before > 30
    assert rows(db, "parts") - before <= 5


def test_the_same_codes_under_another_table_keep_their_own_text(db):
    codes = agents.codes(random.Random(1), 2000)
    other = agents.VOCABULARY | {codes[900]: Piece(id=codes[900], text=" another model's")}
    tables = [agents.VOCABULARY, other, other, agents.VOCABULARY]
    generations = [with_pieces(Pieces(codes, table)) for table in tables]
    # This one agrees with both tables, and must not vouch for the rest of either.
    generations.insert(1, with_pieces(Pieces(codes[:1], other)))
    assert list(store_all(db, generations).generations()) == generations


PIECES = st.builds(
    Piece, id=st.none() | st.integers(-1, 3) | st.just(2**70), text=st.none() | st.text(max_size=2)
)


@settings(max_examples=40)
@given(st.lists(st.lists(st.tuples(PIECES, st.integers(1, 700)), max_size=5), max_size=4))
def test_any_prompts_come_back_and_are_cut_the_same_whatever_came_before(prompts):
    cutter = Cutter()
    for runs in prompts:
        pieces = Pieces.of(piece for piece, count in runs for _ in range(count))
        parts = cutter.cut(pieces)
        assert join_pieces(part.data for part in parts) == pieces
        assert parts == Cutter().cut(pieces)


@pytest.mark.parametrize("form", ["shared table", "text"])
def test_deleting_any_turn_leaves_the_others_whole_and_the_last_takes_all_parts(db, form):
    turns = list(agents.session(1, 4, form=form))
    store = store_all(db, turns)
    for at in (0, 1, 1, 0):
        erase(db, [turns.pop(at).id])
        assert list(store.generations()) == turns
    tables = ("parts", "part_texts", "sieves", "uses", "layouts")
    assert [rows(db, table) for table in tables] == [0] * 5


def test_trimming_early_turns_leaves_the_later_ones_whole(db):
    turns = list(agents.session(1, 60, step=100, answer=300))
    store = store_all(db, turns, max_mb=1)
    kept = list(store.generations())
    assert 5 < len(kept) < 60
    assert kept == turns[-len(kept) :]
    assert len(store.summaries(search=turns[0].prompt_text[100:140])) == len(kept)


def test_a_prompt_with_both_text_and_tokens_keeps_both(db):
    generation = make_generation()
    generations = [
        replace(generation, id=str(n), prompt=replace(generation.prompt, text=text))
        for n, text in enumerate(["as it was sent\r\n" * 500, "", None])
    ]
    assert list(store_all(db, generations).generations()) == generations
