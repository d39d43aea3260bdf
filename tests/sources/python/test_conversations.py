"""Conversations in process, and under `serve`, which uses the same calls."""

from tests.support import puppet
from tests.support.grammars import saying
from tests.support.servers import npast_server


def test_a_chat_in_process_is_linked_though_its_list_changes(llama, captured):
    messages = []
    for stream, question in enumerate(("Hello?", "Why?")):
        messages.append({"role": "user", "content": question})
        reply = llama.create_chat_completion(messages, grammar=saying("Because."), stream=stream)
        list(reply)
        messages.append({"role": "assistant", "content": "Because."})
    first, second = captured[:]
    assert (second.conversation, second.continues, second.turn) == (first.id, first.id, 2)
    assert (first.new_text, second.new_text) == ("Hello?", "Why?")
    kinds = [segment.kind for segment in second.prompt.segments]
    assert kinds == ["system", "user", "assistant", "user", "assistant"]
    assert second.prompt.shared == first.prompt.count


def test_serve_links_turns_and_finds_a_call_that_nothing_parsed(db):
    messages, turns = [], []
    with npast_server("serve", puppet.model(), "--threads", 1, "--n-ctx", 512, db=db) as server:
        for question in ("Read it.", "Again."):
            messages.append({"role": "user", "content": question})
            body = {"messages": messages, "tools": puppet.TOOLS, "temperature": 0}
            response = server.call("/v1/chat/completions", body, headers={"x-npast-client": "me"})
            messages.append(response.json["choices"][0]["message"])
            turns.append(server.record(response))
    assert (turns[1].continues, turns[1].client) == (turns[0].id, "me")
    [finding] = turns[0].findings
    assert (finding.code, finding.token_index) == ("tool_call_unparsed", 0)
