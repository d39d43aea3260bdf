import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npast.protocol.callers import caller_in_headers, client_of, named_in_body
from npast.protocol.calls import anthropic_calls, openai_calls, responses_calls
from npast.protocol.chat import read_chat
from npast.protocol.derived import PASS, derived_headers
from npast.record import Derived, ToolCall, spell, to_json
from npast.sinks.otel.opener import SpanOpener
from npast.sinks.otel.sink import SpanSink
from tests.analysis.conversations.engine import LONG, TEMPLATES, Engine, chat
from tests.support.puppet import TOOLS
from tests.support.records import make_generation


@pytest.mark.parametrize("template", TEMPLATES)
def test_segments_and_previews_under_each_template(template):
    engine, texts = Engine(template), ["a", "im", "Öl 🦙 <b>", "Yes.", "start"]
    for count in (1, 3, 5):  # The later turns reuse the earlier ones' segments.
        messages = chat(*texts[:count])
        turn = engine.ask(messages, [*texts, "End."][count])
        prompt = turn.prompt
        parts = [(s.kind, spell(prompt.tokens[s.start : s.end])) for s in prompt.segments]
        wanted = zip((m["role"] for m in messages), engine.render(messages), strict=True)
        assert parts == [*wanted, ("assistant", engine.wrap("assistant")[0])]
        assert (turn.new_text, turn.turn) == (texts[count - 1], count // 2 + 1)
    engine.recorder.close()


def test_segments_are_absent_if_the_template_leaves_a_message_out(engine):
    render = engine.render
    engine.render = lambda messages: render(messages[1:])
    assert engine.ask(chat("Hello")).prompt.segments == ()


ASKED = chat("Go")
CALLED = {"role": "assistant", "tool_calls": [{"function": {"name": "read_file"}}]}


@pytest.mark.parametrize(
    ("words", "written"),
    [
        ("", ("<tool_call><function=read_file></function></tool_call><|im_end|>", "Empty.")),
        ("Looking.", ("<|tool_call>call:read_file{}<tool_call|>", "Empty. Looking.")),
    ],
    ids=["a name within a marker", "words after the result"],
)
def test_segments_of_a_call_and_its_result(engine, words, written):
    start = engine.render(ASKED)
    engine.render = lambda _: [*start, "<|im_start|>assistant\n", *written]
    messages = [*ASKED, CALLED | {"content": words}, {"role": "tool", "content": "Empty."}]
    prompt = engine.ask(messages, tools=TOOLS).prompt
    assert [(s.kind, spell(prompt.tokens[s.start : s.end])) for s in prompt.segments[2:4]] == [
        ("assistant", "<|im_start|>assistant\n" + written[0]),
        ("tool", written[1]),
    ]


def test_users_who_open_alike_are_told_apart_by_their_answers(engine):
    ann, bob = engine.ask(chat("Hi"), "Hello!"), engine.ask(chat("Hi"), "Good day.")
    assert ann.conversation != bob.conversation
    assert engine.ask(chat("Hi", "Hello!", "Help"), "No.").continues == ann.id
    assert engine.ask(chat("Hi", "Good day.", "Help", system="Now")).continues == bob.id


def test_a_long_answer_links_trimmed_history_unless_others_got_it_too(engine):
    first = engine.ask(chat("Hi"), LONG)
    assert engine.ask(chat("In short: hi", LONG, "More")).continues == first.id
    engine.ask(chat("Hello"), LONG)
    assert engine.ask(chat("From another server", LONG, "More")).continues is None


def test_requests_that_share_examples_are_not_linked(engine):
    turns = [engine.ask(chat(LONG, "positive", text), "positive") for text in ("Good", "Fine")]
    assert [(turn.turn, turn.findings) for turn in turns] == [(1, []), (1, [])]


def test_a_summary_continues_the_conversation_and_a_title_does_not(engine):
    summary = " ".join(f"Point {number} was settled." for number in range(20))
    engine.ask(chat("Hi"), LONG)
    last = engine.ask(chat("Hi", LONG, "Sum up."), f"<analysis>Hm</analysis> {summary}")
    assert engine.ask(chat(f"Title for: {summary}", system="You write titles.")).turn == 1
    assert engine.ask(chat(f"Title for: USER: Sum up. ASSISTANT: {summary}")).turn == 1
    turn = engine.ask(chat(f"So far: {summary} Go on."))
    assert (turn.continues, turn.turn) == (last.id, 3)
    assert (turn.compacted_by, turn.findings) == (last.id, [])


def test_a_note_that_ends_one_request_is_no_dropped_history(engine):
    note = [{"role": "user", "content": "Open files: a.py"}]
    first = engine.ask(chat("Hi") + note, LONG)
    second = engine.ask(chat("Hi", LONG, "More") + note)
    assert (second.continues, second.findings) == (first.id, [])


@pytest.mark.parametrize("notes", [1, 3])
def test_notes_that_end_each_request_do_not_hide_a_turn_with_a_short_answer(engine, notes):
    def ask(*texts):
        note = {"role": "user", "content": f"It is {next(engine.clock)} o'clock."}
        return engine.ask(chat(*texts) + [note] * notes, "Done.")

    first, stranger = ask("Mend a.py"), ask("Mend b.py")
    second = ask("Mend a.py", "Done.", "Go on.")
    third = ask("Mend a.py", "Done.", "Go on.", "Done.", "Go on.")
    assert [turn.continues for turn in (stranger, second, third)] == [None, first.id, second.id]
    assert third.findings == []


def test_a_task_after_a_common_opening_is_no_note(engine):
    opening = chat("The folder is /src.")
    engine.ask([*opening, {"role": "user", "content": "Mend a.py"}], "Done.")
    assert engine.ask(chat("The folder is /src.", "Noted.", "Mend b.py")).continues is None


def test_a_retry_continues_the_same_try_as_the_turn_that_it_repeats(engine):
    engine.ask(chat("Hi"), "Hello!")
    _, kept = (engine.ask(chat("Hi", "Hello!", "Help"), "No.") for _ in range(2))
    first, again = (engine.ask(chat("Hi", "Hello!", "Help", "No.", "Why?")) for _ in range(2))
    assert (first.continues, again.continues, again.retries) == (kept.id, kept.id, first.id)


def test_plain_prompts_are_linked_by_what_they_hold(engine):
    first = engine.ask(f"At 10. {LONG * 3}\nAnn: Hi\nBot:", " Hello there.")
    other = engine.ask(f"At 10. {LONG * 3}\nBob: Yo\nBot:", " Hello there.")
    second = engine.ask(f"At 11:05. {LONG * 3}\nAnn: Hi\nBot: Hello there.\nAnn: Bye\nBot:")
    assert (other.turn, second.continues, second.prompt.segments) == (1, first.id, ())


def test_an_experiment_stays_out_of_conversations(engine):
    first = engine.ask(chat("Hi"), "Hello!")
    engine.headers = derived_headers(Derived(kind="replay", origin=first.id), PASS)
    assert engine.ask(chat("Hi", "Hello!", "More")).conversation is None


@pytest.mark.parametrize("asked", ["", "SPAN_ONLY"])
def test_spans_carry_the_conversation_and_if_asked_its_messages(otlp, monkeypatch, asked):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", asked)
    opener = SpanOpener()
    engine = Engine(sinks=[SpanSink(opener.end_span, prompt="full")], tracing=opener)
    texts = [f"{number} {'long' * 2500}" for number in range(6)]
    call = ToolCall(name="read_file", arguments='{"path": "a"}', id="c1")
    turn = engine.ask(chat(*texts, "Now?"), "x", [call], TOOLS, finish_reason="tool_calls")
    engine.recorder.close()
    [span] = otlp.spans
    values = span.attributes
    assert (values["gen_ai.conversation.id"], values["npast.turn"]) == (turn.id, 1)
    assert (
        ("gen_ai.input.messages" in values) == ("gen_ai.output.messages" in values) == bool(asked)
    )
    if asked:
        sent = json.loads(values["gen_ai.input.messages"])
        assert sent[-1] == {"role": "user", "parts": [{"type": "text", "content": "Now?"}]}
        assert (len(sent), values["npast.input.messages_omitted"]) == (4, 4)
        part = {"type": "tool_call", "id": "c1", "name": "read_file", "arguments": {"path": "a"}}
        assert json.loads(values["gen_ai.output.messages"]) == [
            {"role": "assistant", "parts": [part], "finish_reason": "tool_call"}
        ]


def test_clients_and_the_sessions_that_they_name():
    uuid = "0f8fad5b-d9cb-469f-a165-70867728950e"
    for agent, name in {
        "claude-cli/2.1.92 (external, cli)": "claude-cli",
        "OpenAI/JS 5.1.0": "OpenAI/JS",
        "Mozilla/5.0 (X11) AppleWebKit/537.36 Chrome/140.0 Safari/537.36": "Chrome",
        "": None,
    }.items():
        assert client_of({"user-agent": agent}) == name
    assert caller_in_headers({"session_id": "b", "x-npast-conversation": "a"}).conversation == "a"
    assert re.fullmatch("[0-9a-f]{16}", caller_in_headers({"x-session-id": "../ a"}).conversation)
    for user in (f"user_1_account__session_{uuid}", json.dumps({"session_id": uuid})):
        assert named_in_body({"metadata": {"user_id": user}}) == uuid
    assert named_in_body({"prompt_cache_key": uuid}) == uuid
    assert named_in_body({"prompt_cache_key": "support-bot", "user": "ann"}) is None


KEYS = "messages role content text tool_calls function name arguments tools input output type delta"
WORDS = st.sampled_from([*KEYS.split(), "assistant", "tool", "tool_use", "function_call"])
ANY_JSON = st.recursive(
    st.none() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(st.lists(st.dictionaries(WORDS, ANY_JSON, max_size=4), min_size=1, max_size=3))
def test_messages_and_calls_of_any_shape_are_read(items):
    body = dict.fromkeys(("messages", "input", "tools", "tool_calls", "content", "output"), items)
    assert len(read_chat("/v1/chat/completions", body).messages) == len(items)
    read = [read_chat(route, body) for route in ("/v1/messages", "/v1/responses")]
    assert to_json([read, openai_calls(body), anthropic_calls(body), responses_calls(body)])


def test_a_turn_that_is_still_open_beats_one_that_only_had_the_same_exchange(engine):
    engine.ask(chat("Another task", "Yes", LONG), "Done")
    generation = make_generation(operation="chat", outcome="running", tokens=[], end_ns=None)
    engine.recorder.start(generation, body={"messages": chat("This task", "Yes", LONG)})
    assert engine.ask(chat("This task", "Yes", LONG, "Done", "More")).continues == generation.id
