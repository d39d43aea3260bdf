"""Sub-agents, side requests and compactions, of known agents and of unknown clients."""

import json
import re

import pytest

from npast.pipeline.pipeline import LocalPipeline
from npast.pipeline.recorder import Recorder
from npast.protocol.agents import agents
from npast.protocol.callers import caller_in_headers, with_body
from npast.protocol.chat import read_chat
from npast.record import Runtime, ToolCall
from npast.store.archive import StoredTurns
from tests.analysis.conversations.engine import LONG, chat
from tests.support.puppet import TOOLS
from tests.support.records import store_all

PI = "You are an expert coding assistant operating inside pi, a coding agent harness."
PI_SUMMARISES = "You are a context summarization assistant. Your task is to read all this."
SUMMARY = " ".join(f"fact{number}" for number in range(40))
TASK = "Look through the folder, and say what is in it."
OPENCODE = {"user-agent": "opencode/1.2", "x-session-id": "main"}


def words(name, count=300):
    return " ".join(f"{name}{number}" for number in range(count))


def caller(headers, *texts, system="Be brief."):
    body = {"messages": chat(*texts, system=system)}
    return with_body(caller_in_headers(headers), body, read_chat("/v1/chat/completions", body))


def test_every_pattern_of_every_agent_compiles():
    assert len(agents()) == 9
    for agent in agents().values():
        for signs in (agent.known_by, *agent.purposes.values()):
            assert all(map(re.compile, (*signs.says, *signs.headers.values())))
        assert all(re.compile(one.pattern) for one in agent.changes)
        assert agent.window is None or "4096" in agent.window.setting.format(4096)


@pytest.mark.parametrize(
    ("headers", "asked", "expected"),
    [
        ({"user-agent": "curl/8"}, "Hi", (None, None, None, None)),
        ({"thread-id": "t", "x-task-id": "u"}, "Hi", (None, None, None, None)),
        (OPENCODE, "Hi", ("main", "opencode", None, None)),
        (OPENCODE | {"x-npast-conversation": "own"}, "Hi", ("own", "opencode", None, None)),
        (OPENCODE | {"x-parent-session-id": "top"}, "Hi", ("top", "opencode", None, "main")),
        (OPENCODE, "Why does it say: You are a title generator", ("main", "opencode", None, None)),
        ({"user-agent": "Cline/3", "x-task-id": "17"}, "Hi", ("17", "cline", None, None)),
        ({"x-openwebui-chat-id": "c"}, "Hi", ("c", "open-webui", None, None)),
        ({}, "### Task:\nGenerate a concise, 3-5 word title", (None, "open-webui", "title", None)),
        (
            {"user-agent": "Continue/1"},
            "Create a comprehensive summary of this conversation that",
            (None, "continue", "compaction", None),
        ),
    ],
)
def test_who_sent_it_and_what_for(headers, asked, expected):
    assert caller(headers, asked) == expected


def test_an_unknown_clients_sub_agent_is_known_by_its_task(engine):
    call = ToolCall(name="read_file", arguments=json.dumps({"path": TASK}))
    parent = engine.ask(chat("Go"), "read_file", [call], TOOLS)
    first = engine.ask(chat(TASK, system="You help."), LONG)
    second = engine.ask(chat(TASK, LONG, "More", system="You help."))
    assert (first.purpose, first.started_by, first.thread) == ("subagent", parent.id, first.id)
    assert (second.purpose, second.thread, second.turn) == ("subagent", first.id, 2)
    assert {first.conversation, second.conversation} == {parent.id}
    engine.headers = {"user-agent": "another"}
    assert engine.ask(chat(TASK)).purpose is None


def test_a_long_sub_agent_and_its_own_sub_agent_leave_the_main_thread_alone(engine):
    engine.headers = OPENCODE
    parent, texts = engine.ask(chat("Go"), LONG), [TASK]
    engine.headers = OPENCODE | {"x-session-id": "helper", "x-parent-session-id": "main"}
    for number in range(20):
        last = engine.ask(chat(*texts), f"Step {number}")
        texts += [f"Step {number}", "More"]
    engine.headers = OPENCODE | {"x-session-id": "inner", "x-parent-session-id": "helper"}
    inner = engine.ask(chat("Deeper"))
    engine.headers = OPENCODE
    after = engine.ask(chat("Go", "Something else", "On"))
    assert (last.turn, inner.conversation, inner.thread, inner.turn) == (20, "main", "inner", 1)
    assert (after.continues, after.turn, after.findings) == (parent.id, 2, [])


