"""An agent's tool loop, with a router or Ollama between it and the engine."""

import json

import ollama as client
import pytest

from tests.support import programs, puppet
from tests.support.ollama import create, ollama_serve
from tests.support.processes import eventually
from tests.support.puppet import TOOLS, reading
from tests.support.servers import npast_server
from tests.web.proxy.test_conversations import (
    ONE_SLOT,
    anthropic_loop,
    openai_loop,
    prose,
    responses_loop,
)

N_CTX = 2048
TEMPLATE = (
    "{{ if .Tools }}{{ .Tools }}{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}\n"
    "{{ .Content }}{{ if .ToolCalls }}<tool_call>\n{{ range .ToolCalls }}"
    '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}\n{{ end }}'
    "</tool_call>{{ end }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_serve(tmp_path_factory.mktemp("ollama"), N_CTX) as server:
        create(server, "m", puppet.model(), TEMPLATE)
        yield server


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    folder = tmp_path_factory.mktemp("router")
    for name in ("m", "other"):
        (folder / f"{name}.gguf").symlink_to(puppet.model())
    command = programs.llama_server(), "--models-dir", folder, "--models-max", 1, "--offline"
    command += "-t", 1, "-tb", 1, *ONE_SLOT
    cache = {"LLAMA_CACHE": folder / "cache", "HF_HOME": folder / "cache"}
    with npast_server("run", "--", *command, db=folder / "npast.db", env=cache) as server:
        yield server


def ollama_loop(server, stream, steps, task, result=prose):
    own = client.Client(server.url)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": task}]
    for step, _ in enumerate(steps):
        reply = own.chat("m", messages, tools=TOOLS, stream=stream, options={"repeat_penalty": 1})
        parts = reply if stream else [reply]
        calls = [call for part in parts for call in part.message.tool_calls or []]
        messages += [
            {"role": "assistant", "tool_calls": calls},
            {"role": "tool", "tool_name": "read_file", "content": result(step)},
        ]
        yield [(None, call.function.name, call.function.arguments) for call in calls]


def one_conversation(server, loop):
    """The turns of this loop, which must have been linked, and have their calls."""
    before, received = server.store.count(), list(loop)
    eventually(lambda: server.store.count() >= before + len(received))
    eventually(lambda: not server.store.summaries(outcome="running"))
    rows = server.store.summaries(limit=server.store.count() - before)
    turns = [server.store.get(row.id) for row in reversed(rows) if row.new_role]
    assert [(t.conversation, t.turn) for t in turns] == [
        (turns[0].id, n + 1) for n in range(len(received))
    ]
    recorded = [[(c.name, json.loads(c.arguments)) for c in t.tool_calls] for t in turns]
    assert recorded == [[call[1:] for call in calls] for calls in received]
    assert all(recorded)
    return turns


def codes(turns):
    return [[(finding.code, finding.reason) for finding in turn.findings] for turn in turns]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
@pytest.mark.parametrize("loop", [ollama_loop, openai_loop, anthropic_loop, responses_loop])
def test_a_healthy_loop_through_ollama_has_no_findings(ollama, loop, stream):
    task = f"Mend it with {loop.__name__}, {stream}."
    turns = one_conversation(ollama, loop(ollama, stream, [reading(0)] * 3, task))
    assert codes(turns) == [[], [], []]
    assert [turn.new_role for turn in turns] == ["user", "tool", "tool"]
    assert prose(1) in turns[2].prompt_text


def test_a_loop_that_outgrows_ollamas_context_is_told_from_then_on(ollama):
    turns = one_conversation(ollama, ollama_loop(ollama, False, range(8), "Read them all."))
    lost = [prose(0) not in turn.prompt_text for turn in turns[1:]]
    assert (lost[0], lost[-1]) == (False, True)
    own = [[code for code in found if code[0] != "cache_miss"] for found in codes(turns[1:])]
    assert own == [[("history_dropped", "server")] * gone for gone in lost]


def test_the_same_call_and_result_through_ollama_is_a_loop(ollama):
    loop = ollama_loop(ollama, True, range(4), "Go round.", lambda _: "No such file.")
    assert codes(one_conversation(ollama, loop)) == [[], [], [], [("tool_loop", None)]]


@pytest.mark.parametrize("loop", [openai_loop, anthropic_loop, responses_loop])
def test_a_healthy_loop_through_a_router_has_no_findings(router, loop):
    turns = one_conversation(router, loop(router, True, [reading(0)] * 3, loop.__name__))
    assert codes(turns) == [[], [], []]
    assert {(turn.capture, turn.model, turn.missing) for turn in turns} == {("engine", "m", 0)}


def test_a_swap_between_turns_is_blamed_for_the_lost_cache(router):
    def interrupted():
        for step, calls in enumerate(openai_loop(router, False, [reading(0)] * 3, "Swap.")):
            yield calls
            if step == 1:
                router.call("/completion", {"model": "other", "prompt": "x", "n_predict": 0})

    turns = one_conversation(router, interrupted())
    assert codes(turns) == [[], [], [("cache_miss", "evicted")]]
    assert "another model" in turns[2].findings[0].message
