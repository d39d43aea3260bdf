"""conda-forge has no Ollama that starts llama-server, so a stand-in starts a real one."""

import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from npast.record import spell
from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.servers import npast_server


@pytest.fixture
def server(db, tmp_path):
    program, stand_in = tmp_path / "ollama", Path(real.__file__).with_name("new_ollama.py")
    words = map(str, [sys.executable, stand_in, *real.command(fast_model())])
    program.write_text(f"#!/bin/sh\nexec {shlex.join(words)}\n")
    program.chmod(0o755)
    with npast_server("run", "--", program, "serve", db=db) as server:
        yield server


def asked(server, prompt, answer, **more):
    body = {"model": "tiny", "prompt": prompt, "format": f'root ::= "{answer}"', "stream": False}
    return server.record(server.call("/api/generate", body | more))


def test_an_agent_whose_every_request_has_tools_is_answered_and_tapped(server):
    records = [asked(server, prompt, "oak", tools=[{}]) for prompt in "ab"]
    assert [(r.outcome, r.capture) for r in records] == [("ok", "http"), ("ok", "engine")]


def test_one_answer_that_the_tap_cannot_match_does_not_turn_it_off_for_good(server):
    asked(server, "a", "oak")
    assert asked(server, "b", "oak", rewritten="elm").capture == "http"
    assert [asked(server, prompt, "oak").capture for prompt in "cd"] == ["http", "engine"]


def test_the_tap_gives_each_answer_its_own_tokens_or_only_what_twins_share(server):
    ask, words = partial(asked, server), ["oak", "elm", "ash", "fir"]
    ask("a", "Once an engine is seen")
    with ThreadPoolExecutor(4) as pool:
        apart = list(pool.map(ask, "abcd", words))
        twins = list(pool.map(ask, "abcd", ["Y"] * 4))
    for record, prompt, word in zip(apart, "abcd", words, strict=True):
        assert (record.engine, record.capture, record.missing) == ("ollama", "engine", 0)
        assert (record.prompt.tokens[0].text, record.stop_cause) == (prompt, "end_token")
        assert (spell(record.tokens[:-1]), record.timings.load_ms) == (word, None)
    for record, prompt in zip(twins, "abcd", strict=True):
        assert [piece.text for piece in record.prompt.tokens] in ([], [prompt])
        assert record.tokens[0].text == "Y"
    assert "over HTTP" not in server.process.output
