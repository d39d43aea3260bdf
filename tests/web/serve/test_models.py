"""Hugging Face names, through the hub's real client and a stand-in for the hub."""

import hashlib
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from npast.errors import UserError
from npast.web.serve.models import _choose, find_model
from tests.support.processes import free_port, npast, running
from tests.support.programs import llama_server
from tests.support.servers import Server, npast_server

FILES = ["README.md", "m-Q4_K_M.gguf", "m-Q8_0.gguf", "m-IQ4_XS.gguf", "mmproj-Q8_0.gguf"]
SHARDS = ["F16/m-F16-00001-of-00002.gguf", "F16/m-F16-00002-of-00002.gguf"]


@pytest.fixture
def hub(model_path, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            listing = [{"type": "file", "path": "tiny-Q8_0.gguf", "size": 1, "oid": "0"}]
            body = json.dumps(listing).encode() if "/api/" in self.path else model_path.read_bytes()
            self.send_response(200 if "/acme/tiny-GGUF/" in self.path else 404)
            self.send_header("content-length", str(len(body)))
            self.send_header("etag", hashlib.sha256(body).hexdigest())
            self.send_header("x-repo-commit", "a" * 40)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        server.shutdown()


def test_a_repository_is_downloaded_and_served(hub, db):
    with npast_server("serve", "acme/tiny-GGUF", "--threads", 1, db=db, env=hub) as server:
        assert server.call("/v1/models").json["data"][0]["id"] == "tiny-Q8_0"


def test_an_unknown_repository_is_named(hub):
    done = npast("serve", "acme/absent", "--port", 0, env=hub)
    assert "cannot get acme/absent from Hugging Face" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("wanted", "files"),
    [(None, ["m-Q4_K_M.gguf"]), ("q8_0", ["m-Q8_0.gguf"]), ("F16", SHARDS), (SHARDS[0], SHARDS)],
)
def test_the_quantisation_picks_the_files(wanted, files):
    assert _choose("a/b", FILES + SHARDS, wanted) == files


@pytest.mark.parametrize(
    "companion",
    [
        *(f"{kind}-m-Q4_0.gguf" for kind in ("mmproj", "MTP/mtp", "dflash", "eagle3", "dspark")),
        "m-imatrix-Q4_0.gguf",
        "m-Draft-Q4_0.gguf",
    ],
)
def test_a_draft_or_a_matrix_is_taken_only_by_its_whole_name(companion):
    for files in (["m-Q8_0.gguf", companion], [companion]):
        with pytest.raises(UserError, match="name one model"):
            _choose("a/b", files, "Q4_0")
    assert _choose("a/b", ["m-MTP-Q4_0.gguf", companion], "Q4_0") == ["m-MTP-Q4_0.gguf"]
    assert _choose("a/b", ["m-Q8_0.gguf", companion], None) == ["m-Q8_0.gguf"]
    assert _choose("a/b", ["m-Q4_0.gguf", companion], companion) == [companion]


def test_the_images_launcher_gives_llama_server_a_file_of_a_repository(hub, db):
    port = free_port()
    env = hub | {
        "PATH": f"{Path(sys.executable).parent}:{llama_server().parent}:{os.defpath}",
        "NPAST_MODEL": "acme/tiny-GGUF/tiny-Q8_0.gguf",
        "NPAST_PORT": port,
        "NPAST_DB": db,
        "LLAMA_ARGS": "--threads 1 --ctx-size 512",
    }
    launcher, url = (
        Path(__file__).parents[3] / "docker/run-llama-server",
        f"http://127.0.0.1:{port}",
    )
    with running([launcher], f"{url}/health", env) as process:
        server = Server(process, url, db)
        record = server.record(server.call("/completion", {"prompt": "a", "n_predict": 1}))
    assert (record.model, record.runtime.n_ctx) == ("tiny-Q8_0", 512)


def test_without_a_match_the_choices_are_listed():
    with pytest.raises(UserError, match=r"m-IQ4_XS\.gguf, m-Q4_K_M\.gguf, m-Q8_0\.gguf$"):
        _choose("a/b", FILES, "Q4_XS")
    with pytest.raises(UserError, match="has no GGUF file"):
        _choose("a/b", ["model.safetensors"], None)


@pytest.mark.parametrize("name", ["absent.gguf", "models/absent.gguf", "./a/b/c.gguf", "/tmp", ""])
def test_a_mistyped_path_is_not_sent_to_the_hub(name):
    with pytest.raises(UserError, match="there is no model file"):
        find_model(name)
