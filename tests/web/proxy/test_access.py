"""What reaches the server is what the client sent, and no client gets in that it would refuse."""

import json
import socket
from urllib.parse import urlsplit

import pytest
from starlette.requests import Request
from yarl import URL

from npast.errors import UserError
from npast.web.bodies import Refusal
from npast.web.listen import Listen
from npast.web.proxy import access
from npast.web.proxy.server_tools import refuse_open_tools
from tests.support.fake_upstream import fake_upstream
from tests.support.processes import npast
from tests.support.servers import npast_server
from tests.web.proxy.requests import ROUTES

H2C = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}
LAN = "192.0.2.1"  # Only ever a value: nothing is sent there.


def exchange(server, *parts):
    """Send these bytes, and read until the server closes."""
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for part in parts:
            connection.sendall(part)
        return connection.makefile("rb").read()


@pytest.mark.parametrize("through", ["proxied", "tapped"])
def test_an_offer_of_http2_is_declined_and_the_body_kept(request, through):
    server = request.getfixturevalue(through)
    for name in ("/completion", "/completion stream"):
        response = server.call(*ROUTES[name], headers=H2C)
        assert (response.status, len(server.record(response).tokens)) == (200, 6)


@pytest.mark.parametrize("cut", [False, True])
def test_raw_utf8_in_a_target_is_taken_as_the_server_takes_it(proxied, cut):
    sent = "GET /health?name=鐵道 HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n".encode()
    parts = [bytes([byte]) for byte in sent] if cut else [sent]
    for server in (proxied.upstream, proxied):
        assert exchange(server, *parts).startswith(b"HTTP/1.1 200")


def test_a_chunked_body_after_an_offer_and_the_request_behind_it_are_both_read(proxied):
    body = json.dumps({"content": "é"}, ensure_ascii=False).encode()
    head = b"POST /tokenize HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: h2c\r\n"
    first = head + b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    second = b"GET /health HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"
    received = exchange(proxied, first + second)
    assert received.count(b"HTTP/1.1 200") == 2
    assert proxied.call("/tokenize", body).raw in received


def test_the_server_sees_the_clients_host_and_origin(db):
    with fake_upstream() as upstream, npast_server("proxy", upstream.url, db=db) as server:
        sent = {"host": "rebound.test:8081", "origin": "http://rebound.test:8081"}
        assert sent.items() <= server.call("/headers", headers=sent).json.items()


def arriving(at, path="/", **headers):
    listed = [(name.encode(), value.encode()) for name, value in headers.items()]
    return Request({"type": "http", "server": (at, 8080), "path": path, "headers": listed})


@pytest.mark.parametrize(
    ("at", "upstream"), [(LAN, "http://127.0.0.1:9"), ("127.0.0.1", "https://llm.test")]
)
def test_elsewhere_the_server_is_addressed_by_its_name_and_a_foreign_origin_stays(at, upstream):
    def forwarded(origin):
        request = arriving(at, host="box:8080", origin=origin)
        return dict(access.request_headers(request, URL(upstream)))

    own = {b"host": upstream.partition("//")[2].encode(), b"origin": upstream.encode()}
    assert forwarded("http://box:8080") == own
    assert forwarded("http://other.test") == own | {b"origin": b"http://other.test"}


@pytest.mark.parametrize("path", ["/tools", "/llm/tools", "/cors-proxy"])
def test_tools_that_npast_was_not_told_of_are_kept_from_the_network(path):
    access.keep_tools_local(arriving("127.0.0.1", path))
    access.keep_tools_local(arriving(LAN, "/completion"))
    with pytest.raises(Refusal, match="--api-key"):
        access.keep_tools_local(arriving(LAN, path))


@pytest.mark.parametrize(
    ("words", "variables", "refused"),
    [
        ("--tools all", {}, True),
        ("-ag", {}, True),
        ("--webui_mcp_proxy", {}, True),
        ("--mcp-servers-json {}", {}, True),
        ("", {"LLAMA_ARG_TOOLS": "all"}, True),
        ("", {"LLAMA_ARG_AGENT": "on"}, True),
        ("", {"LLAMA_ARG_MCP_SERVERS_CONFIG": "x.json"}, True),
        ("", {}, False),
        ("--agent --no-agent", {}, False),
        ("", {"LLAMA_ARG_AGENT": "0"}, False),
        ("--tools all --allow-unauthenticated-tools", {}, False),
    ],
)
def test_tools_beyond_loopback_need_a_key(monkeypatch, words, variables, refused):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    safe = [Listen(), Listen(host="::1"), Listen(host="a.sock"), Listen(host=LAN, api_keys=("k",))]
    refuse_open_tools(words.split(), safe)
    try:
        refuse_open_tools(words.split(), [Listen(), Listen(host="0.0.0.0")])
    except UserError:
        assert refused
    else:
        assert not refused


def test_run_refuses_before_it_listens_or_starts_the_server():
    done = npast("run", "--host", "0.0.0.0", "--port", 0, "--", "no-such-server", "--tools", "all")
    assert (done.returncode, done.stderr[:32]) == (1, "Error: --tools would let anyone ")
