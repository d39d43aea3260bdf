"""As much as npast needs of an Ollama that starts llama-server: `python new_ollama.py COMMAND...`.
Like the real one, it makes a request of its own, which has none of the client's headers."""

import json
import os
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

with socket.create_server(("127.0.0.1", 0)) as probe:
    ENGINE = probe.getsockname()[1]
PAGES = {
    "/": "Ollama is running",
    "/api/version": json.dumps({"version": "0.30.0"}),
    "/api/ps": json.dumps({"models": [{"name": "tiny:latest", "context_length": 2048}]}),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/health":
            urlopen(f"http://127.0.0.1:{ENGINE}/health").close()
        self.reply(PAGES.get(self.path, "{}"))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "prompt" not in body or body.get("_debug_render_only"):
            return self.reply(
                json.dumps({"_debug_info": {"rendered_template": body.get("prompt")}})
            )
        if body.get("logprobs") and body.get("tools"):  # As Ollama 0.33 does.
            return self.reply('{"error": "logprobs is not supported with tools + stream"}', 400)
        asked = json.dumps({"prompt": body["prompt"], "grammar": body["format"]}).encode()
        said = json.load(urlopen(f"http://127.0.0.1:{ENGINE}/completion", asked))
        counts = {
            "prompt_eval_count": said["tokens_evaluated"],
            "eval_count": said["tokens_predicted"],
        }
        ending = {"done": True, "done_reason": "stop", "load_duration": 1000}
        text = body.get("rewritten") or said["content"]  # As a parser might.
        return self.reply(json.dumps({"response": text} | ending | counts))

    def reply(self, text, status=200):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(text.encode())


subprocess.Popen([*sys.argv[1:], "--port", str(ENGINE)])
port = int(os.environ["OLLAMA_HOST"].rpartition(":")[2])
server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
server.handle_error = lambda *_: None  # As while the engine is loading.
server.serve_forever()
