"""What is past a limit is refused at once, by a process that has little memory to spare."""

import resource
import socket
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from npast.web.proxy.app import MAX_REQUESTS
from tests.faults.helpers import capped, complete
from tests.support.processes import eventually, npast
from tests.support.servers import npast_server, open_request

DEEP = b'{"prompt":' + b"[" * 500_000 + b"]" * 500_000 + b"}"


@pytest.fixture(params=["proxy", "serve"])
def server(request, proxy, model_path, db):
    serve = "serve", model_path, "--threads", 1, "--max-waiting", 20
    starting = (
        proxy(**capped(700))
        if request.param == "proxy"
        else npast_server(*serve, db=db, **capped(1200))
    )
    with starting as server:
        yield server
        complete(server, 1)


def test_bodies_and_nesting(server):
    assert server.call("/completion", b"", headers={"content-length": str(10**12)}).status == 413
    # Without a length. The server may hang up after its refusal, which can still be read.
    address, chunk = urlsplit(server.url), b"100000\r\n" + b" " * 2**20 + b"\r\n"
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(
            b"POST /completion HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        with suppress(ConnectionError):
            for _ in range(1500):  # More than the process may hold.
                connection.sendall(chunk)
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert "nested too deeply" in server.call("/completion", DEEP).json["error"]["message"]


def test_waiting_requests(proxy):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16 * MAX_REQUESTS), most))
    body = {"prompt": "a", "n_predict": 1, "stream": True, "delay": 600}
    with proxy("--console", "off", **capped(700)) as server:
        with ExitStack() as open_requests:
            for _ in range(MAX_REQUESTS):
                open_requests.enter_context(open_request(f"{server.url}/completion", body))
            eventually(lambda: server.metric("npast_requests_waiting") == MAX_REQUESTS - 64, 240)
            assert server.call("/completion", body).status == 429
        eventually(lambda: server.metric("npast_requests_total") == MAX_REQUESTS)
        complete(server)


def test_top_k_and_the_number_of_answers(proxy):
    assert "0<=x<=100" in npast("proxy", "127.0.0.1:1", "--top-k", 101).stderr
    with proxy(**capped(700)) as server:
        response = server.call(
            "/completion", {"prompt": "a", "n_predict": 2, "n_probs": 900, "n": 10**9}
        )
        assert [len(token.top) for token in server.record(response).tokens] == [5, 5]
