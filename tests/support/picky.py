"""A stand-in in front of a real server, which logs each request and can fail some of them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import call


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        data = self.rfile.read(int(self.headers.get("content-length", 0))) or None
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = json.loads(data or "{}")
        server.seen.append((self.path, body))
        if why := server.objects(self.path, body | headers):
            error = json.dumps({"error": {"message": why}}).encode()
            if server.manner == "in the stream":
                self.reply(200, "text/event-stream", b"data: %b\n\n" % error)
            elif server.manner != "hanging up":
                self.reply(server.manner, "application/json", error)
            return
        passed = call(server.target + self.path, data, headers, self.command)
        self.reply(passed.status, passed.headers.get("content-type", "text/plain"), passed.raw)

    do_POST = do_HEAD = do_GET

    def reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def picky(target, objects=lambda path, fields: None, manner=400):
    """`objects` gets a request's keys and headers, and gives the reason to fail it, if any.
    `manner` is a status, "in the stream" or "hanging up"."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.target, server.objects, server.manner, server.seen = target, objects, manner, []
        server.handle_error = lambda *_: None  # As when npast has hung up.
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()
