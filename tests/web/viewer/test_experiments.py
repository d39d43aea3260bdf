import json

from msgspec.structs import replace
from playwright.sync_api import expect

from npast.record import Derived
from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.records import make_generation, store_all
from tests.support.servers import npast_server
from tests.web.viewer.steps import generate, visit


def test_the_inspector_says_what_the_grammar_did_and_a_shared_page_cannot_branch(
    page, server, tmp_path
):
    generation = generate(server, grammar='root ::= "zebra"')
    visit(page, server, f"g/{generation.id}").first.click()
    expect(page.locator(".answer .token").first).to_contain_class("forced")
    expect(page.locator(".inspector .draw")).to_contain_text("grammar ruled it out")
    expect(page.locator(".inspector .draw")).to_contain_text("Left by grammar")
    page.locator(".switch").get_by_text("sampler").click()
    expect(page.locator(".answer .text")).to_have_attribute("data-shade", "sampler")
    expect(page.locator(".bars button")).to_have_count(5)
    page.locator(".bars button").first.click()
    expect(page.get_by_text("Its grammar does not allow that start")).to_be_visible()
    (tmp_path / "shared.html").write_bytes(server.call(f"/npast/api/share/{generation.id}").raw)
    page.goto((tmp_path / "shared.html").as_uri())
    expect(page.locator(".inspector .draw")).to_contain_text("grammar ruled it out")
    expect(page.locator(".bars button")).to_have_count(0)


def test_a_click_on_an_alternative_branches_and_opens_the_comparison(page, server):
    generation = generate(server)
    visit(page, server, f"g/{generation.id}").nth(2).click()
    page.locator(".bars button").first.click()
    expect(page.get_by_role("heading", name="The answers part at token 2")).to_be_visible()
    made = server.newest()
    assert made.derived == Derived(kind="replay", origin=generation.id, token_index=2)
    assert made.prompt.tokens[-1].id == generation.tokens[2].top[1].id


def test_a_branch_needs_the_key_and_the_viewers_own_page(db):
    key, own = {"authorization": "Bearer k"}, {"x-npast-action": "1"}
    words = {"prompt": "Hi", "n_predict": 3}
    with npast_server("run", "--", *real.command(fast_model(), "--api-key", "k"), db=db) as server:
        origin = server.record(server.call("/completion", words, headers=key))

        def status(headers, **more):
            body = json.dumps({"id": origin.id, "index": 1, "token": 1001} | more).encode()
            return server.call("/npast/api/branch", body, headers=headers).status

        assert [status(own), status(key)] == [401, 403]
        assert status(key | own | {"sec-fetch-site": "cross-site"}) == 403
        assert status(key | own, url=server.url) == 400
        assert server.store.count() == 1
        assert (status(key | own), server.store.count()) == (200, 2)


def test_a_rescoring_is_shaded_by_the_change(page, ui, db):
    origin = make_generation(id="a")
    tokens = [replace(origin.tokens[0], prob=origin.tokens[0].prob - 0.25), *origin.tokens[1:]]
    derived = Derived(kind="rescore", origin="a")
    store_all(db, [origin, replace(origin, id="b", tokens=tokens, derived=derived)])
    with ui() as server:
        visit(page, server, "compare?a=a&b=b")
        shaded = page.locator('.output [data-shade="change"]').last.locator(".token")
        expect(shaded.first).to_have_css("--heat", "0.50")
        expect(shaded.last).to_have_css("--heat", "0.00")
