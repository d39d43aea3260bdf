from playwright.sync_api import expect

from tests.store.test_report import MISS, finding, request, stored
from tests.web.viewer.steps import in_firefox_too, visit


@in_firefox_too
def test_each_bar_leads_to_its_requests_and_it_fits_a_phone(page, ui, db):
    stored(db, request("slow", finding(*MISS, wasted_ms=8000)), request("waiting", queue=3000.0))
    page.set_viewport_size({"width": 375, "height": 700})
    with ui() as server:
        for bar, id in (("queue", "waiting"), ("avoidable", "slow")):
            visit(page, server, "report")
            expect(page.get_by_role("heading", level=1)).to_contain_text("8.00 s of that (62%)")
            expect(page.locator("pre")).to_have_text(
                f"npast run -- llama-server -m m.gguf {MISS[2]}"
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= 375
            page.locator("a.share", has_text=bar).click()
            expect(page.locator("tbody tr")).to_have_count(1)
            expect(page.locator(f"tbody a[href$='/{id}']")).to_have_count(1)
        visit(page, server, "report")
        page.get_by_label("Period").select_option("1h")
        expect(page.get_by_role("heading", level=1)).to_contain_text("0 requests")
