"""Agents and chats on a real llama-server, under `run` and `proxy`."""

import json
import random
import time

import anthropic
import openai
import pytest

from npast.record import spell, to_json
from tests.support import puppet
from tests.support.processes import eventually
from tests.support.puppet import ANSWERS, TOOLS, reading, saying
from tests.support.servers import npast_server, open_request
from tests.web.proxy.requests import CHAT

ONE_SLOT = (*puppet.ARGUMENTS, "-c", 32768, "-np", 1, "--cache-ram", 0)


@pytest.fixture(scope="module")
def agent_run(run):
    with run(*ONE_SLOT, model=puppet.model()) as server:
        yield server


@pytest.fixture(scope="module")
def agent_proxy(proxy):
    with proxy(*ONE_SLOT, model=puppet.model()) as server:
        yield server


@pytest.fixture(params=["agent_run", "agent_proxy"])
def server(request):
    return request.getfixturevalue(request.param)


def prose(seed, words=400):
    vocabulary = ["the", "river", "turns", "past", "a", "mill", "and", "under", "old", "bridge"]
    return " ".join(random.Random(seed).choices(vocabulary, k=words))


class Chat:
    def __init__(self, server, system="Be brief."):
        self.server = server
        self.messages = [{"role": "system", "content": system}]

    def ask(self, question, *phrases, headers=None, **fields):
        if question:
            self.messages.append({"role": "user", "content": question})
        body = {"messages": self.messages} | saying(*phrases or ANSWERS[:1]) | fields
        response = self.server.call(CHAT, body, headers=headers)
        if response.status == 200:
            self.messages.append(response.json["choices"][0]["message"])
        return self.server.record(response)


def found(generation):
    return {finding.code: finding for finding in generation.findings}


def openai_loop(server, stream, steps, task):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": task}]
    for step, phrases in enumerate(steps):
        request = {"model": "m", "messages": messages, "tools": TOOLS}
        if stream:
            with client.chat.completions.stream(**request, extra_body=saying(*phrases)) as events:
                reply = events.get_final_completion()
        else:
            reply = client.chat.completions.create(**request, extra_body=saying(*phrases))
        message = reply.choices[0].message
        # Ollama names the role in each chunk, and the client joins them.
        messages.append(message.model_dump(exclude_none=True) | {"role": "assistant"})
        calls = message.tool_calls or []
        messages += [{"role": "tool", "tool_call_id": c.id, "content": prose(step)} for c in calls]
        yield [(call.id, call.function.name, json.loads(call.function.arguments)) for call in calls]


def responses_loop(server, stream, steps, task):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    items, tools = [{"role": "user", "content": task}], [{"type": "function", **puppet.FUNCTION}]
    for step, phrases in enumerate(steps):
        request = {"model": "m", "instructions": "Be brief.", "input": items, "tools": tools}
        reply = client.responses.create(**request, stream=stream, extra_body=saying(*phrases))
        output = (list(reply)[-1].response if stream else reply).output
        calls = [item for item in output if item.type == "function_call"]
        for call in calls:
            result = {"type": "function_call_output", "call_id": call.call_id}
            items += [call.model_dump(exclude_none=True), result | {"output": prose(step)}]
        yield [(call.call_id, call.name, json.loads(call.arguments)) for call in calls]


def anthropic_loop(server, stream, steps, task):
    client = anthropic.Anthropic(base_url=server.url, api_key="none")
    messages = [{"role": "user", "content": task}]
    tools = [{"name": "read_file", "description": "Read a file.", "input_schema": puppet.SCHEMA}]
    for step, phrases in enumerate(steps):
        request = {"model": "m", "system": "Be brief.", "messages": messages, "tools": tools}
        request |= {"max_tokens": 50, "extra_body": saying(*phrases)}
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [
            {"type": "tool_result", "tool_use_id": c.id, "content": prose(step)} for c in calls
        ]
        messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]
        yield [(call.id, call.name, call.input) for call in calls]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
