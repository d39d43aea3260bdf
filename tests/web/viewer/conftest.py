import functools

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import llama_server as real
from tests.support import programs
from tests.support.servers import npast_server

expect.set_options(timeout=30_000)

# Playwright turns off updates and telemetry. These end the rest of Firefox's own traffic.
QUIET = {
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "network.captive-portal-service.enabled": False,
    "network.dns.disablePrefetch": True,
    "network.trr.mode": 5,
    "browser.region.update.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "dom.push.connection.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}


@pytest.fixture
def browser_name():
    """`steps.in_firefox_too` overrides this."""
    return "chromium"


@pytest.fixture(scope="package")
def launch():
    with sync_playwright() as playwright:

        @functools.cache
        def launch(name):
            if name == "chromium":
                return playwright.chromium.launch(executable_path=programs.chromium())
            return playwright.firefox.launch(
                channel="moz-firefox", executable_path=programs.firefox(), firefox_user_prefs=QUIET
            )

        yield launch


@pytest.fixture
def browser(launch, browser_name):
    return launch(browser_name)


@pytest.fixture
def page(browser):
    """A page on which any error of a script, or any request to another machine, fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    faults = []
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    local = ("http://127.0.0.1", "file:", "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    yield page
    context.close()
    assert faults == []


@pytest.fixture(scope="package")
def server(model_path, tmp_path_factory):
    db = tmp_path_factory.mktemp("viewer") / "npast.db"
    command = real.command(model_path, "-c", 256, "-np", 1, "--context-shift")
    with npast_server(
        "run", "--jaeger-url", "http://jaeger.test/", "--", *command, db=db
    ) as server:
        yield server


@pytest.fixture
def ui(db):
    return lambda *own: npast_server("ui", *own, db=db)
