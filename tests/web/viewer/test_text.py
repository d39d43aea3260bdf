"""The answer reads and copies as the client got it, in any script."""

import pytest
from playwright.sync_api import expect

from npast.record import Alternative, Divergence, Finding, Piece, Prompt, Shift
from tests.support import llama_server as real
from tests.support.processes import npast
from tests.support.records import make_generation, make_token, store_all
from tests.support.servers import npast_server
from tests.web.viewer.steps import in_firefox_too, say, visit

FAMILY, FLAG = "👨\u200d👩\u200d👧", "🇯🇵"
MIXED = f"Hi {FAMILY} {FLAG} 鐵道 a\u200bb مَرحبا بالعالم"
COPY = """(text) => {
  getSelection().selectAllChildren(text);
  const event = new Event("copy", { bubbles: true });
  event.clipboardData = { setData: (_, data) => (event.copied = data) };
  text.dispatchEvent(event);
  return event.copied;
}"""


@pytest.fixture(scope="module")
def proxied(model_path, tmp_path_factory):
    db = tmp_path_factory.mktemp("proxied") / "npast.db"
    with (
        real.llama_server(model_path, "-np", 1) as upstream,
        npast_server("proxy", upstream.url, db=db) as server,
    ):
        yield server


@pytest.fixture(scope="module", params=["server", "proxied"], ids=["run", "proxy"])
def mixed(request):
    server = request.getfixturevalue(request.param)
    return server, say(server, MIXED, stream=True)


@in_firefox_too
def test_split_characters_are_whole_and_each_token_is_within_reach(page, mixed):
    server, record = mixed
    tokens = visit(page, server, f"g/{record.id}")
    expect(tokens).to_have_count(len(record.tokens))
    assert page.get_by_role("group", name="Answer").evaluate(COPY) == MIXED
    texts = [text.strip() for text in tokens.all_text_contents()]
    assert {FAMILY, FLAG, "鐵"} <= set(texts)
    expect(page.locator(".answer .bytes")).to_have_count(0)
    expect(page.locator(".answer .token.hidden:not(.end)")).to_have_count(0)
    expect(tokens.last).to_contain_class("end")

    family = texts.index(FAMILY)
    tokens.nth(family).click(position={"x": 5, "y": 5})
    parts = page.locator(".siblings button")
    assert parts.count() > 5
    parts.nth(-2).click()
    expect(page.locator(".inspector h2")).to_have_text(f"Token {family - 1}")
    tokens.nth(texts.index("鐵") - 1).click()
    expect(page.locator(".inspector")).to_contain_text("鐵”")


def test_compare_parts_at_a_split_character_under_run_and_proxy(page, server, proxied):
    for one in (server, proxied):
        a, b = (say(one, f"Nice {emoji} ok", stream=True) for emoji in "😀🚀")
        visit(page, one, f"compare?a={a.id}&b={b.id}")
        expect(page.get_by_text("The answers part at")).to_be_visible()
        for side, emoji in enumerate("😀🚀"):
            answer = page.get_by_role("group", name="Answer").nth(side)
            assert answer.evaluate(COPY) == f"Nice {emoji} ok"
            assert emoji not in "".join(answer.locator(".agreed").all_text_contents())


@in_firefox_too
def test_a_shift_leaves_a_right_to_left_answer_in_order(page, ui, db):
    words = ["مرحبا", " بالعالم", " هذا", " اختبار"]
    tokens = [make_token(index, text=word) for index, word in enumerate(words)]
    shifts = [Shift(token_index=2, kept=1, discarded=4)]
    store_all(db, [make_generation(tokens=tokens, shifts=shifts)])
    with ui() as server:
        shown = visit(page, server, "g/last")
        expect(page.locator(".answer .token.discarded")).to_have_text(words[:1])
        lefts = [token.bounding_box()["x"] for token in shown.all()]
        assert lefts == sorted(lefts, reverse=True)
        assert lefts[-1] > 400


