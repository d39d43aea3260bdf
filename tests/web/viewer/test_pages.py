"""The viewer in real browsers, on what the real model wrote."""

import json
import re

import pytest
from playwright.sync_api import expect

from npast.pipeline.redact import redact
from npast.record import Alternative, Failure, Finding, Piece, Prompt
from tests.support.processes import npast
from tests.support.records import make_generation, make_token, store_all
from tests.support.servers import open_request
from tests.web.viewer.steps import FRANCE, generate, in_firefox_too, visit

HOSTILE = "</script><img src=x onerror=alert(1)><!--<script>${alert(2)}`<b>`"


@pytest.fixture(scope="module")
def shifted(server):
    return generate(server, prompt="1, 2, 3," * 30, n_predict=30, ignore_eos=True)


def test_the_list_updates_searches_and_filters(page, server, shifted):
    visit(page, server)
    rows = page.locator("tbody tr")
    generate(server, prompt="Sweden: Stockholm. Denmark: Copenhagen. Norway:")
    expect(rows.first).to_contain_text("Copenhagen. Norway:")
    expect(rows.first).to_contain_text("SmolLM2")
    page.get_by_label("search").fill("oslo")
    expect(rows).to_have_count(1)
    expect(rows.locator(".match mark")).to_have_text("Oslo")
    page.get_by_label("finding", exact=True).select_option("context_shift")
    expect(page.get_by_text("No generation matches.")).to_be_visible()
    page.get_by_label("search").fill("")
    expect(rows).to_have_count(1)
    page.reload()
    rows.get_by_role("link", name="1, 2, 3").click()
    expect(page).to_have_url(re.compile(f"/npast/g/{shifted.id}$"))


@in_firefox_too
def test_hover_and_keys_show_a_token_and_move_the_plots_cursor(page, server):
    record = generate(server)
    tokens, inspector = visit(page, server, f"g/{record.trace_id}"), page.locator(".inspector")
    expect(page.get_by_role("group", name="Answer")).to_have_text(record.answer_text)
    tokens.nth(2).hover()
    expect(inspector).to_contain_text(f"id{record.tokens[2].id}n_past7")
    expect(page.locator("figure[data-shade=n_past] .value")).to_have_text("7")

    tokens.nth(1).click()
    page.keyboard.press("ArrowLeft")
    expect(inspector).to_contain_text("20 50 61 72 69 73")
    expect(inspector.get_by_role("listitem").last).to_be_in_viewport(ratio=1)
    expect(inspector.locator(".bars li")).to_have_count(5)
    expect(inspector.locator("li.chosen")).to_contain_text(f"Paris{record.tokens[0].prob:.1%}")
    expect(page).to_have_url(re.compile("#t0$"))

    plot = page.locator("figure[data-shade=probability] .u-over")
    plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 10})
    expect(tokens.nth(5)).to_have_attribute("data-hovered", "")
    href = page.get_by_role("link", name="Jaeger").get_attribute("href")
    assert href == f"http://jaeger.test/trace/{record.trace_id}"


def test_the_shade_follows_its_switch_in_light_and_dark(page, server):
    first = visit(page, server, f"g/{generate(server).id}").nth(1)
    shades = set()
    for step in ("probability", "entropy", "latency", "theme"):
        page.locator(".theme" if step == "theme" else f".switch label:has-text('{step}')").click()
        shades.add(first.evaluate("token => getComputedStyle(token).backgroundColor"))
    assert len(shades) == 4


@in_firefox_too
def test_a_finding_stands_on_top_and_jumps_to_its_token(page, server, shifted):
    tokens = visit(page, server, f"g/{shifted.id}#t3")
    expect(tokens.nth(3)).to_have_attribute("data-pinned", "")
    finding = page.locator(".finding").first
    expect(finding).to_contain_text("Remedy Raise the context with --ctx-size 8192")
    finding.get_by_role("link").click()
    expect(page.locator(".token[data-pinned]")).to_have_attribute("data-shift", "shift −127")
    expect(page.locator(".prompt .token.discarded")).to_have_count(127)


@in_firefox_too
def test_a_running_generation_streams_in(page, server):
    body = FRANCE | {"prompt": "1, 2,", "n_predict": 100_000, "ignore_eos": True, "stream": True}
    with open_request(f"{server.url}/completion", body):
        running = server.newest(outcome="running")
        tokens = visit(page, server, f"g/{running.id}")
        expect(page.locator("h1 .outcome")).to_have_text("running")
        expect(tokens.nth(tokens.count() + 10)).to_be_attached()
    expect(page.locator("h1 .outcome")).to_have_text("cancelled")
    expect(page.get_by_role("group", name="Answer")).to_have_text(
        server.store.get(running.id).answer_text
    )


def test_kinds_of_token_can_be_told_apart(page, server):
    generate(server, prompt="<|im_start|>Say it")
    record = generate(
        server, prompt="<|im_start|>Say it now", grammar=r'root ::= "a\n🦙"', n_predict=20
    )
    visit(page, server, f"g/{record.id}")
    expect(page.locator(".prompt .token.cached")).to_have_count(3)
    expect(page.locator(".answer .token.special")).to_have_count(1)
    expect(page.locator(".answer .token .newline")).to_have_count(1)
    assert "".join(page.locator(".answer .token.split").all_text_contents()) == "🦙"


