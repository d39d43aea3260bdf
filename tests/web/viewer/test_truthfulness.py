"""Pages that change under the reader, searches, and small screens."""

import re
import time

import pytest
from playwright.sync_api import expect

from npast.record import Prompt
from npast.store import erase
from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.records import make_generation, store_all
from tests.support.servers import npast_server, open_request
from tests.web.viewer.steps import generate, in_firefox_too, say, visit

ENDLESS = {"prompt": "a", "stream": True}


@in_firefox_too
def test_a_running_request_and_one_that_hung_up_behind_it(page, db):
    command = real.command(fast_model(), "-np", 1, "-c", 200_000, "-fa", "on", "--api-prefix", "/p")
    with npast_server(
        "run", "--console", "off", "--", *command, db=db, ready="/p/health"
    ) as server:
        visit(page, server)
        expect(page.locator("code")).to_contain_text(f"{server.url}/p/v1/chat")
        server.record(server.call("/p/completion", {"prompt": "quick", "n_predict": 2}))
        with open_request(f"{server.url}/p/completion", ENDLESS) as busy:
            busy.recv(1)
            id = server.newest(outcome="running").id
            with open_request(f"{server.url}/p/completion", {"prompt": "queued"}):
                time.sleep(0.5)
            assert server.newest(outcome="cancelled").duration_ms < 2000
            assert server.store.summaries(order="duration")[0].id == id
            tokens = visit(page, server, f"g/{id}")
            first = page.locator("dt:text-is('First token') + dd")
            waited, answer = first.inner_text(), page.locator("dt:text-is('Answer') + dd")
            expect(answer).not_to_have_text(answer.inner_text())
            assert (first.inner_text(), tokens.count() > 0) == (waited, True)
            visit(page, server, "?outcome=running")
            page.locator("tbody tr").hover()
        expect(page.locator("tbody tr")).to_have_count(0)


def test_a_page_whose_record_is_deleted_says_so_and_stops_asking(page, ui, db):
    store_all(db, [make_generation(id="a", conversation="talk", turn=1)])
    with ui() as server:
        visit(page, server, "c/talk")
        expect(page.locator("a.turn")).to_have_count(1)
        erase(db, ["a"])
        expect(page.get_by_role("status")).to_have_text("This is no longer in the store.")
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.wait_for_timeout(2000)
        assert asked == []


@pytest.mark.parametrize(
    "prompt",
    [
        "A talk with Llama.\n\nUser: Hi\nLlama: Hello\nUser: Why is it so?\nLlama:",
        "Do this.\n\n### Instruction:\nWhy is it so?\n\n### Input:\n\n### Response:\n",
        "Use this context.\n"
        + "A long text. " * 900
        + "\nQuestion: Why is it so?\nHelpful Answer:",
        "<|im_start|>user\n### Task: answer.\n<user_query>\nWhy is it so?\n</user_query><|im_end|>",
    ],
    ids=["chat", "alpaca", "retrieval", "tags"],
)
def test_a_row_shows_the_question_and_not_its_template(db, prompt):
    store = store_all(db, [make_generation(prompt=Prompt(text=prompt))])
    assert store.summaries()[0].preview == "Why is it so?"


@in_firefox_too
def test_a_search_takes_quotes_and_survives_paging_and_grouping(page, ui, db):
    text = "あ" * 40 + "猫の手 も借りたい"
    store_all(db, [make_generation(prompt=Prompt(text=text), conversation="c") for _ in range(52)])
    page.set_viewport_size({"width": 390, "height": 700})
    with ui() as server:
        visit(page, server)
        search, rows = page.get_by_label("search"), page.locator("tbody tr")
        search.fill('"猫の手 も"')
        expect(page.locator("mark")).to_have_count(50)
        mark, cell = (page.locator(one).first.bounding_box() for one in ("mark", "td.words"))
        assert mark["x"] + mark["width"] <= cell["x"] + cell["width"]
        assert page.locator(".theme").bounding_box()["y"] < 20
        page.get_by_role("button", name="Older").click()
        expect(rows).to_have_count(2)
        page.go_back()
        expect(page.locator("mark")).to_have_count(50)
        page.get_by_role("link", name="Conversations").click()
        expect(page.locator("mark")).to_have_count(1)
        search.fill("x" * 100_000)
        expect(page.get_by_role("status")).to_have_text("This search is too long.")


@in_firefox_too
def test_strips_stay_under_their_letters_and_the_down_key_goes_down(page, server):
    generation = say(server, "He said שלום to 鐵道 me\nand then went on to the next line")
    tokens = visit(page, server, f"g/{generation.id}")
    tokens.first.click()
    places = page.evaluate("""() => [...document.querySelectorAll(".answer .inner")].map((strip) =>
        [strip, strip.parentNode.lastChild].map((one) => one.getBoundingClientRect().left))""")
    assert len({round(strip) for strip, _ in places}) == len(places) > 2
    assert all(-1 <= strip - letter < 10 for strip, letter in places)
    page.keyboard.press("ArrowDown")
    assert (
        page.locator(".answer [data-pinned]").bounding_box()["y"]
        > tokens.first.bounding_box()["y"] + 20
    )


@in_firefox_too
def test_a_comparison_is_branched_again_and_a_branch_leads_to_its_origin(page, server):
    origin = generate(server)
    visit(page, server, f"g/{origin.id}").nth(2).click()
    expect(page.get_by_text("Choose an alternative")).to_be_visible()
    page.locator(".bars button").first.click()
    side = page.locator(".output .card").last
    side.locator(".token").nth(5).click()
    side.locator(".bars button").first.click()
    expect(page.get_by_role("heading", name="The answers part at token 5")).to_be_visible()
    expect(page.get_by_role("heading", name="The prompts are the same")).to_be_visible()
    page.locator(".pair header a").first.click()
    page.get_by_role("link", name="Origin", exact=True).click()
    expect(page).to_have_url(re.compile(f"{origin.id}#t2$"))


def test_on_a_phone_a_double_tap_does_not_branch_and_a_refusal_is_in_view(page, server):
    origin = generate(server)
    phone = page.context.browser.new_context(
        viewport={"width": 390, "height": 500}, has_touch=True, is_mobile=True
    )
    page = phone.new_page()
    page.route(
        "**/api/branch*",
        lambda route: route.fulfill(status=400, json={"error": {"message": "No."}}),
    )
    visit(page, server, f"g/{origin.id}").nth(2).wait_for()
    page.evaluate("""() => {
        const token = document.querySelectorAll(".answer .token")[2];
        token.dispatchEvent(new PointerEvent("pointerup", { pointerType: "touch", bubbles: true }));
        token.click();
        document.querySelector(".bars button").click();
    }""")
    page.wait_for_timeout(600)
    expect(page.get_by_role("status")).to_be_empty()
    assert page.locator(".bars button").first.bounding_box()["height"] >= 36
    page.locator(".bars button").first.tap()
    expect(page.get_by_text("No.", exact=True)).to_be_in_viewport()
    phone.close()
