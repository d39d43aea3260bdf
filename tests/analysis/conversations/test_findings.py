import json

import pytest

from npast.record import Timings, ToolCall
from tests.analysis.conversations.engine import FIRST_TOKEN_NS, LONG, chat
from tests.support.puppet import FUNCTION, TOOLS

CALL = '<tool_call>\n{"name": "read_file", "arguments": %s}\n</tool_call>'


@pytest.mark.parametrize(
    ("answer", "arguments", "reason", "token"),
    [
        (CALL % '{"path": oops}', None, "bad_json", "oops"),
        (CALL % '{"path": oops}', '{"path": oops}', "bad_json", "oops"),
        ("So. " + CALL % '{"path": "a"}', None, "not_parsed", "<tool_call>"),
        ('{"name": "read_file", "parameters": {}}', None, "not_parsed", "{"),
        (f"<think>{CALL % '{}'}</think>", None, "not_parsed", "<tool_call>"),
        ("<|tool_call>call:read_file{path:a}", None, "not_parsed", "<|tool_call>"),
        ("<|tool_call_start|>[read_file(path=1)]", None, "not_parsed", "<|tool_call_start|>"),
        (CALL % '{"path": 7}', '{"path": 7}', "schema", "path"),
        (CALL % "{}", "{}", "schema", "read_file"),
        (CALL % '{"path": "a"}', '{"path": "a"}', None, None),
        (f"<think>{CALL % '{}'}</think>No need.", None, None, None),
        (f"Like so:\n```\n{CALL % '{}'}\n```", None, None, None),
        ("The <tool_call> tag opens one.", None, None, None),
        ('{"name": "Ann", "age": 3}', None, None, None),
    ],
)
def test_tool_calls(engine, answer, arguments, reason, token):
    calls = [ToolCall(name="read_file", arguments=arguments)] * bool(arguments)
    turn = engine.ask(chat("Read"), answer, calls, TOOLS)
    found = [(f.reason, turn.tokens[f.token_index].text) for f in turn.findings]
    assert found == [(reason, token)] * bool(reason)


def test_a_call_of_a_tool_that_was_not_offered(engine):
    [finding] = engine.ask(chat("Go"), "erase", [ToolCall(name="erase")], TOOLS).findings
    assert (finding.code, finding.reason) == ("tool_call_invalid", "unknown_tool")
    assert "erase" not in finding.message + finding.remedy


@pytest.mark.parametrize(
    "rule",
    [
        {"pattern": "^(a+)+$"},
        {"$ref": "missing.json"},
        {"$ref": "#/properties/path"},
        {"type": "no such type"},
        {"oneOf": [{"pattern": "^a"}, {"pattern": "^b"}]},
    ],
)
def test_a_schema_that_cannot_be_checked_gives_no_finding(engine, rule):
    tools = [{"function": FUNCTION | {"parameters": {"properties": {"path": rule}}}}]
    call = ToolCall(name="read_file", arguments=json.dumps({"path": "a" * 40 + "!"}))
    assert engine.ask(chat("Go"), "x", [call], tools).findings == []


@pytest.mark.parametrize(
    ("rounds", "turns"),
    [("aaa", 3), ("baaaa", 4), ("aa", None), ("aab", None), ("aAa", None), ("aaa.", None)],
)
def test_a_tool_loop(engine, rounds, turns):
    """A capital is the same call with another result, and a full stop is an answer in words."""
    messages = chat("Go")
    for step in rounds:
        call = {"function": {"name": "read_file", "arguments": {"path": step.lower()}}}
        messages += [
            {"role": "assistant", "content": "read_file", "tool_calls": [call] * (step != ".")},
            {"role": "user" if step == "." else "tool", "content": f"Not {step}"},
        ]
    findings = engine.ask(messages, tools=TOOLS).findings
    assert [(f.code, f.evidence["turns"]) for f in findings] == [("tool_loop", turns)] * bool(turns)


def words(name, count=200):
    return " ".join(f"{name}{number}" for number in range(count))