@in_firefox_too
def test_compare_shows_the_settings_and_both_distributions_where_they_part(page, server):
    generate(server)
    generate(server, logit_bias=[[7042, False]], min_p=0.2)
    generate(server, prompt="The capital of Spain is")
    visit(page, server)
    for row in (2, 1):
        page.locator("tbody input").nth(row).check()
    page.get_by_role("link", name="Compare", exact=True).click()
    expect(page.locator(".differences")).to_contain_text("settings.min_p0.050.2")
    expect(page.get_by_text("The prompts are the same")).to_be_visible()
    expect(page.get_by_text("The answers part at token 0")).to_be_visible()
    expect(page.locator(".output li.chosen .name")).to_have_text([" Paris", " the"])
    expect(page.locator(".output .bars li")).to_have_count(10)
    visit(page, server, f"compare?a={server.store.summaries()[1].id}&b=last")
    expect(page.get_by_text("The prompts part at token 3")).to_be_visible()


def test_hostile_text_from_the_model_stays_text_in_the_page_and_in_the_shared_file(
    page, server, tmp_path
):
    record = generate(
        server, prompt=HOSTILE, grammar=f"root ::= {json.dumps(HOSTILE)}", n_predict=200
    )
    visit(page, server)
    link = page.locator(f"tbody a[href$='/g/{record.id}']")
    expect(link).to_have_text(HOSTILE)
    link.click()
    expect(page.get_by_role("group", name="Answer")).to_contain_text(HOSTILE)
    with page.expect_download() as download:
        page.get_by_role("button", name="Share").click()
    download.value.save_as(file := tmp_path / "shared.html")
    assert file.read_text() == npast("show", record.id, "--html", "--db", server.db).stdout[:-1]

    page.context.set_offline(True)
    page.goto(file.as_uri())
    expect(page.get_by_role("group", name="Prompt")).to_have_text(HOSTILE)
    page.locator(".answer .token").nth(1).hover()
    expect(page.locator(".inspector h2")).to_have_text("Token 1")
    expect(page.locator(".plots canvas")).to_have_count(3)
    expect(page.locator("main :is(img, b, script)")).to_have_count(0)


@in_firefox_too
def test_so_does_every_other_field_of_an_imported_record(page, ui, db):
    text = HOSTILE + "\x1b[2J\u202e"
    token = make_token(0, text=text, top=(Alternative(text=text, prob=0.5),))
    fields = dict.fromkeys(("id", "model", "route", "response_id", "text"), HOSTILE)
    generation = make_generation(
        **fields,
        prompt=Prompt(tokens=(Piece(text=text),)),
        tokens=[token, make_token(1, id=None, text=None, top=(), missing=True)],
        findings=[Finding(code=text, message=text, remedy=text, excerpt=text, cause=text)],
        error=Failure(type=text, message=text),
        notes=[text],
    )
    store_all(db, [generation])
    with ui() as server:
        visit(page, server)
        page.locator("tbody a").click()
        expect(page.locator(".answer .token").first).to_have_text(HOSTILE + "\\x1b[2J\\u202e")
        expect(page.locator(".answer .token.missing")).to_have_count(1)
        expect(page.locator("main :is(img, b, script)")).to_have_count(0)


def test_with_content_off_the_plots_remain(page, ui, db):
    generation = make_generation(20)
    store_all(db, [redact(generation)])
    with ui() as server:
        expect(visit(page, server, "g/last")).to_have_count(20)
        expect(page.locator(".plots canvas")).to_have_count(3)
        expect(page.get_by_text("Content was off")).to_be_visible()
        visit(page, server, "compare?a=last&b=last")
        expect(page.get_by_text("The answers cannot be compared: content was off")).to_be_visible()


@in_firefox_too
def test_an_empty_store_says_how_to_begin_and_an_unknown_id_says_so(page, ui, db):
    with ui() as server:
        page.goto(server.url)
        expect(page.get_by_text("npast demo")).to_be_visible()
        store_all(db, [make_generation() for _ in range(60)])
        expect(page.locator("tbody tr")).to_have_count(50)
        page.get_by_role("button", name="Older").click()
        expect(page.locator("tbody tr")).to_have_count(10)
        visit(page, server, "g/nothing")
        expect(page.get_by_text("no generation 'nothing'")).to_be_visible()


def test_a_narrow_screen_needs_no_sideways_scrolling(page, server, shifted):
    page.set_viewport_size({"width": 360, "height": 700})
    for path, shown in (
        ("", "tbody a"),
        (f"compare?a={shifted.id}&b=last", ".token"),
        (f"g/{shifted.id}", ".token"),
    ):
        visit(page, server, path)
        expect(page.locator(shown).last).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator(".answer .token").nth(4).click()
    expect(page.locator(".inspector")).to_be_in_viewport(ratio=1)
    tapped = page.locator("[data-pinned]").bounding_box()
    assert 0 < tapped["y"] + tapped["height"] < page.locator(".inspector").bounding_box()["y"]


@in_firefox_too
def test_the_page_asks_for_the_key(page, ui, db):
    store_all(db, [make_generation()])
    with ui("--api-key", "sésame") as server:
        visit(page, server)
        for key, heading in (("wrong", "needs its API key"), ("sésame", "was refused")):
            expect(page.locator("dialog h2")).to_contain_text(heading)
            for _ in range(3):
                page.keyboard.press("Escape")
                expect(page.locator("dialog")).to_be_visible()
            page.get_by_label("The value of --api-key").fill(key)
            page.keyboard.press("Enter")
        page.locator("tbody a").click()
        expect(page.locator(".answer .token")).to_have_count(3)
        tab = page.context.new_page()
        visit(tab, server)
        tab.get_by_role("button", name="Forget the key").click()
        expect(tab.locator("dialog")).to_be_visible()
