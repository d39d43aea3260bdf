"""`npast demo` beside a llama-server, as a plain install has it."""

import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from npast.store import Store
from tests.support import programs
from tests.support.processes import eventually, npast, running
from tests.support.servers import call

PLAIN = """
import sys
sys.modules.update(dict.fromkeys(["llama_cpp", "gguf", "huggingface_hub"]))
import npast.cli
npast.cli.main()
"""
DEMO = [sys.executable, "-c", PLAIN, "demo", "--threads", "1"]


@pytest.fixture
def engine(model_path):
    return {"PATH": str(programs.llama_server().parent)}


def once(env, *arguments):
    command = [*DEMO, "--once", *arguments]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def test_it_shows_tokens_and_a_finding_from_inside_llama_server(engine, db):
    done = once(engine, "--db", db, "--api-key", "sesame")
    assert done.returncode == 0, done.stderr
    assert "7042 ▸ ' Paris'" in done.stdout
    assert "! repetition_loop" in done.stdout
    recorded = [(g.engine, g.capture, g.outcome) for g in Store(db).generations()]
    assert recorded == [("llama-server", "engine", "ok")] * 3


def test_it_ends_with_the_viewers_address_and_serves_until_ctrl_c(engine, db):
    with running([*DEMO, "--port", 0, "--db", db], env=engine) as demo:
        eventually(lambda: "Ctrl-C stops." in demo.output, timeout=180)
        [viewer] = re.findall(r"read them in the viewer, at (\S+)", demo.output)
        assert "repetition_loop" in call(f"{viewer}api/generations").text
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0


def test_it_names_the_command_that_it_lacks(tmp_path):
    env = {"PATH": str(tmp_path), "NPAST_CACHE": str(tmp_path)}
    assert "conda install -c conda-forge llama.cpp" in once(env).stderr
    (tmp_path / "llama-server").touch(0o755)
    assert "pip install '.[demo]'" in once(env).stderr


def test_a_llama_server_that_fails_is_named(model_path, tmp_path):
    broken = tmp_path / "llama-server"
    broken.write_text("#!/bin/sh\nexit 3\n")
    broken.chmod(0o755)
    done = once({"PATH": str(tmp_path)})
    assert done.returncode == 1
    assert f"ended with code 3. To see why, run {broken} --model" in done.stderr


def test_without_llama_server_it_takes_llama_cpp_python(model_path, db, tmp_path):
    done = npast("demo", "--once", "--threads", 1, "--db", db, env={"PATH": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    assert [g.engine for g in Store(db).generations()] == ["llama-cpp-python"] * 3


def test_a_port_that_is_taken_is_named(engine):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen on" in once(engine, "--port", str(taken.getsockname()[1])).stderr