@pytest.mark.parametrize("loop", [openai_loop, anthropic_loop, responses_loop])
def test_a_tool_loop_is_one_conversation(server, loop, stream):
    before, task = server.store.count(), f"Mend it with {loop.__name__}, {stream}."
    received = list(loop(server, stream, [reading(0)] * 3, task))
    eventually(lambda: server.store.count() == before + 3)
    eventually(lambda: not server.store.summaries(outcome="running"))
    turns = [server.store.get(row.id) for row in server.store.summaries(limit=3)][::-1]

    assert [(turn.conversation, turn.turn) for turn in turns] == [
        (turns[0].id, n) for n in (1, 2, 3)
    ]
    assert [turn.continues for turn in turns] == [None, turns[0].id, turns[1].id]
    assert {turn.client for turn in turns} == {
        "Anthropic/Python" if loop is anthropic_loop else "OpenAI/Python"
    }
    assert [len(calls) for calls in received] == [1, 1, 1]
    recorded = [[(c.id, c.name, json.loads(c.arguments)) for c in t.tool_calls] for t in turns]
    assert recorded == received
    assert [turn.new_role for turn in turns] == ["user", "tool", "tool"]
    assert turns[0].new_text == task
    for step, turn in enumerate(turns[1:]):
        assert f'part0.py"}} → {prose(step)[:40]}' in turn.new_text
    assert [turn.findings for turn in turns] == [[], [], []]

    prompt = turns[2].prompt
    kinds = ["tools", "system", "user", *["assistant", "tool"] * 2, "assistant"]
    assert [segment.kind for segment in prompt.segments] == kinds
    texts = [spell(prompt.tokens[part.start : part.end]) for part in prompt.segments]
    assert "".join(texts) == turns[2].prompt_text
    assert texts[2] == f"<|im_start|>user\n{task}<|im_end|>\n"
    assert texts[6] == f"<|im_start|>tool\n{prose(1)}<|im_end|>\n"
    if turns[0].capture == "engine":
        assert [part.kind for part in turns[2].segments] == ["tool_call"]


def test_sessions_interleave_and_branch(server):
    ann, bob = Chat(server), Chat(server)
    a1, b1 = ann.ask("Where is the parser?"), bob.ask("Where is the lexer?")
    a2, b2 = ann.ask("Why?", ANSWERS[1]), bob.ask("Why?", ANSWERS[1])
    assert (a2.continues, b2.continues, b1.turn) == (a1.id, b1.id, 1)
    assert a2.conversation == a1.conversation != b2.conversation
    del ann.messages[-1:]
    again = ann.ask(None)
    del ann.messages[-2:]
    edited = ann.ask("How?")
    assert (again.continues, again.turn, again.retries) == (a1.id, 2, a2.id)
    assert (edited.continues, edited.turn, edited.retries) == (a1.id, 2, None)


def test_headers_name_the_client_and_the_conversation(agent_run):
    headers = {"x-npast-conversation": "night-job", "x-npast-client": "cron" + "!" * 500}
    turns = [Chat(agent_run).ask(f"Job {n}", headers=headers) for n in (1, 2)]
    assert [(t.conversation, t.turn, t.findings) for t in turns] == [
        ("night-job", 1, []),
        ("night-job", 1, []),  # Another first message is a branch.
    ]
    assert turns[0].client == "cron".ljust(64, "!")
    assert not {"night-job", "cron"} & set(agent_run.call("/metrics").text.split('"'))


def test_each_reason_for_a_cache_miss(server):
    chat = Chat(server, "It is 10:00. " + prose("system"))
    assert chat.ask(prose("first")).findings == []

    chat.messages[0]["content"] = chat.messages[0]["content"].replace("10:00", "10:07")
    miss = found(turn := chat.ask("And now?"))["cache_miss"]
    assert (miss.reason, turn.turn) == ("prompt_changed", 2)
    assert "system prompt changed" in miss.message
    assert "a date or a time" in miss.message
    assert ("10:07" in miss.excerpt, b"10:00" in to_json(turn)) == (True, False)
    assert 800 < miss.evidence["unchanged"] <= turn.prompt.count - turn.prompt.cached
    assert 0 < miss.evidence["wasted_ms"] <= turn.timings.prompt_ms

    other = Chat(server, "Name this chat.").ask("Something else")
    miss = found(chat.ask("Go on."))["cache_miss"]
    assert (other.findings, miss.reason, miss.other) == ([], "evicted", other.id)

    assert found(chat.ask("More.", cache_prompt=False))["cache_miss"].reason == "cache_off"

    chat.messages[1]["content"] = "Briefly: " + chat.messages[1]["content"]
    assert [(f.code, f.reason) for f in chat.ask("More yet.").findings] == [
        ("cache_miss", "history_rewritten")
    ]
    assert chat.ask("The end.").findings == []
    for reason in ("prompt_changed", "history_rewritten", "evicted", "cache_off"):
        assert server.metric("npast_reprocessed_tokens_total", reason=reason) >= 400
        assert server.metric("npast_reprocessed_seconds_total", reason=reason) > 0


def test_a_recurrent_model_cannot_rewind(run):
    with run(*ONE_SLOT, "--ctx-checkpoints", 0, model=puppet.model(recurrent=True)) as server:
        chat = Chat(server, prose("recurrent"))
        chat.ask("Where?")
        chat.messages[-1]["content"] = "Tidied by the client."
        assert found(chat.ask("Why?"))["cache_miss"].reason == "cannot_rewind"


