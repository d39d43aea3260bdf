"""A page stays usable while rows arrive, answers end and the server comes and goes."""

from playwright.sync_api import expect

from npast.record import Finding
from npast.store import StoreSink
from npast.web.viewer.share import shared_page
from tests.support.processes import free_port
from tests.support.records import make_generation, make_token, store_all
from tests.support.servers import npast_server
from tests.web.viewer.steps import in_firefox_too, visit


@in_firefox_too
def test_going_back_finds_the_page_the_place_and_the_ticks(page, ui, db):
    store_all(db, [make_generation() for _ in range(100)])
    with ui() as server:
        visit(page, server)
        page.get_by_role("button", name="Older").click()
        expect(page.get_by_role("button", name="Newest")).to_be_attached()
        row = page.locator("tbody tr").nth(45)
        row.get_by_role("checkbox").check()
        place = page.evaluate("scrollY")
        row.get_by_role("link").click()
        expect(page.locator(".answer .token")).to_have_count(3)
        page.evaluate("history.back()")
        expect(row.get_by_role("checkbox")).to_be_checked()
        assert page.evaluate("scrollY") == place > 0


def test_new_rows_wait_under_the_pointer_and_leave_an_open_menu_alone(page, ui, db):
    store_all(db, [make_generation(model="b")])
    with ui() as server:
        visit(page, server)
        rows, menu = page.locator("tbody tr"), page.get_by_label("model")
        menu.select_option("b")
        page.wait_for_url("**model=b")
        menu.focus()
        with page.expect_response("**/generations?*"):
            rows.first.hover()
        store_all(db, [make_generation(model="a"), make_generation(model="b")])
        newer = page.get_by_role("button", name="Show 1 new")
        expect(newer).to_be_visible()
        expect(rows).to_have_count(1)
        expect(menu).to_have_value("b")
        page.mouse.move(0, 0)
        expect(rows).to_have_count(2)


def test_a_row_is_legible_at_1024_pixels(page, ui, db):
    codes = ("special_token_leak", "degenerate_output", "context_shift")
    findings = [Finding(code=code, message="", remedy="") for code in codes]
    model = "Qwen3-Coder-30B-A3B-Instruct-UD-Q4_K_XL"
    outcomes = ("ok", "cancelled", "interrupted")
    store_all(db, [make_generation(model=model, findings=findings, outcome=o) for o in outcomes])
    page.set_viewport_size({"width": 1024, "height": 700})
    with ui() as server:
        visit(page, server)
        cells = page.locator("tbody tr").first.locator("td")
        expect(cells.nth(1)).to_contain_text(":")
        assert cells.nth(2).bounding_box()["width"] >= 250
        assert cells.nth(4).evaluate("cell => cell.scrollWidth <= cell.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") <= 1024
        colour = "badges => badges.map((badge) => getComputedStyle(badge).color)"
        *others, ok = page.locator(".outcome").evaluate_all(colour)
        assert ok not in others


def test_a_pinned_token_follows_the_end_of_its_answer(page, ui, db):
    sink = StoreSink(db, 1024, lossless=True)
    tokens = [make_token(index, n_past=None) for index in range(3)]
    running = make_generation(tokens=tokens, capture="http", outcome="running", end_ns=None)
    sink.start(running)
    sink.progress(running, tokens)
    sink.flush(None)
    with ui() as server:
        visit(page, server, "g/last#t1")
        expect(page.locator(".inspector h2")).to_have_text("Token 1")
        sink.finish(make_generation(id=running.id, capture="http"))
        sink.close(None)
        expect(page.locator(".inspector")).to_contain_text("n_past5")


@in_firefox_too
def test_a_page_shared_in_mid_answer_does_not_run_for_ever(page, tmp_path):
    (file := tmp_path / "shared.html").write_text(shared_page(make_generation(outcome="running")))
    page.goto(file.as_uri())
    expect(page.locator("h1 .outcome")).to_have_text("unfinished")
    expect(page.locator(".figures")).to_contain_text("200 tok/s")


def test_a_server_that_is_away_is_named_as_such_until_it_is_back(page, db):
    store_all(db, [make_generation()])
    port, status = free_port(), page.get_by_role("status")
    with npast_server("ui", db=db, port=port) as server:
        visit(page, server)
        expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("search").fill("train")
    expect(status).to_contain_text("The server does not answer.")
    with npast_server("ui", db=db, port=port):
        expect(status).to_have_text("")


def test_an_empty_server_gives_a_request_to_copy(page, db):
    with npast_server("proxy", "127.0.0.1:1", db=db, ready="/npast/") as server:
        visit(page, server)
        expect(page.locator(".empty code")).to_contain_text(
            f"curl {server.url}/v1/chat/completions"
        )
