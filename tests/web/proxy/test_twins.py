"""Identical prompts with very short answers, as a classifier sends: no record may hold a token that
its own client did not get."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fast_model import PLAIN_WORDS, fast_model
from tests.support.llama_server import knows
from tests.support.processes import eventually
from tests.web.proxy.requests import CHAT
from tests.web.proxy.test_tap import shown, text_of

LABELS = "No", "None", "Yes", " Yes"
ROUTES = {
    "/completion": {"prompt": "Is it so?"},
    "/v1/completions": {"prompt": "Is it so?"},
    CHAT: {"messages": [{"role": "user", "content": "Is it so?"}]},
}


@pytest.fixture(scope="module")
def server(run):
    with run("-np", 8, "-c", 8192, own=["--console", "off"], model=fast_model()) as server:
        yield server


def send_all(server, requests):
    """Each response, with its record."""
    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(lambda request: server.call(*request), requests))
    wanted = [response.headers["x-npast-trace-id"] for response in responses]

    def stored():
        found = {g.trace_id: g for g in server.store.generations() if g.outcome != "running"}
        return found.keys() >= set(wanted) and found

    records = eventually(stored, interval=0.5)
    return [(r, records[trace_id]) for r, trace_id in zip(responses, wanted, strict=True)]


def test_600_labels_each_agree_with_their_response(server):
    chance = random.Random(1)
    ids = {label: server.call("/tokenize", {"content": label}).json["tokens"] for label in LABELS}

    def request(path, label, stream=False):
        [id] = ids[label]
        return path, ROUTES[path] | {"max_tokens": 1, "logit_bias": [[id, 100]], "stream": stream}

    kinds = list(itertools.product(ROUTES, LABELS))
    alone = {kind: send_all(server, [request(*kind)])[0][1].tokens[0] for kind in kinds}
    sent = chance.choices(kinds, k=600)
    answered = send_all(server, [request(*kind, stream=chance.random() < 0.3) for kind in sent])
    for (path, label), (response, record) in zip(sent, answered, strict=True):
        assert (record.outcome, text_of(response).strip()) == ("ok", label.strip())
        assert [token.id for token in record.tokens] == ids[label], record.notes
        assert "Is it so?" in record.prompt_text
        [token], expected = record.tokens, alone[path, label]
        if token.prob is None:  # Its twins were in batches of other sizes, which round otherwise.
            assert record.notes
        else:
            assert token.prob == pytest.approx(expected.prob, rel=0.1, abs=0)
        assert token.n_past == expected.n_past
        assert all("could not be told apart" in note for note in record.notes)
        if response.json and "id_slot" in response.json:
            assert record.slot == response.json["id_slot"]
    assert sum(record.tokens[0].prob is not None for _, record in answered) > 450


def test_sampled_answers_that_stop_strings_cut_agree_too(server):
    chance = random.Random(2)
    few = dict.fromkeys(PLAIN_WORDS[:3], 40)
    stop = server.call("/detokenize", {"tokens": [next(iter(few))]}).json["content"]
    requests = []
    for seed in range(200):
        path = chance.choice(["/completion", "/v1/completions", CHAT])
        settings = {"max_tokens": chance.randint(1, 3), "stop": [stop] * (seed % 2), "seed": seed}
        requests.append((path, ROUTES[path] | settings | {"logit_bias": few}))
    for (_, body), (response, record) in zip(requests, send_all(server, requests), strict=True):
        answer = shown(record).partition(stop)[0] if body["stop"] else shown(record)
        assert (answer.strip(), record.missing) == (text_of(response).strip(), 0)
        assert record.settings.seed == body["seed"]


def test_identical_requests_that_the_server_fails_keep_their_prompt(server):
    byte = server.call("/tokenize", {"content": "🦙"}).json["tokens"][-1]  # Not UTF-8 by itself.
    body = ROUTES[CHAT] | {"max_tokens": 2, "logit_bias": [[byte, 100]]}
    ending = (200, "ok") if knows("--agent") else (500, "error")  # The newest builds let it pass.
    for response, record in send_all(server, [(CHAT, body)] * 8):
        assert (response.status, record.outcome) == ending
        assert "Is it so?" in record.prompt_text
        ids = [token.id for token in record.tokens]
        assert ids == [byte] * 2 or "told apart" in record.notes[0]
