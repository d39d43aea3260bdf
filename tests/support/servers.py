"""Run npast's servers as a user would, and talk to them."""

import json
import socket
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from npast.store import Store
from tests.support.processes import eventually, free_port, running

# On a busy machine these can be true of any request, so most tests leave them aside.
ABOUT_SPEED = ("cpu_starved", "held_up", "paging", "slow_sampler")


def call(url, body=None, headers=None, method=None):
    """One request. Unlike urllib, this gives an error's response like any other."""
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc, timeout=300)
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    path = url.partition(address.netloc)[2]
    try:
        method = method or ("GET" if body is None else "POST")
        connection.request(
            method, path, data, {"content-type": "application/json"} | (headers or {})
        )
        response = connection.getresponse()
        raw = response.read()
    finally:
        connection.close()
    text = raw.decode(errors="replace")
    lines = [line[6:] for line in text.split("\n") if line.startswith("data: {")]
    is_json = "/json" in response.headers.get("content-type", "") and raw
    return SimpleNamespace(
        status=response.status,
        headers=response.headers,
        raw=raw,
        text=text,
        json=json.loads(text) if is_json else None,
        events=[json.loads(line) for line in lines],
    )


def open_request(url, body, headers=None):
    """Send a request, and give its socket: to read slowly, or to hang up."""
    address, data = urlsplit(url), json.dumps(body).encode()
    connection = socket.create_connection((address.hostname, address.port), timeout=120)
    headers = {"host": address.netloc, "content-length": len(data)} | (headers or {})
    lines = [f"POST {address.path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "\r\n"]
    connection.sendall("\r\n".join(lines).encode() + data)
    return connection


def total(text, name, /, **labels):
    """The sum of the samples of this name that have these labels."""
    families = list(text_string_to_metric_families(text))
    # Or a misspelt name, or an empty scrape, would pass for a zero.
    assert any(name.startswith(family.name) for family in families), f"no metric {name}"
    samples = [sample for family in families for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


class Server:
    def __init__(self, process, url, db):
        self.process = process
        self.url = url
        self.db = db
        self.store = Store(db)
        self.ignored = ABOUT_SPEED

    def call(self, path, body=None, **settings):
        return call(self.url + path, body, **settings)

    def metric(self, name, /, **labels):
        return total(self.call("/metrics").text, name, **labels)

    def records(self, response, count=1):
        """The stored generations of the request that got this response."""
        trace_id = response.headers["x-npast-trace-id"]

        def ended():
            recent = self.store.summaries(limit=1000)
            own = [s for s in recent if s.trace_id == trace_id and s.outcome != "running"]
            return len(own) == count and [self._get(s.id) for s in reversed(own)]

        return eventually(ended)

    def record(self, response):
        return self.records(response)[0]

    def newest(self, **filters):
        """The newest stored generation that passes the filters, once there is one."""
        return self._get(eventually(lambda: self.store.summaries(limit=1, **filters))[0].id)

    def _get(self, id):
        record = self.store.get(id)
        record.findings = [one for one in record.findings if one.code not in self.ignored]
        return record


@contextmanager
def npast_server(
    command,
    *args,
    db,
    env=None,
    port=None,
    ready="/health",
    program=("-m", "npast"),
    faultless=True,
    **settings,
):
    port = port or free_port()
    url = f"http://127.0.0.1:{port}"
    line = [sys.executable, *program, command, "--port", port, "--db", db, *args]
    with running(line, url + ready, env, **settings) as process:
        yield Server(process, url, db)
    assert "Traceback" not in process.output, process.output
    assert not (faultless and " failed with " in process.output), process.output
