"""Who can read the viewer."""

import pytest

from npast.web.listen import Listen
from tests.support.records import make_generation, store_all
from tests.support.servers import npast_server

PRIVATE = ["generations", "generations/last", "share/last", "compare?a=last&b=last", "about"]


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


@pytest.mark.parametrize(("keys", "warns"), [((), True), (("sesame",), False)])
def test_an_address_beyond_loopback_warns_without_a_key(monkeypatch, caplog, keys, warns):
    class Unbound:  # Tests listen on loopback only.
        def getsockname(self):
            return "0.0.0.0", 8090

    monkeypatch.setattr("socket.create_server", lambda *_, **__: Unbound())
    Listen(host="0.0.0.0", api_keys=keys).bind()
    assert ("without --api-key" in caplog.text) == warns
