"""`npast demo` beside a llama-server, as a plain install has it."""

import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from npast.demo.model import demo_model
from npast.store import Store
from tests.support import programs
from tests.support.fast_model import fast_model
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


def check(printed, db, engine):
    assert "7042 ▸ ' Paris'" in printed
    # Other tests may take its core.
    assert re.findall(r"^  ! (?!cpu_starved)(\w+)", printed, re.MULTILINE) == ["cache_miss"]
    assert len(printed.splitlines()) < 50
    assert "The time is 09:[-41-]{+42+}." in printed
    recorded = list(Store(db).generations())
    assert [(g.engine, g.capture, g.outcome) for g in recorded] == [(engine, "engine", "ok")] * 10
    assert "repetition_loop" in [finding.code for finding in recorded[2].findings]
    turns = recorded[3:]
    assert [(g.conversation, g.turn) for g in turns] == [(turns[0].id, n) for n in range(1, 8)]
    found = [(g.turn, finding.code, finding.reason) for g in turns for finding in g.findings]
    assert found == [(6, "cache_miss", "prompt_changed")]


def test_it_shows_tokens_and_findings_from_inside_llama_server(engine, db):
    done = once(engine, "--db", db, "--api-key", "sesame")
    assert done.returncode == 0, done.stderr
    check(done.stdout, db, "llama-server")


@pytest.mark.parametrize(
    ("flags", "sign", "count"),
    [
        ("--console=tokens", "\nResult  ok", 11),
        ("--no-store", " out  ", 10),
        ("--console=off", "\n", 0),
    ],
)
def test_the_console_flag_and_the_store_decide_what_it_prints(engine, tmp_path, flags, sign, count):
    (tmp_path / demo_model().name).symlink_to(fast_model())
    done = once(engine | {"NPAST_CACHE": str(tmp_path)}, "--db", tmp_path / "npast.db", flags)
    assert (done.returncode, done.stdout.count(sign)) == (0, count), done.stderr


def test_it_ends_with_the_viewers_address_and_serves_until_ctrl_c(engine, db, tmp_path):
    (tmp_path / demo_model().name).symlink_to(fast_model())
    env = engine | {"NPAST_CACHE": str(tmp_path)}
    with running([*DEMO, "--port", 0, "--db", db], env=env) as demo:
        eventually(lambda: "Ctrl-C stops." in demo.output, timeout=180)
        [viewer] = re.findall(r"read every token in the viewer, at (\S+)", demo.output)
        [session] = re.findall(rf"session is at {viewer}c/(\S+)", demo.output)
        assert call(f"{viewer}api/conversation?id={session}").json["totals"]["turns"] == 7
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
    check(done.stdout, db, "llama-cpp-python")


def test_a_port_that_is_taken_is_named(engine):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen on" in once(engine, "--port", str(taken.getsockname()[1])).stderr
