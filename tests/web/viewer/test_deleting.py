from playwright.sync_api import expect

from npast.record import Derived, Prompt
from npast.store import Store
from tests.support.records import make_generation, store_all


def ids(db):
    return [summary.id for summary in Store(db).summaries()]


def test_the_button_asks_and_then_deletes_only_that_one(page, ui, db):
    store_all(
        db, [make_generation(id=id, prompt=Prompt(text=f"text of {id}")) for id in ("a/鐵", "b")]
    )
    with ui() as server:
        page.goto(f"{server.url}/npast/")
        page.get_by_role("link", name="text of a/").click()
        page.get_by_role("button", name="Delete…").click()
        page.keyboard.press("Enter")  # A stray key cancels.
        expect(page.get_by_role("dialog")).to_have_count(0)
        assert ids(db) == ["b", "a/鐵"]
        page.get_by_role("button", name="Delete…").click()
        page.get_by_role("button", name="Delete", exact=True).click()
        expect(page.get_by_role("link", name="text of b")).to_be_visible()
        assert ids(db) == ["b"]
        assert b"text of a" not in db.read_bytes()


def test_the_question_counts_the_experiments_that_go_too(page, ui, db):
    made = [make_generation(derived=Derived(kind="replay", origin="a")) for _ in range(2)]
    store_all(db, [make_generation(id="a"), *made])
    with ui() as server:
        page.goto(f"{server.url}/npast/g/a")
        page.get_by_role("button", name="Delete…").click()
        expect(page.get_by_role("dialog")).to_contain_text("and 2 experiments made from it")
        page.get_by_role("button", name="Delete", exact=True).click()
        page.wait_for_url("**/npast/")
    assert ids(db) == []


def test_deleting_needs_the_key_the_viewers_own_page_and_a_whole_id(page, ui, db):
    store_all(db, [make_generation(id="abc1")])
    allowed = {"x-npast-action": "1", "authorization": "Bearer k"}
    with ui("--api-key", "k") as server:

        def status(name, headers):
            url = f"{server.url}/npast/api/delete"
            return page.request.post(url, data=name.encode(), headers=headers).status

        assert status("abc1", {"x-npast-action": "1"}) == 401
        assert status("abc1", {"authorization": "Bearer k"}) == 403
        assert status("abc1", allowed | {"sec-fetch-site": "cross-site"}) == 403
        assert [status(name, allowed) for name in ("abc", "last", "")] == [404] * 3
        assert ids(db) == ["abc1"]
        assert (status("abc1", allowed), ids(db)) == (200, [])
