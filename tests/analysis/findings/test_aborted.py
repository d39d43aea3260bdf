"""Requests that are broken off, on a real server: live, and from the log of the same run."""

import pytest

from npast.analysis.findings import diagnose
from npast.record import Prompt
from tests.sources.logs.reading import codes, read
from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.processes import eventually
from tests.support.records import START_NS, make_generation
from tests.support.servers import call, npast_server, open_request


def two_at_once(url):
    """Each of 450 tokens, in one request so that they surely overlap."""
    prompts = [[1000 + n] * 350 for n in range(2)]
    return call(f"{url}/completion", {"prompt": prompts, "n_predict": 100})


def test_slots_that_fill_their_shared_cache(db):
    command = real.command(fast_model(), "-c", 768, "-fa", "on")
    with npast_server("run", "--", *command, db=db) as server:
        assert two_at_once(server.url).status == 500
        live = server.newest(outcome="error")
        eventually(lambda: server.process.output.count("stop processing") == 2)
    for generation in (live, *read(server.process.output)):
        assert (generation.outcome, codes(generation)) == ("error", ["context_exhausted"])
        assert "--ctx-size 3072" in generation.findings[0].remedy
        assert "--parallel 1" in generation.findings[0].remedy


@pytest.mark.parametrize("remedy", [("-c", 3072), ("-c", 768, "-np", 1)])
def test_either_remedy_makes_room(remedy):
    with real.llama_server(fast_model(), "-fa", "on", *remedy) as server:
        assert [answer["tokens_predicted"] for answer in two_at_once(server.url).json] == [100, 100]


def test_a_client_that_leaves_during_its_prompt(model_path, db):
    command = real.command(model_path, "-c", 8192, "-b", 32, "-np", 1)
    with npast_server("run", "--", *command, db=db) as server:
        with open_request(f"{server.url}/completion", {"prompt": " word" * 8000, "stream": True}):
            eventually(lambda: "prompt processing" in server.process.output)
        live = server.newest(outcome="cancelled")
        eventually(lambda: "stop processing" in server.process.output)
    [logged] = read(server.process.output)
    assert codes(live) == codes(logged) == ["client_gave_up"]
    assert 0 < live.prompt.processed <= logged.prompt.processed < live.prompt.count == 8000


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, ["client_gave_up"]),
        ({"end_ns": START_NS + 10**8}, []),  # It changed its mind.
        ({"prompt": Prompt(count=9000)}, []),  # Nothing says that it was still in the prompt.
        ({"outcome": "interrupted"}, []),
    ],
)
def test_only_a_wait_in_the_prompt_is_giving_up(change, expected):
    waited = {
        "outcome": "cancelled",
        "finish_reason": None,
        "end_ns": START_NS + 60 * 10**9,
        "prompt": Prompt(count=9000, processed=2048),
    }
    found = diagnose(make_generation(0, **waited | change))
    assert [finding.code for finding in found] == expected
