"""Who can read the viewer."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_network

import pytest
from playwright.sync_api import expect
from starlette.responses import Response

from npast.record import Prompt
from npast.web.listen import Listen
from npast.web.viewer.guard import Guard
from tests.support.records import make_generation, store_all
from tests.support.servers import npast_server

PRIVATE = ["generations", "generations/last", "share/last", "compare?a=last&b=last", "about"]
PRIVATE += ["activity", "steps?id=last"]


def test_the_key_guards_all_data(ui, db):
    store_all(db, [make_generation()])
    with ui("--api-key", "sesame") as server:
        for path in PRIVATE:
            assert server.call(f"/npast/api/{path}?key=sesame").status == 401
            assert (
                server.call(f"/npast/api/{path}", headers={"authorization": "Bearer sesame"}).status
                == 200
            )


def test_only_names_that_the_user_gave_are_served(ui):
    expected = {
        "localhost:1": 200,
        "[::1]:8090": 200,
        "192.0.2.7": 200,
        "GPU-box:8090": 200,
        "evil.test": 403,
        "127.0.0.1.evil.test": 403,
        "localhost.evil.test:80": 403,
        "": 403,
    }
    with ui("--allow-host", "gpu-box") as server:
        found = {
            host: server.call("/npast/api/generations", headers={"host": host}).status
            for host in expected
        }
    assert found == expected


def test_another_sites_page_cannot_read_it(browser, ui, db):
    store_all(db, [make_generation()])
    read = "url => fetch(url).then((response) => response.text(), () => 'blocked')"
    with ui() as server, ui() as other, browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{other.url}/health")
        assert "test-model" in page.evaluate(read, f"{other.url}/npast/api/generations")
        assert page.evaluate(read, f"{server.url}/npast/api/generations") == "blocked"


def test_a_bad_number_or_no_store_is_explained(ui, db):
    with ui() as server:
        assert "limit must be" in server.call("/npast/api/generations?limit=-1").text
    with npast_server("proxy", "127.0.0.1:1", "--no-store", db=db, ready="/npast/") as server:
        assert "--no-store" in server.call("/npast/api/generations").text


@pytest.mark.parametrize(
    "header", ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via"]
)
def test_without_a_key_a_forwarded_request_is_told_how_to_get_in(ui, db, header):
    store_all(db, [make_generation(id="kept")])
    headers = {header: "127.0.0.1", "x-npast-action": "1", "x-api-key": "k"}
    with ui() as server:
        for path, body in (("", None), ("api/about", None), ("api/delete", b"kept")):
            refused = server.call(f"/npast/{path}", body, headers=headers)
            assert (refused.status, "--api-key" in refused.text) == (403, True)
        assert "kept" in server.store
    with ui("--api-key", "k") as server:
        assert server.call("/npast/api/generations", headers=headers).status == 200


@pytest.mark.parametrize(
    ("client", "version", "listen", "status"),
    [
        ("127.0.0.1", "1.1", {}, 200),
        ("::ffff:127.0.0.1", "1.1", {}, 200),
        ("192.0.2.1", "1.1", {}, 200),  # This machine, by its own address.
        ("192.0.2.9", "1.1", {}, 403),
        ("127.0.0.1", "1.0", {}, 403),  # nginx, as it comes.
        ("192.0.2.9", "1.1", {"api_keys": ("k",)}, 200),
        ("192.0.2.9", "1.1", {"allowed_networks": (ip_network("192.0.2.8/30"),)}, 200),
        ("192.0.2.5", "1.1", {"allowed_networks": (ip_network("192.0.2.8/30"),)}, 403),
    ],
)
def test_without_a_key_it_answers_only_this_machine(client, version, listen, status):
    """The addresses are only values, since tests listen on loopback."""
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "http_version": version, "headers": [(b"host", b"localhost")]}
    scope |= {"client": (client, 1), "server": ("192.0.2.1", 8090)}
    with ThreadPoolExecutor() as pool:  # The browser's driver has this thread's event loop.
        pool.submit(asyncio.run, Guard(Response(), Listen(**listen))(scope, None, send)).result()
    assert sent[0]["status"] == status


def test_forgetting_the_key_closes_the_other_tabs_too(page, ui, db):
    store_all(db, [make_generation(id="a", prompt=Prompt(text="Zanzibar"))])
    with ui("--api-key", "sesame") as server:
        page.goto(f"{server.url}/npast/")
        page.get_by_label("The value of --api-key").fill("sesame")
        page.keyboard.press("Enter")
        other = page.context.new_page()
        other.goto(f"{server.url}/npast/g/a")
        expect(other.get_by_role("main")).to_contain_text("Zanzibar")
        page.get_by_role("button", name="Forget the key").click()
        expect(other.get_by_role("dialog")).to_be_visible()
        assert "Zanzibar" not in other.content()
