"""Branches that start inside a character, end at once, or are compared with each other."""

import json

import pytest

from npast.analysis.branches import aligned, branchable
from npast.analysis.compare import compare
from npast.record import Shift, Token
from tests.experiments.conftest import generate, npast
from tests.support.records import make_generation, make_token

FRANCE = {"prompt": "The capital of France is", "temperature": 0, "n_predict": 5}


def branch(server, origin, index, token):
    """Gives it with its whole answer, and what the command said."""
    words = "replay", origin.id, "--url", server.url, "--from", index, "--token", token
    done = npast(*words, db=server.db)
    return aligned(origin, done.made, server.store.get)[1], done.text


def test_an_alternative_that_ends_inside_a_character_is_completed(tapped):
    origin = generate(tapped, FRANCE | {"prompt": "你好，我是一个学生。我喜欢"})
    partial = [one for one in origin.tokens[0].top if one.hex]
    assert len(partial) >= 3
    for alternative in partial:
        made, _ = branch(tapped, origin, 0, alternative.id)
        assert (made.outcome, made.tokens[0].id, len(made.tokens)) == ("ok", alternative.id, 5)
        assert made.answer_text[0].isalpha()
    assert tapped.store.summaries(outcome="error") == []


@pytest.mark.parametrize("cause", ["end_token", "stop_string", "max_tokens"])
def test_a_token_that_ends_the_answer_ends_it(tapped, cause):
    origin = generate(tapped, FRANCE | {"stop": ["zoo"]})
    [zoo] = tapped.call("/tokenize", {"content": " zoo"}).json["tokens"]
    index, token = {"end_token": (2, 2), "stop_string": (2, zoo), "max_tokens": (4, 999)}[cause]
    made, _ = branch(tapped, origin, index, token)
    assert (made.stop_cause, len(made.tokens), made.tokens[-1].id) == (cause, index + 1, token)
    assert compare(origin, made).differences == []


def test_a_branch_keeps_to_its_schema(tapped):
    schema = {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
    schema["additionalProperties"] = False
    origin = generate(tapped, FRANCE | {"json_schema": schema, "n_predict": 40})
    index = next(one.index for one in origin.tokens if one.text[0] in "PR")
    other = "R" if origin.tokens[index].text[0] == "P" else "P"
    made, said = branch(
        tapped, origin, index, tapped.call("/tokenize", {"content": other}).json["tokens"][0]
    )
    cities = [
        json.loads(one.answer_text.removesuffix(one.tokens[-1].text))["city"]
        for one in (origin, made)
    ]
    assert (sorted(cities), "grammar" in said.partition("Caveat")[2]) == (["Paris", "Rome"], False)


def test_two_branches_of_one_token_part_there_and_so_do_their_own_branches(tapped):
    origin = generate(tapped, FRANCE)
    a, b = (branch(tapped, origin, 2, one.id)[0] for one in origin.tokens[2].top[1:3])
    found = json.loads(npast("diff", a.id, b.id, "--json", db=tapped.db).stdout)
    assert (found["prompt"]["status"], found["output"]["index"]) == ("same", 2)
    assert [one.tokens[2].id for one in (a, b)] == [one.id for one in origin.tokens[2].top[1:3]]
    further, _ = branch(tapped, tapped.store.get(a.id), 1, 999)
    assert [one.id for one in further.tokens] == [*(one.id for one in a.tokens[:4]), 999]


def test_no_token_after_a_shift_or_a_missing_one_is_offered():
    tokens = [make_token(0), Token(index=1, missing=True), make_token(2), make_token(3)]
    assert branchable(make_generation(4)) == 4
    assert branchable(make_generation(tokens=tokens)) == 2
    assert branchable(make_generation(4, shifts=[Shift(token_index=3)])) == 3
    assert branchable(make_generation(4, outcome="running")) == 0
