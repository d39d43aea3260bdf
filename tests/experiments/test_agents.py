"""Experiments on an agent's turn, with a long prompt, tools and reasoning, and behind a router."""

import shutil

import pytest

from npast.record import spell
from tests.experiments.conftest import generate, npast
from tests.support import llama_server as real
from tests.support import programs, puppet
from tests.support.fast_model import fast_model
from tests.support.processes import free_port, running
from tests.support.servers import npast_server

CHAT = "/v1/chat/completions"
MESSAGES = [
    {"role": "system", "content": "the river turns past a mill " * 500},
    {"role": "user", "content": "Mend it."},
]
SAYING = puppet.saying(puppet.THINK, puppet.THOUGHT, puppet.DONE_THINKING, *puppet.reading(1))
ARGUMENTS = (*puppet.ARGUMENTS, "-c", 4096, "-np", 1)


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    db = tmp_path_factory.mktemp("agent") / "npast.db"
    with npast_server("run", "--", *real.command(puppet.model(), *ARGUMENTS), db=db) as server:
        yield server


def turn(server, messages):
    response = server.call(CHAT, {"messages": messages, "tools": puppet.TOOLS} | SAYING)
    return response.json["choices"][0]["message"], server.record(response)


def test_a_turn_is_replayed_and_rescored_and_its_conversation_goes_on_without_them(agent):
    answer, first = turn(agent, MESSAGES)
    assert [segment.kind for segment in first.segments] == ["reasoning", "tool_call"]
    totals, at = agent.store.totals(), ("--url", agent.url)

    done = npast("replay", first.id, *at, db=agent.db)
    assert "Settings settings.tools true → not set Prompts" in done.text
    assert "operation" not in done.text
    assert "Prompts the same Answers the same Caveat: The request had tools." in done.text
    assert done.made.client == "npast replay"

    done = npast("replay", first.id, *at, "--set", "logit_bias=[]", db=agent.db)
    assert "settings.logit_bias true → not set" in done.text
    assert "Answers part at token 0" in done.text

    done = npast("rescore", first.id, *at, db=agent.db)
    assert "The favourite agrees at 100.0% of 8 tokens." in done.text
    assert "No token moved" in done.text
    assert (spell(done.made.tokens), done.made.client) == (spell(first.tokens), "npast rescore")

    assert agent.store.totals() == totals
    result = {"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": "pass"}
    _, second = turn(agent, [*MESSAGES, answer, result])
    assert (second.turn, second.continues, second.retries) == (2, first.id, None)


def test_a_call_as_the_client_got_it_is_not_said_to_differ_from_its_tokens(db):
    tools = [{"name": "read_file", "input_schema": puppet.SCHEMA}]
    body = {"messages": MESSAGES[1:], "tools": tools, "max_tokens": 9, "temperature": 0}
    with (
        real.llama_server(puppet.model(), *ARGUMENTS) as bare,
        npast_server("proxy", bare.url, db=db) as proxy,
    ):
        origin = proxy.record(proxy.call("/v1/messages", body))
        assert origin.tool_calls
        done = npast("replay", origin.id, "--url", proxy.url, db=db)
    assert "Answers cannot be compared" in done.text


def test_a_router_loads_the_model_before_it_is_described(agent, tmp_path):
    origin = generate(agent, {"prompt": "Hi there"} | SAYING)
    for name, path in (("same", puppet.model()), ("smaller", fast_model())):
        shutil.copy(path, tmp_path / f"{name}.gguf")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    router = programs.llama_server(), "--models-dir", tmp_path, "-t", 1, "-c", 512, "--port", port
    with running(router, f"{url}/health"):

        def ask(command, *words, fails=False):
            return npast(command, origin.id, "--url", url, *words, db=agent.db, fails=fails)

        assert "has several models" in ask("rescore", fails=True).text
        made = ask("rescore", "--model", "same").made
        assert (made.runtime.fingerprint, made.runtime.n_ctx) == (origin.runtime.fingerprint, 512)
        # Their contexts differ, and with them the window that -1 stands for.
        assert "last_n" not in ask("replay", "--model", "same").text
        assert "another vocabulary" in ask("rescore", "--model", "smaller", fails=True).text
        assert "not found" in ask("rescore", "--model", "absent", fails=True).text
