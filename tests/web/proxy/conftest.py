from contextlib import contextmanager

import pytest

from tests.support import llama_server as real
from tests.support.servers import npast_server
from tests.web.proxy.requests import ABILITIES


@pytest.fixture(scope="package")
def run(model_path, tmp_path_factory):
    """Starts `npast run`, given llama-server's arguments."""

    def run(*arguments, own=(), model=model_path, **settings):
        db = tmp_path_factory.mktemp("run") / "npast.db"
        return npast_server("run", *own, "--", *real.command(model, *arguments), db=db, **settings)

    return run


@pytest.fixture(scope="package")
def proxy(model_path, tmp_path_factory):
    """Starts llama-server, as `upstream`, and `npast proxy` in front of it."""

    @contextmanager
    def proxy(*arguments, own=(), model=model_path):
        db = tmp_path_factory.mktemp("proxy") / "npast.db"
        with (
            real.llama_server(model, *arguments) as upstream,
            npast_server("proxy", upstream.url, *own, db=db) as server,
        ):
            server.upstream = upstream
            yield server

    return proxy


@pytest.fixture(scope="package")
def tapped(run):
    with run("-np", 2, *ABILITIES) as server:
        yield server


@pytest.fixture(scope="package")
def proxied(proxy):
    with proxy("-np", 2, "--metrics", *ABILITIES) as server:
        yield server