@pytest.mark.parametrize(
    ("calls", "n_ctx", "early"), [(1, 65_536, True), (0, 65_536, False), (1, 16_384, False)]
)
def test_a_compaction_is_a_fault_only_if_nobody_asked_and_there_was_room(
    engine, calls, n_ctx, early
):
    question, sized = f"Please mend the parser.\n{words('q')}", {"runtime": Runtime(n_ctx=n_ctx)}
    call = ToolCall(name="read_file", arguments='{"path": "a"}')
    before = engine.ask(chat(question, system=PI), LONG, [call] * calls, TOOLS)
    engine.ask(chat("Another session, about the lexer.", system=PI), "Well.")
    summary = engine.ask(chat(f"[User]: {question}", system=PI_SUMMARISES), SUMMARY)
    after = engine.ask(chat(f"So far: {SUMMARY}", system=PI), "On we go.", cached=0, **sized)
    later = engine.ask(chat(f"So far: {SUMMARY}", "On we go.", "More", system=PI), **sized)
    assert (summary.purpose, summary.turn, summary.started_by) == ("compaction", None, before.id)
    assert (after.continues, after.turn, after.compacted_by) == (before.id, 2, summary.id)
    assert [one.reason for one in after.findings] == ["early_compaction"] * early
    assert all("contextWindow" in one.remedy for one in after.findings)
    assert (later.compacted_by, later.findings, summary.findings) == (None, [], [])


def test_an_edited_first_message_of_a_named_chat_is_a_branch(engine):
    engine.headers = {"x-npast-conversation": "talk"}
    engine.ask(chat("One"), LONG)
    engine.ask(chat("One", LONG, "Two"))
    edited = engine.ask(chat("Uno"))
    assert (edited.conversation, edited.turn, edited.continues) == ("talk", 1, None)
    assert edited.findings == []


def test_messages_that_move_behind_the_history_are_not_dropped(engine):
    files = "These are the files.", "I see them."
    engine.ask(chat(*files, "First question"), LONG)
    turn = engine.ask(chat("First question", LONG, *files, "Second question"))
    assert (turn.turn, turn.findings) == (2, [])


@pytest.mark.parametrize(
    ("system", "cached", "is_miss"),
    [
        (f"Session 2. {words('s')}", 4, True),
        (f"Session 2. {words('s')}", 600, False),
        (f"Session 1. {words('s')}", 0, False),
        (f"Session 2. {words('s', 150)} {words('t')}", 4, False),
        (f"Session 1. {words('s')} It is late.", 600, False),
    ],
)
def test_a_new_conversation_that_nearly_shares_a_long_start(engine, system, cached, is_miss):
    other = engine.ask(chat(words("q"), system=f"Session 1. {words('s')}"))
    turn = engine.ask(chat(words("q"), system=system), cached=cached)
    assert [(f.reason, f.other) for f in turn.findings] == [("prompt_changed", other.id)] * is_miss
    assert not any("--cache-reuse" in finding.remedy for finding in turn.findings)


@pytest.mark.parametrize(
    ("attention", "flags"),
    [("plain", None), ("sliding_window", ("--swa-full",)), ("recurrent", ()), (None, ())],
)
def test_only_a_model_that_may_not_go_back_is_said_not_to(engine, attention, flags):
    fields = {"runtime": Runtime(attention=attention), "engine": "llama-server"}
    engine.ask(chat(words("q")), "Yes, so.", **fields)
    turn = engine.ask(chat(words("q"), "No.", "More"), cached=0, **fields)
    found = [(f.reason, f.change.server_flags if f.change else ()) for f in turn.findings]
    assert found == [("cannot_rewind", flags)] * (flags is not None)


@pytest.mark.parametrize("headers", [None, {"x-npast-conversation": "talk"}])
def test_after_a_restart_an_edit_of_an_old_message_is_a_branch(engine, db, headers):
    engine.headers, texts, turns = headers, [], []
    for number in range(8):
        texts += [f"Question {number}", f"Answer {number}"]
        turns.append(engine.ask(chat(*texts[:-1]), texts[-1]))
    store_all(db, turns)
    engine.recorder.close()
    engine.recorder = Recorder(LocalPipeline([engine.sink], archive=StoredTurns(db)))
    edited = engine.ask(chat(*texts[:4], "Another question"))
    assert (edited.continues, edited.turn, edited.findings) == (turns[1].id, 3, [])
