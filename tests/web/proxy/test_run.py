"""`npast run` as a stand-in for the server's own command."""

import resource
import signal
import socket
import ssl
import subprocess
import sys
import urllib.request

import psutil
import pytest

from npast.web.proxy.command_line import default_port
from npast.web.proxy.programs import is_portless
from tests.support import llama_server as real
from tests.support import programs
from tests.support.fast_model import fast_model
from tests.support.processes import NPAST, eventually, free_port, gone, npast, running, started_by
from tests.support.servers import Server, call, npast_server, open_request
from tests.web.proxy.requests import ROUTES

LONG = {"prompt": "1, 2, 3,", "n_predict": 1500, "temperature": 0, "stream": True}


def engine_of(server):
    [child] = started_by(server.process.pid)
    return child


def test_the_servers_own_host_port_key_and_prefix_keep_their_meaning(model_path, db):
    port = free_port()
    url, key = f"http://127.0.0.2:{port}", {"authorization": "Bearer two"}
    own = "--host", "127.0.0.2", "--port", port, "--api-key", "one,two", "--api-prefix", "/llm"
    own += ("--metrics",)
    command = [*NPAST, "run", "--db", db, "--", *real.command(model_path, *own)]
    with running(command, f"{url}/metrics") as process:
        server, (path, body) = Server(process, url, db), ROUTES["/completion"]
        eventually(lambda: server.call("/llm/health", headers=key).status == 200)
        assert server.call(f"/llm{path}", body).json["error"]["message"] == "Invalid API Key"
        assert server.call("/npast/api/generations").status == 401
        assert "llamacpp:" not in server.call("/metrics").text
        assert "llamacpp:" in server.call("/metrics", headers=key).text
        record = server.record(server.call(f"/llm{path}", body, headers=key))
        assert (record.capture, len(record.tokens), record.runtime.n_ctx) == ("engine", 6, 2048)
        listening = [c.laddr for c in engine_of(server).net_connections() if c.status == "LISTEN"]
        assert [address.ip for address in listening] == ["127.0.0.1"]


def test_its_tls_files_and_a_socket_file_move_to_the_proxy(model_path, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    subject = "-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"
    make = "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject
    subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    own = "--port", port, "--ssl-key-file", key, "--ssl-cert-file", certificate
    with running([*NPAST, "run", "--", *real.command(model_path, *own)]) as process:
        eventually(lambda: "listening on https" in process.output)
        trust = ssl.create_default_context(cafile=certificate)
        with urllib.request.urlopen(f"https://127.0.0.1:{port}/metrics", context=trust) as response:
            assert b"npast_" in response.read()

    path = tmp_path / "s.sock"
    with running([*NPAST, "run", "--", *real.command(model_path, "--host", path)]) as process:
        eventually(lambda: "listening on unix:" in process.output)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(path))
            connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGUSR1, 138)]
)
def test_a_signal_reaches_the_server_and_its_exit_code_comes_back(run, number, code):
    with run() as server:
        engine = engine_of(server)
        server.call(*ROUTES["/completion"])
        server.process.send_signal(number)
        assert server.process.wait(60) == code
    assert gone(engine)
    assert [len(generation.tokens) for generation in server.store.generations()] == [6]


@pytest.mark.parametrize("script", [(), ("sh", "-c", '"$@"; exit', "sh")])
def test_killing_npast_leaves_no_child(db, script):
    with npast_server("run", "--", *script, *real.command(fast_model()), db=db) as server:
        processes = psutil.Process(server.process.pid).children(recursive=True)
        assert len(processes) == 2 + bool(script)  # With the recorder process.
        server.process.kill()
        eventually(lambda: all(map(gone, processes)))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGHUP, 129)])
def test_a_stop_in_mid_stream_has_a_limit_and_is_nobodys_fault(run, number, code):
    endless = LONG | {"n_predict": 200_000}
    with (
        run("-c", 262_144, "-np", 1, "-fa", "on", model=fast_model()) as server,
        open_request(f"{server.url}/completion", endless),
    ):
        eventually(lambda: server.metric("npast_predicted_tokens_total") > 5)
        server.process.send_signal(number)
        assert server.process.wait(60) == code  # It ended by itself, and was not killed.
    [record] = server.store.generations()
    assert (record.outcome, record.end_ns is not None) == ("interrupted", True)


