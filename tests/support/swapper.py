"""As much of llama-swap as npast meets: `python swapper.py --config FILE --listen HOST:PORT`.

It runs one model at a time, each in a session of its own, and starts it when it is asked for.
`NPAST_TEST_LLAMA_SWAP` names the real program, which the tests then run with the same arguments.
"""

import json
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODELS = json.loads(Path(sys.argv[2]).read_text())["models"]
IDS = {name: id for id, model in MODELS.items() for name in (id, *model.get("aliases", ()))}
LISTED = [
    {"id": id, "meta": {"llamaswap": {"type": "model", "aliases": model.get("aliases", [])}}}
    for id, model in MODELS.items()
]
JSON = "application/json"
running, states, one_at_a_time = {}, {}, threading.Lock()


def ask(port, *request):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request(*request)
    return connection.getresponse()


def is_up(port):
    try:
        return ask(port, "GET", "/health").status == 200
    except OSError:
        return False


def unload():
    states.clear()
    while running:
        _, (process, _) = running.popitem()
        process.terminate()
        process.wait()


def port_of(id):
    with one_at_a_time:
        if id not in running:
            unload()
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            words = shlex.split(MODELS[id]["cmd"].replace("${PORT}", str(port)))
            running[id] = subprocess.Popen(words, start_new_session=True), port
            states[id] = "starting"
            while not is_up(port):
                time.sleep(0.05)
            states[id] = "ready"
        return running[id][1]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        pages = {
            "/health": "{}",
            "/api/version": json.dumps({"version": "250"}),
            "/metrics": "llamaswap_memory_total_bytes 1\n",
            "/v1/models": json.dumps({"data": LISTED}),
            "/running": json.dumps(
                {"running": [{"model": id, "state": state} for id, state in list(states.items())]}
            ),
        }
        if self.path in pages:
            return self.reply(
                200, "text/plain" if "metrics" in self.path else JSON, pages[self.path].encode()
            )
        return self.pass_on(None) if self.path.startswith("/upstream/") else self.send_error(404)

    def do_POST(self):
        self.pass_on(self.rfile.read(int(self.headers["content-length"])))

    def pass_on(self, body):
        path = self.path.removeprefix("/v") if self.path.startswith("/v/") else self.path
        if path.startswith("/upstream/"):
            name, _, rest = path.removeprefix("/upstream/").partition("/")
            id, path = IDS.get(name), f"/{rest}"
        elif id := IDS.get(json.loads(body or "{}").get("model")) if "complet" in path else None:
            rewritten = MODELS[id].get("filters", {}).get("setParams", {})
            body = json.dumps(json.loads(body) | rewritten).encode()
        if id is None:
            return self.send_error(404)
        headers = {k.title(): v for k, v in sorted(self.headers.items()) if "ength" not in k}
        reply = ask(port_of(id), self.command, path, body, headers)
        return self.reply(reply.status, reply.headers["content-type"], reply.read())

    def reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body)


signal.signal(signal.SIGHUP, lambda *_: unload())
signal.signal(signal.SIGTERM, lambda *_: (unload(), sys.exit()))
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[4].rpartition(":")[2])), Handler).serve_forever()