def test_reasoning_that_is_taken_out_costs_the_answer_after_it(engine):
    first = engine.ask(chat("Hi"), f"<think>Hm, so.</think>{words('a')}")
    [miss] = engine.ask(chat("Hi", words("a"), "More"), cached=first.prompt.count).findings
    assert (miss.reason, miss.evidence["unchanged"]) == ("history_rewritten", 399)
    assert "took the reasoning out" in miss.message


@pytest.mark.parametrize(
    ("names", "said"), [("ba", "their order"), ("abc", "1 added, 0 removed"), ("ab", None)]
)
def test_a_list_of_tools_that_changes(engine, names, said):
    def ask(names, *texts, cached=0):
        listed = "<|im_start|>system\n" + "".join(f"tool_{name}\n" for name in names)
        engine.render = lambda messages: [listed, "<|im_end|>\n", *render(messages)]
        tools = [{"function": {"name": f"tool_{name}"}} for name in names]
        return engine.ask(chat(*texts), LONG, tools=tools, cached=cached)

    render = engine.render
    first = ask("ab", words("q"))
    turn = ask(names, words("q"), LONG, "More", cached=3 if said else first.prompt.count)
    found = [(f.reason, said in f.message) for f in turn.findings]
    assert found == [("prompt_changed", True)] * bool(said)


@pytest.mark.parametrize(
    ("lost", "prompt_ms", "is_miss"),
    [(300, 5, True), (200, 5, False), (100, 5000, True), (20, 9000, False)],
)
def test_a_miss_is_judged_by_its_tokens_and_seconds(engine, lost, prompt_ms, is_miss):
    first = engine.ask(chat(words("q", 3000)), "Yes")
    timings, cached = Timings(prompt_ms=prompt_ms), first.prompt.count + 1 - lost
    turn = engine.ask(chat(words("q", 3000), "Yes", "More"), cached=cached, timings=timings)
    assert [finding.evidence["unchanged"] for finding in turn.findings] == [lost] * is_miss


@pytest.mark.parametrize(
    ("model", "load_ms", "reason", "remedy"),
    [
        ("other", 900, "evicted", "Keep both models loaded"),
        ("other", None, "evicted", "Keep both models loaded"),
        ("test-model", 900, "cache_off", "--sleep-idle-seconds"),
        ("test-model", None, "evicted", "--parallel"),
    ],
)
def test_a_cache_that_went_with_its_model(engine, model, load_ms, reason, remedy):
    engine.ask(chat(words("q")), LONG)
    other = engine.ask(chat("A title, please"), model=model, cached=0)
    fields = {"timings": Timings(load_ms=load_ms), "engine": "llama-server"}
    [miss] = engine.ask(chat(words("q"), LONG, "More"), cached=0, **fields).findings
    assert (other.findings, miss.reason, remedy in miss.remedy) == ([], reason, True)
    assert (miss.other == other.id) == (reason == "evicted")


def test_a_fault_in_an_earlier_answer_is_found_in_every_turn_that_holds_it(engine):
    texts, found = ["Hi"], []
    for answer in (LONG, "So.", "Well<|eot_id|> then", "Yes.", "No."):
        turn = engine.ask(chat(*texts), answer)
        places = [f.evidence["prompt_index"] for f in turn.findings if "in_prompt" in f.evidence]
        found.append([turn.prompt.tokens[place].text for place in places])
        texts += [answer, "More"]
    assert found == [[], [], [], ["<|eot_id|>"], ["<|eot_id|>"]]


def test_a_marker_that_the_template_wrote_is_no_leak(engine):
    engine.wrap = lambda role: (f"<|im_start|>{role}\n", "<|im_end|>\n" * 2)
    assert engine.ask(chat("Hi", LONG, "More")).findings == []


@pytest.mark.parametrize(("early_ns", "waited_ms"), [(10**8, [29_900]), (-(10**8), [])])
def test_tokens_that_came_after_the_client_left_do_not_count(engine, early_ns, waited_ms):
    engine.patience_ns = FIRST_TOKEN_NS - early_ns
    turn = engine.ask("Once", " upon", outcome="cancelled", route="/completion")
    assert [finding.evidence["waited_ms"] for finding in turn.findings] == waited_ms
