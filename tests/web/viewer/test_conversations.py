"""A conversation's page, a prompt's folds, and the way to the slowest turn."""

import time

import pytest
from playwright.sync_api import expect

from npast.pipeline.redact import redact
from npast.record import Finding, Segment, ToolCall
from tests.support.conversations import tool_loop, turn
from tests.support.records import store_all
from tests.support.servers import npast_server
from tests.web.viewer.steps import in_firefox_too, visit

MARKUP = "../<img src=x onerror=alert(1)>?#"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    db = tmp_path_factory.mktemp("conversations") / "npast.db"
    turns = list(tool_loop(30, slow=20, start_ns=time.time_ns()))
    turns[19].findings = [Finding(code="cache_miss", message="It changed.", remedy="Keep it.")]
    turns[19].tool_calls = (ToolCall(name="read", arguments=MARKUP),)
    slower_but_old = tool_loop(2, name=MARKUP, client=MARKUP, prompt_ms=9000.0)
    store_all(db, [*slower_but_old, *map(redact, tool_loop(3, name="..")), *turns])
    with npast_server("ui", db=db) as server:
        yield server


@in_firefox_too
def test_it_opens_at_the_turn_that_hurt_and_says_what_changed(page, stored):
    visit(page, stored, "c/talk")
    panel, turns = page.get_by_role("complementary"), page.locator("a.turn")
    expect(turns.nth(19)).to_have_attribute("aria-current", "true")
    expect(turns.nth(19)).to_be_in_viewport()
    expect(panel).to_contain_text("It changed.")
    expect(panel.locator("del")).to_have_text("Monday")
    expect(panel).to_contain_text(f"read {MARKUP}")
    slow, quick = (turns.nth(at).locator("[data-kind=prompt]").bounding_box() for at in (19, 18))
    assert slow["width"] > 100 > 5 > quick["width"]
    turns.nth(21).click()
    expect(panel.locator("ins").last).to_contain_text("text of file21")
    expect(panel.locator("del")).to_have_count(0)
    turns.nth(21).press("ArrowUp")
    expect(panel.get_by_role("heading").first).to_have_text("Turn 21")


def test_it_grows_and_fits_a_phone(page, ui, db):
    *first, last = tool_loop(3)
    store_all(db, first)
    page.set_viewport_size({"width": 375, "height": 700})
    with ui() as server:
        visit(page, server, "c/last")
        expect(page.locator("li .changes")).to_be_visible()
        store_all(db, [last, *tool_loop(1, name="another")])
        expect(page.locator("a.turn")).to_have_count(3)
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_on_a_phone_it_opens_with_the_finding_in_view(page, stored):
    page.set_viewport_size({"width": 375, "height": 700})
    visit(page, stored, "c/talk")
    expect(page.get_by_text("It changed.")).to_be_in_viewport()


@in_firefox_too
def test_a_prompt_is_folded_and_open_at_what_is_new(page, stored):
    visit(page, stored, "g/talk-30")
    folds = page.locator(".fold")
    expect(folds).to_have_count(61)
    expect(page.locator(".fold[open] b")).to_have_text(["tool", "assistant"])
    expect(folds.nth(59).locator(".token").last).to_be_in_viewport()
    visit(page, stored, "g/talk-30#p3")
    expect(folds.first.locator("[data-pinned]")).to_be_in_viewport()
    page.get_by_role("link", name="Turn 30 of its conversation").click()
    expect(page.locator("a.turn").last).to_have_attribute("aria-current", "true")


def test_the_slowest_turn_of_the_last_hour_is_one_click(page, stored):
    visit(page, stored)
    page.get_by_role("button", name="Slowest of the last hour").click()
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(30)
    for text in ("text of file19", "4.03 s", "0 cached", "agent/1"):
        expect(rows.first).to_contain_text(text)
    page.get_by_label("since").select_option("")
    expect(rows.first).to_contain_text("9.03 s")
    for query in ("since=teatime", "sort=size", "skip=-1"):
        assert stored.call(f"/npast/api/generations?{query}").status == 400


def test_the_list_groups_and_any_name_leads_to_its_conversation(page, stored):
    for row, title, turns in ((1, "content off", 3), (2, f"Fix {MARKUP}.", 2)):
        visit(page, stored)
        page.get_by_role("link", name="Conversations").click()
        expect(page.locator("tbody tr")).to_contain_text(["30 turns", "3 turns", "2 turns"])
        page.locator("tbody a").nth(row).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator("a.turn")).to_have_count(turns)


@in_firefox_too
def test_threads_branches_white_space_and_the_parts_of_an_answer(page, ui, db):
    asked, result = [("user", "Go on")], [("assistant", "Done."), ("tool", "a needle")]
    parts = Segment(kind="reasoning", start=0, end=1), Segment(kind="tool_call", start=1, end=2)
    helper = {"id": "helper", "thread": "t", "purpose": "subagent", "started_by": "talk-1"}
    records = [
        turn(1, asked, segments=parts),
        turn(2, [("user", "Go  on"), *result]),
        turn(1, [("user", "Look")], **helper),
        turn(2, [*asked, ("assistant", "Done."), ("user", "Why?")], id="edit", prompt_ms=900.0),
    ]
    store_all(db, records)
    with ui() as server:
        visit(page, server, "?grouped=1&search=needle")
        page.locator("tbody a").first.click()
        turns = page.locator("a.turn")
        expect(page.locator(".ordinal")).to_have_text(["1", "1", "2a", "2b"])
        expect(turns).to_contain_text(["Go on", "sub-agent", "in tools", "after turn 1"])
        expect(turns.nth(2)).to_have_attribute("aria-current", "true")
        expect(page.locator("[data-what=edited] ins .space")).to_be_visible()
        visit(page, server, "g/talk-1")
        labels = page.locator(".part-label")
        expect(labels).to_have_count(2)
        assert [one.get_attribute("data-name") for one in labels.all()] == [
            "reasoning",
            "tool call",
        ]
