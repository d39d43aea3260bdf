"""The pages of runs."""

from playwright.sync_api import expect

from tests.sources.logs.test_runs import ANSWERED, FAILURES, LOAD, ON_GPU, READY, STOP
from tests.support.processes import npast

ON_CPU = ON_GPU.replace("33/33", "0/33").replace("CUDA0 model", "CPU model")
RESTARTED = "".join(LOAD + where + READY + ANSWERED + STOP for where in (ON_GPU, ON_CPU))


def test_the_link_of_an_alert_shows_that_a_restart_fell_back_to_the_cpu(page, ui, db):
    npast("import", "--db", db, "-", input=RESTARTED + LOAD.replace("elm-8b", "<img src=x>"))
    with ui() as server:
        page.goto(f"{server.url}/npast/r/last?model=elm-8b")
        expect(page.locator(".finding h2")).to_have_text("cpu_fallback")
        expect(page.get_by_role("row").filter(has_text="layers on a GPU")).to_contain_text("330")
        page.get_by_role("link", name="Its generations").click()
        expect(page.locator("tbody tr")).to_have_count(1)
        page.locator("td.words a").click()
        page.get_by_role("link", name="Run", exact=True).click()
        page.get_by_role("button", name="Delete…").click()
        page.get_by_role("button", name="Delete", exact=True).click()
        expect(page.locator("td.words a")).to_have_text(["<img src=x>", "elm-8b"])
        assert server.store.count() == 2


def test_a_pasted_log_with_no_request_shows_why_the_engine_died(page, ui):
    with ui() as server:
        page.goto(f"{server.url}/npast/explain")
        page.get_by_label("Log").fill(FAILURES["the cache on a GPU"][0])
        page.get_by_role("button", name="Explain").click()
        cause = page.locator(".finding").first
        expect(cause).to_contain_text("--ctx-size 16384")
        expect(cause.locator("pre")).to_contain_text("cudaMalloc failed")
