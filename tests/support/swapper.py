"""In the manner of llama-swap: `python swapper.py PORT MODELS`, where MODELS is JSON with a command
for each name. It runs one at a time, on a port of its own, and starts it when it is asked for."""

import json
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

COMMANDS = json.loads(sys.argv[2])
running = {}


def ask(port, *request):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request(*request)
    return connection.getresponse()


def is_up(port):
    try:
        return ask(port, "GET", "/health").status == 200
    except OSError:
        return False


def port_of(name):
    if name not in running:
        while running:
            _, (process, _) = running.popitem()
            process.terminate()
            process.wait()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        running[name] = subprocess.Popen([*COMMANDS[name], "--port", str(port)]), port
        while not is_up(port):
            time.sleep(0.05)
    return running[name][1]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200 if self.path == "/health" else 404, "text/plain", b"")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.title(): value for name, value in sorted(self.headers.items())}
        reply = ask(port_of(json.loads(body)["model"]), "POST", self.path, body, headers)
        self.reply(reply.status, reply.headers["content-type"], reply.read())

    def reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body)


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