def test_a_prompt_cache_keeps_a_side_request_from_evicting_a_chat(run):
    def interrupted(*arguments):
        with run(*ONE_SLOT, *arguments, model=puppet.model()) as server:
            chat = Chat(server, prose("kept"))
            chat.ask("Where?")
            Chat(server, "Name this chat.").ask(prose("side", 100))
            return chat.ask("Why?").findings

    [miss] = interrupted()
    assert interrupted(*miss.change.server_flags) == []


def test_a_time_at_the_prompts_end_costs_nothing(server):
    chat = Chat(server, prose("timeless"))
    chat.ask("Where? It is 10:00.")
    turn = chat.ask("Why? It is 10:07.")
    assert (turn.turn, turn.findings) == (2, [])


def test_dropped_messages_are_found_though_most_of_the_prompt_stays(server):
    chat = Chat(server, prose("long", 3000))
    turns = [chat.ask(prose(f"q{n}"), ANSWERS[n % 2]) for n in range(3)]
    del chat.messages[1:3]
    turn = chat.ask("And then?")
    dropped, miss = turn.findings
    assert (turn.continues, dropped.code) == (turns[2].id, "history_dropped")
    assert "numbers 2 to 3 of 6 (1 user, 1 assistant)" in dropped.message
    assert 400 < dropped.evidence["tokens"] < 450
    assert (miss.reason, miss.cause) == ("history_rewritten", "history_dropped")
    assert 800 < miss.evidence["unchanged"] < turn.prompt.count / 3


def test_a_call_that_breaks_its_schema(server):
    phrases = puppet.OPEN, puppet.READ, puppet.MISTYPED, puppet.CLOSE
    turn = Chat(server).ask("Read it.", *phrases, tools=TOOLS)
    [finding] = turn.findings
    assert (finding.code, finding.reason) == ("tool_call_invalid", "schema")
    assert finding.excerpt == "read_file.lines: 700 is not a multiple of 3"
    assert turn.capture == "http" or finding.token_index == 2


def test_the_same_call_and_result_three_times(agent_run):
    chat, codes = Chat(agent_run), []
    for question in ("Loop.", None, None, None):
        codes.append(list(found(chat.ask(question, *reading(3), tools=TOOLS))))
        id = chat.messages[-1]["tool_calls"][0]["id"]
        chat.messages.append({"role": "tool", "tool_call_id": id, "content": "No such file."})
    assert codes == [[], [], [], ["tool_loop"]]


def test_a_cutoff_says_what_reasoning_took(agent_run):
    phrases = puppet.THINK, puppet.THOUGHT, puppet.DONE_THINKING, *ANSWERS[:2]
    turn = Chat(agent_run).ask("Think.", *phrases, max_tokens=4)
    assert [(s.kind, s.end) for s in turn.segments] == [("reasoning", 3), ("content", 4)]
    assert "Reasoning took 3 of them (75%)" in found(turn)["length_cutoff"].message


def test_a_client_that_gives_up_and_retries(agent_run):
    """It waits behind an endless answer, so that the machine's speed does not matter."""
    endless = {"prompt": "x", "logit_bias": {"1000": 100}, "stream": True}
    body = {"messages": [{"role": "user", "content": "In a hurry"}]} | saying(ANSWERS[2])
    with open_request(f"{agent_run.url}/completion", endless) as busy:
        busy.recv(1)
        with open_request(agent_run.url + CHAT, body):
            time.sleep(1.2)
    retry = agent_run.record(agent_run.call(CHAT, body))
    first = agent_run.newest(finding="client_gave_up")
    finding = found(first)["client_gave_up"]
    assert (finding.evidence["retried"], finding.other) == (1, retry.id)
    assert finding.evidence["waited_ms"] >= 1000
    assert (retry.conversation, retry.turn, retry.retries) == (first.id, 1, first.id)


@pytest.mark.parametrize("content", ["--content", "--no-content"])
def test_a_conversation_outlives_a_restart(agent_proxy, db, content):
    chat, other, turns = Chat(None), Chat(None), []
    for question in (f"Zanzibar {content}?", "And why?"):
        with npast_server("proxy", agent_proxy.upstream.url, content, db=db) as server:
            chat.server = other.server = server
            turns.append(chat.ask(question))
            turns.append(other.ask("Someone else, with a longer question than that."))
    assert [turn.continues for turn in turns] == [None, None, turns[0].id, turns[1].id]
    assert (turns[2].conversation, turns[2].turn, len(turns[2].prompt.segments)) == (
        turns[0].id,
        2,
        5,
    )
    private = [turns[2].fingerprint, turns[2].new_text]
    assert [value is None for value in private] == [content == "--no-content"] * 2