def test_what_a_stop_string_withheld_is_marked_and_not_copied(page, server):
    record = say(server, "One two three four", stop=["ree fo"])
    visit(page, server, f"g/{record.id}")
    answer = page.get_by_role("group", name="Answer")
    expect(answer.locator(".withheld").first).to_be_visible()
    assert answer.evaluate(COPY) == "One two th"


def test_the_plot_draws_a_value_between_two_missing_tokens(page, ui, db):
    def inked(known):
        tokens = [make_token(i, prob=0.75 if i in known else None) for i in range(100)]
        store_all(db, [make_generation(tokens=tokens)])
        visit(page, server, "g/last")
        return page.locator("figure[data-shade=probability] canvas").evaluate(
            "canvas => canvas.toDataURL()"
        )

    with ui() as server:
        assert inked({0, 1}) == inked({0, 1}) != inked({0, 1, 50})


def test_home_and_end_need_no_click_and_20_alternatives_need_no_scrolling(page, ui, db):
    top = tuple(Alternative(id=id, text=f" w{id}", prob=0.04) for id in range(20))
    store_all(db, [make_generation(tokens=[make_token(i, id=99, top=top) for i in range(9)])])
    with ui() as server:
        expect(visit(page, server, "g/last")).to_have_count(9)
        page.keyboard.press("End")
        expect(page.locator(".inspector h2")).to_have_text("Token 8")
        expect(page.locator(".bars li")).to_have_count(21)
        assert page.locator(".inspector").evaluate("box => box.scrollHeight <= box.clientHeight")


def test_a_long_token_and_what_the_samplers_did_fit_the_inspector(page, ui, db):
    top = tuple(Alternative(id=id, text=f" w{id}", prob=0.1) for id in range(5))
    drawn = {"top": top, "rank": 9, "sampler_prob": 0.4, "candidates": 3, "displaced_by": "dry"}
    drawn |= {"id": 99, "stages": {"top-k": 40, "top-p": 9, "min-p": 3}}
    tokens = [make_token(0, text=" word", **drawn), make_token(1, text="-" * 80, **drawn)]
    store_all(db, [make_generation(tokens=tokens)])
    with ui() as server:
        expect(visit(page, server, "g/last")).to_have_count(2)
        for key, title, size in (("Home", "Token 0", "Height"), ("End", "Token 1", "Width")):
            page.keyboard.press(key)
            expect(page.locator(".inspector h2")).to_have_text(title)
            fits = f"box => box.scroll{size} <= box.client{size}"
            assert page.locator(".inspector").evaluate(fits)


def test_only_the_owner_sees_the_prompt_that_came_before(page, ui, db):
    def prompt(word, **fields):
        pieces = [Piece(id=1, text="It is"), Piece(id=len(word), text=word)]
        return Prompt(count=2, tokens=pieces, **fields)

    before = make_generation(prompt=prompt(" private"))
    divergence = Divergence(index=1, previous_count=2, shared_after=0, previous_id=before.id)
    miss = Finding(code="cache_miss", message="It differs.", remedy="Keep it.")
    store_all(
        db,
        [before, make_generation(prompt=prompt(" late", divergence=divergence), findings=[miss])],
    )
    assert "before  'It is' ▸ ' private'" in npast("show", "--db", db).stdout
    with ui() as server:
        visit(page, server, "g/last")
        expect(page.locator(".sides mark")).to_have_text([" private", " late"])
        shared = server.call("/npast/api/share/last").text
        assert (" late" in shared, " private" in shared) == (True, False)
        page.get_by_role("link", name="Before").click()
        expect(page.locator(".byline")).to_contain_text(before.id)


def test_a_prompt_that_was_given_up_shows_how_far_it_got(page, ui, db):
    generation = make_generation(0, prompt_count=10, outcome="cancelled", finish_reason=None)
    generation.prompt.processed = 4
    store_all(db, [generation])
    with ui() as server:
        visit(page, server, "g/last")
        expect(page.locator(".figures")).to_contain_text("Processed4 of 10")
        expect(page.locator(".figures")).not_to_contain_text("First token")
        expect(page.locator(".prompt .token.pending")).to_have_count(6)
