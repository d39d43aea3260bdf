import pytest

from tests.support.fast_model import PLAIN_WORDS, fast_model
from tests.support.llama_server import llama_server
from tests.support.servers import call

NO_SAMPLERS = {"top_k": 0, "top_p": 1, "min_p": 0, "temperature": 1}


@pytest.mark.parametrize("recurrent", [False, True])
def test_it_keeps_to_plain_words_and_never_ends_by_itself(recurrent):
    with llama_server(fast_model(recurrent=recurrent), "-fa", "on", "-np", 1) as server:
        for count, samplers in ((1500, {}), (200, NO_SAMPLERS)):
            body = {"prompt": "Hi", "n_predict": count, "seed": 1, "return_tokens": True}
            ids = call(f"{server.url}/completion", body | samplers).json["tokens"]
            assert len(ids) == count
            assert set(ids) <= set(PLAIN_WORDS)
            assert len(set(ids)) > 20
