"""The paste box, and the guard that it shares with the viewer's other actions."""

from playwright.sync_api import expect

from tests.sources.logs.reading import FIXTURES

ACTION = {"x-npast-action": "1"}
LOG = FIXTURES["server-quiet.log"]


def test_a_pasted_log_is_explained_as_text_and_not_stored(page, ui):
    hostile = FIXTURES["kobold.txt"].replace("Elm", "<img src=x onerror=alert(1)>")
    with ui() as server:
        page.goto(f"{server.url}/npast/")
        page.get_by_role("link", name="Explain a log").click()
        page.get_by_label("Log").fill(LOG + hostile)
        page.get_by_role("button", name="Explain").click()
        expect(page.locator(".finding h2").first).to_have_text("cache_miss")
        expect(page.get_by_text("next time: koboldcpp")).to_have_count(2)  # Also in the report.
        page.get_by_role("button", name="Show the tokens").first.click()
        expect(page.locator(".answer")).to_contain_text("<img")
        page.get_by_label("Log").fill("Dear diary")
        page.get_by_role("button", name="Explain").click()
        expect(page.get_by_role("listitem")).to_contain_text("in no format")
        assert server.store.count() == 0


def test_an_action_needs_the_key_and_the_header_and_has_limits(ui):
    key = {"authorization": "Bearer sesame"}
    endless = b"Output generated in 1.00 seconds (1.00 tokens/s, 600000 tokens)\n" * 2
    with ui("--api-key", "sesame") as server:

        def status(headers, body=b""):
            return server.call("/npast/api/explain", body, headers=headers).status

        assert (status(ACTION), status(key), status(key | ACTION, LOG.encode())) == (401, 403, 200)
        assert status(key | ACTION | {"sec-fetch-site": "same-site"}) == 403
        assert status(key | ACTION | {"content-length": str(2**30)}) == 413
        assert status(key | ACTION, endless) == 400


def test_another_sites_page_cannot_trigger_an_action(browser, ui):
    post = (
        "([url, init]) => fetch(url, {method: 'POST', ...init}).then((r) => r.status, () => 'no')"
    )
    with ui() as server, ui() as other, browser.new_context() as context:
        page, path = context.new_page(), "/npast/api/explain"
        page.goto(f"{other.url}/health")
        assert page.evaluate(post, [other.url + path, {"headers": ACTION}]) == 200
        assert page.evaluate(post, [server.url + path, {"headers": ACTION}]) == "no"
