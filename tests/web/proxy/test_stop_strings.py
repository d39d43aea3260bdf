"""The chat routes hide a stop string's tokens, and give "stop" for an end token too."""

import pytest

from tests.support.llama_server import llama_server
from tests.support.servers import npast_server


@pytest.fixture(scope="module")
def proxy(model_path, tmp_path_factory):
    db = tmp_path_factory.mktemp("stops") / "npast.db"
    with llama_server(model_path) as server, npast_server("proxy", server.url, db=db) as proxy:
        yield proxy


def answer(proxy, words, stop, stream):
    body = {"messages": [{"role": "user", "content": "Hi"}], "grammar": f'root ::= "{words}"'}
    body |= {"stop": [stop], "stream": stream, "temperature": 0}
    return proxy.record(proxy.call("/v1/chat/completions", body))


@pytest.mark.parametrize("stop", [".", "elm. Bi"])
def test_a_whole_response_that_a_stop_string_ended(proxy, stop):
    assert answer(proxy, "Oak and elm. Birch too", stop, False).stop_cause == "stop_string"


@pytest.mark.parametrize("stream", [False, True])
def test_one_that_it_left_empty(proxy, stream):
    [finding] = answer(proxy, "\\nOak", "\n", stream).findings
    assert "a stop string matched" in finding.message


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("words", "stop"), [("Oak", "zz"), ("An elm", "elm tree"), ("A 🦙", "zz")])
def test_an_end_token_is_not_taken_for_one(proxy, words, stop, stream):
    generation = answer(proxy, words, stop, stream)
    assert (generation.finish_reason, generation.stop_cause) == ("stop", None)
