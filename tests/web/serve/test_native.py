"""`POST /completion`, as llama-server answers it."""

import json

import pytest

from tests.support.llama_server import llama_server
from tests.support.servers import call

STORIES = {"prompt": "Some stories about railway station", "n_predict": 256, "n_probs": 3}
ANSWERED = "<|im_start|>user\nWhat is 1 + 1?<|im_end|>\n<|im_start|>assistant\n1 + 1 is 2."


@pytest.mark.parametrize("stream", [False, True])
def test_every_token_has_its_probabilities(server, stream):
    response = server.call("/completion", STORIES | {"stream": stream, "seed": 2})
    parts = response.events if stream else [response.json]
    entries = [entry for part in parts for entry in part.get("completion_probabilities", [])]
    tokens = server.record(response).tokens
    assert [entry["id"] for entry in entries] == [token.id for token in tokens]
    assert {len(entry["top_logprobs"]) for entry in entries} == {3}
    assert [part["stop"] for part in parts] == [False] * (len(parts) - 1) + [True]
    assert parts[-1]["timings"]["predicted_n"] == len(tokens) > 1
    assert parts[-1]["timings"]["predicted_per_second"] > 0


def test_the_shape_is_that_of_the_real_llama_server(server, model_path):
    request = {"prompt": "The capital of France is", "n_predict": 2, "n_probs": 3, "temperature": 0}
    request["cache_prompt"] = False
    with llama_server(model_path) as real:
        expected = call(f"{real.url}/completion", request).json
        expected_chunk = call(f"{real.url}/completion", request | {"stream": True}).events[0]
    reply = server.call("/completion", request).json
    assert set(reply) == set(expected)
    assert set(reply["timings"]) == set(expected["timings"])
    assert set(server.call("/completion", request | {"stream": True}).events[0]) == set(
        expected_chunk
    )
    for name in ("stop_type", "tokens_evaluated", "tokens_predicted", "tokens_cached", "prompt"):
        assert reply[name] == expected[name]
    ours, theirs = (r["completion_probabilities"][0] for r in (reply, expected))
    assert (set(ours), set(ours["top_logprobs"][0])) == (
        set(theirs),
        set(theirs["top_logprobs"][0]),
    )
    assert (ours["id"], ours["bytes"]) == (theirs["id"], theirs["bytes"])


@pytest.mark.parametrize("stream", [False, True])
def test_split_characters_and_the_end_token_have_entries_of_their_own(server, stream):
    request = {"prompt": "x", "grammar": 'root ::= "a 🦙 鐵道 b"', "n_probs": 1, "stream": stream}
    response = server.call("/completion", request | {"seed": 1})
    parts = response.events if stream else [response.json]
    *entries, end = [entry for part in parts for entry in part.get("completion_probabilities", [])]
    assert b"".join(bytes(entry["bytes"]) for entry in entries).decode() == "a 🦙 鐵道 b"
    assert "".join(part["content"] for part in parts) == "a 🦙 鐵道 b"
    assert (end["token"][:2], parts[-1]["stop_type"]) == ("<|", "eos")


def test_its_own_options_apply(server):
    def complete(**request):
        return server.call("/completion", {"prompt": "1, 2, 3,", "temperature": 0} | request).json

    assert complete(stop=["7", " 6"])["stopping_word"] == " 6"
    assert complete(prompt=[504, 3575, 282, 4649, 314], n_predict=1)["content"] == " Paris"
    assert complete(n_predict=1, logit_bias=[[7042, 100]])["content"] == " Paris"
    assert json.loads(complete(json_schema={"enum": ["yes"]})["content"]) == "yes"
    # The grammar leaves only the end token, and a llama that the model would never choose.
    llamas = {"prompt": ANSWERED, "grammar": 'root ::= "🦙"*', "n_predict": 3}
    endings = [complete(**llamas, ignore_eos=ignore)["stop_type"] for ignore in (False, True)]
    assert endings == ["eos", "limit"]
