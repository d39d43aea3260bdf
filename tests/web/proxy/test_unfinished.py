"""Requests that get no answer are the ones that a user looks for."""

import time

import pytest

from tests.support.fast_model import fast_model
from tests.support.processes import eventually
from tests.support.servers import open_request
from tests.web.proxy.requests import CHAT

CONTEXT = 262_144


@pytest.fixture(scope="module", params=["run", "proxy"])
def server(request):
    start = request.getfixturevalue(request.param)
    with start("-np", 1, "-c", CONTEXT, "-fa", "on", "-b", 512, model=fast_model()) as server:
        server.tapped = request.param == "run"
        yield server


def chat(text, **fields):
    return {"messages": [{"role": "user", "content": text}]} | fields


def ended(server, text):
    def found():
        records = server.store.generations()
        return [g for g in records if g.outcome != "running" and text in g.prompt_text]

    [record] = eventually(found, interval=0.3)
    return record


def test_a_prompt_that_is_refused_for_its_length_is_kept(server):
    record = server.record(server.call(CHAT, chat("Too long:" + " a" * CONTEXT + " The end.")))
    assert (record.outcome, record.notes) == ("rejected", [])
    assert len(record.prompt.tokens) == record.prompt.original_count
    assert "The end." in record.prompt_text


def test_of_a_vast_prompt_only_the_start_is_kept(server):
    record = server.record(server.call("/completion", {"prompt": "Vast:" + " word" * 1_000_000}))
    assert (record.outcome, record.prompt_text[:10]) == ("rejected", "Vast: word")
    assert len(record.prompt_text) <= 5 * 2 * CONTEXT
    assert "only its start" in record.notes[0]


def test_a_long_prompt_shows_its_progress_and_keeps_it_when_the_client_leaves(server):
    counted = server.metric("npast_prompt_tokens_total")
    with open_request(server.url + CHAT, chat("Given up:" + " b" * 250_000)):
        eventually(lambda: len(server.newest(outcome="running").prompt.tokens) > 250_000)
        running = server.newest().id
        with open_request(server.url + CHAT, chat("In the queue.")):
            eventually(lambda: "In the queue." in server.newest(outcome="running").prompt_text)
        time.sleep(2.5)  # The server looks for a closed connection once a second.
        if server.tapped:
            eventually(lambda: server.store.get(running).prompt.processed)
    queued, long = ended(server, "In the queue."), ended(server, "Given up:")
    assert (queued.outcome, queued.prompt.processed, queued.tokens) == ("cancelled", None, [])
    assert (long.outcome, long.tokens) == ("cancelled", [])
    if server.tapped:
        assert 512 <= long.prompt.processed < long.prompt.count == len(long.prompt.tokens)
        assert server.metric("npast_prompt_tokens_total") == counted + long.prompt.processed
        retry = server.call(CHAT, chat("Given up:" + " b" * long.prompt.processed, max_tokens=1))
        assert retry.json["timings"]["cache_n"] == long.prompt.processed


def test_an_empty_prompt_has_no_tokens_and_loses_none(server):
    server.call("/completion", {"prompt": "x", "n_predict": 7})
    record = server.record(server.call("/completion", {"prompt": ""}))
    assert (record.tokens, record.notes) == ([], [])


def test_a_refused_request_for_many_answers_is_one_record(server):
    before = server.metric("npast_requests_total")
    response = server.call("/v1/completions", {"prompt": "x", "n": 1024})
    assert (response.status, server.record(response).outcome) == (400, "rejected")
    assert server.metric("npast_requests_total") == before + 1


def test_of_a_refused_list_only_the_long_prompt_is_said_not_to_fit(server):
    response = server.call("/completion", {"prompt": ["short", " a" * CONTEXT], "n_predict": 1})
    short, long = server.records(response, 2)
    assert (short.prompt_text, short.prompt.original_count, short.findings) == ("short", None, [])
    assert [finding.code for finding in long.findings] == ["prompt_truncated"]
