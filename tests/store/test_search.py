import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npast.record import Piece, Pieces, Prompt, piece_text
from npast.store import Store, StoreSink, listing, search
from npast.store.parts import Cutter, cut_text
from npast.store.search_text import excerpt, fold
from npast.store.summary import Match
from tests.support import agents
from tests.support.records import make_generation, make_token, store_all


def asking(prompt, **fields):
    return make_generation(0, prompt=Prompt(text=prompt), **fields)


def found(store, term, **filters):
    return [summary.id for summary in store.summaries(search=term, **filters)]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("STATION", "0"),
        ("station ", "0"),
        ("鐵", "1"),
        ("鐵道", "1"),
        ("cafe\u0301", "1"),
        ('100% "sure', "2"),
        ("' OR 1 --", ""),
        ("_", ""),
        ("a\r\nb", "2"),
        ("a b", "2"),
        ("ab", ""),
        ("istanbul", "3"),
        ("İSTANBUL", "3"),
        ("ISPANAK", "3"),
        ("x\0y", "3"),
        ("\udcff", ""),
    ],
)
def test_search_finds_plain_text_in_any_script(db, term, expected):
    texts = ["the Station", "台灣鐵道 Café", '100% "sure" a\n  b', "İstanbul ıspanak x\0y"]
    store = store_all(db, [asking(text, id=str(i)) for i, text in enumerate(texts)])
    assert found(store, term) == list(expected)
    assert all(summary.match for summary in store.summaries(search=term))


@pytest.mark.parametrize("form", ["shared table", "text"])
@pytest.mark.parametrize("common", [1, 5000])
def test_text_is_found_across_every_border_in_the_turns_that_have_it(db, form, common, monkeypatch):
    monkeypatch.setattr(search, "COMMON_PARTS", common)
    turns = [*agents.session(1, 3, first=1500, form=form), *agents.session(2, 1, form=form)]
    store, prompt = store_all(db, turns), turns[2].prompt
    text, border = turns[2].prompt_text, 0
    parts = cut_text(text) if form == "text" else Cutter().cut(prompt.tokens)
    assert len(parts) > 3
    for part in parts[:-1]:
        border += len(part.spelled)
        for before, after in ((1, 20), (20, 1), (63, 1), (32, 32), (300, 300)):
            term = text[border - before : border + after].strip()
            assert found(store, term) == [t.id for t in reversed(turns) if term in t.prompt_text]
            assert store.summaries(search=term)[0].match.text == term


def test_a_term_that_was_common_only_long_ago_is_found_in_full(db, monkeypatch):
    monkeypatch.setattr(search, "COMMON_PARTS", 2)
    monkeypatch.setattr(listing, "_PATIENCE_ROWS", 3)
    store = store_all(
        db, [asking(f"{'old' if n < 4 or n == 8 else 'new'} {n}", id=str(n)) for n in range(9)]
    )
    assert found(store, "old") == list("83210")


def test_a_long_term_must_match_in_its_middle_too(db):
    (turn,) = agents.session(1, 1)
    store, term = store_all(db, [turn]), turn.prompt_text[200:5000]
    assert found(store, term) == [turn.id]
    assert found(store, term[:2000] + "!" + term[2000:]) == []


def test_characters_that_tokens_and_parts_split_are_found(db):
    chance = random.Random(1)
    text = "".join(chr(chance.randrange(0x4E00, 0x9000)) for _ in range(600))
    spelled = ((byte, *piece_text(bytes([byte]))) for byte in text.encode())
    pieces = Pieces.of(Piece(id=id, text=shown, hex=hex) for id, shown, hex in spelled)
    store = store_all(db, [make_generation(id="a", prompt=Prompt(tokens=pieces))])
    border = 0
    for part in Cutter().cut(pieces)[:-1]:
        border += len(part.spelled)
        assert found(store, text[border // 3 - 2 : border // 3 + 2]) == ["a"]
    assert border


def test_a_running_or_interrupted_answer_is_found(db):
    tokens = [make_token(0, text="Half"), make_token(1, text=" an\nanswer")]
    sink, store = StoreSink(db, 1024), Store(db)
    sink.start(make_generation(id="a", outcome="running", tokens=tokens))
    sink.flush()

    def seen():
        return [(s.outcome, s.match.text) for s in store.summaries(search="half an answer")]

    assert seen() == [("running", "Half an answer")]
    assert found(store, "the train") == ["a"]
    assert found(store, "neither") == []
    sink.close(None)
    assert seen() == [("interrupted", "Half an answer")]
    store_all(db, [make_generation()])  # The next writer closes the row.
    assert seen() == [("interrupted", "Half an answer")]


def test_an_id_or_a_trace_id_is_found_and_a_short_word_is_not_taken_for_one(db):
    store = store_all(db, [asking("x", id="face0123456789ab", trace_id="1234" * 8), asking("face")])
    for term in ("face0123456789ab", " FACE0123 ", "1234" * 8):
        assert [(s.id[:5], s.match.where) for s in store.summaries(search=term)] == [
            ("face0", "id")
        ]
    assert [s.match.where for s in store.summaries(search="face")] == ["prompt"]


def test_a_row_shows_what_matched_as_it_was_written(db):
    store = store_all(db, [asking("x" * 100 + " in der\nStraße zum\n\nBahnhof", text="Ja.")])
    (summary,) = store.summaries(search="strasse zum")
    assert summary.match == Match("prompt", "…" + "x" * 22 + " in der ", "Straße zum", " Bahnhof")
    assert store.summaries(search="ja")[0].match == Match("answer", "", "Ja", ".")
    assert store.summaries()[0].match is None


@given(st.text("aAßİı \n\u0301e鐵", max_size=30), st.integers(0, 30), st.integers(1, 8))
def test_an_excerpt_holds_its_term(text, start, length):
    if term := fold(text)[start : start + length].strip():
        assert term in fold("".join(excerpt(text, term)))