def test_without_shared_memory_it_captures_over_http(db):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8_000_000, 8_000_000))

    command = real.command(fast_model())
    with npast_server("run", "--", *command, db=db, preexec_fn=limit_files) as server:
        body = {"prompt": "x", "n_predict": 2}
        assert server.record(server.call("/completion", body)).capture == "http"
    assert "shared memory cannot be made" in server.process.output


def test_it_listens_on_each_of_a_list_of_hosts():
    port = free_port()
    command = real.command(fast_model(), "--host", "127.0.0.2, 127.0.0.3", "--port", port)
    with running([*NPAST, "run", "--", *command], f"http://127.0.0.2:{port}/health"):
        assert call(f"http://127.0.0.3:{port}/health").status == 200


def test_the_default_port_is_the_servers_own(tmp_path):
    newer = tmp_path / "llama-server"
    newer.write_text("#!/bin/sh\necho '--port PORT    port to listen (default: 9931)'")
    newer.chmod(0o755)
    assert default_port([str(newer), "-m", "x"]) == 9931
    assert default_port([str(programs.llama_server())]) in (8080, 9931)
    assert default_port(["sh", str(newer)]) is None


def test_a_crash_of_the_engine_keeps_every_token_up_to_it(run):
    with run() as server, open_request(f"{server.url}/completion", LONG) as connection:
        eventually(lambda: server.metric("npast_predicted_tokens_total") > 5)
        engine_of(server).send_signal(signal.SIGSEGV)
        received = connection.makefile("rb").read()
        assert server.process.wait(60) == 139
    [record] = server.store.generations()
    assert (record.outcome, record.error.type) == ("error", "upstream_error")
    assert not received.endswith(b"\r\n0\r\n\r\n")  # A clean end would pass for a whole answer.
    assert 0 <= len(record.tokens) - received.count(b'"stop":false') <= 2


def test_a_server_that_cannot_start_says_why_itself(tmp_path):
    done = npast("run", "--port", 0, "--", programs.llama_server(), "-m", tmp_path / "absent.gguf")
    assert (done.returncode, "absent.gguf" in done.stderr, "Traceback" in done.stderr) == (
        1,
        True,
        False,
    )
    assert "cannot run no-such-server" in npast("run", "--port", 0, "--", "no-such-server").stderr


def test_a_script_around_the_server_is_tapped_too(model_path, db):
    script = "sh", "-c", 'ls >/dev/null; "$@"; exit', "sh"
    with npast_server("run", "--", *script, *real.command(model_path), db=db) as server:
        assert server.record(server.call(*ROUTES["/completion"])).capture == "engine"
        processes = psutil.Process(server.process.pid).children(recursive=True)
    eventually(lambda: all(map(gone, processes)))


@pytest.mark.parametrize(
    ("reason", "patch", "wrapper"),
    [
        ("this program is static", "", ["env", "-u", "LD_PRELOAD"]),  # Which is all one to npast.
        (
            "without a C compiler",
            "import npast.sources.tap.ring as r; r.library = lambda: None;",
            [],
        ),
    ],
)
def test_without_the_tap_it_says_why_in_one_line_and_captures_over_http(
    model_path, db, reason, patch, wrapper
):
    program = ["-c", f"{patch}import npast.cli; npast.cli.main()"]
    with npast_server(
        "run", "--", *wrapper, *real.command(model_path), db=db, program=program
    ) as server:
        record = server.record(server.call(*ROUTES["/completion"]))
        eventually(lambda: reason in server.process.output)
    assert (record.capture, record.missing, len(record.tokens)) == ("http", 0, 6)
    assert server.process.output.count("capturing over HTTP") == 1


@pytest.mark.parametrize("word", [r"C:\llama\llama-cli.exe", "LLAMA-CLI.EXE", "bin/llama-cli"])
def test_a_program_is_known_by_its_name_on_any_system(word):
    assert (is_portless([word]), is_portless([word.lower().replace("cli", "server")])) == (
        True,
        False,
    )


def test_off_linux_there_is_no_tap(monkeypatch):
    from npast.sources.tap.ring import why_no_tap

    monkeypatch.setattr(sys, "platform", "darwin")
    assert why_no_tap() == "the tap needs Linux"
