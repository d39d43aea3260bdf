import pytest
from msgspec.structs import replace

from npast.experiments.remedies import RemedyTest, settings_for
from npast.experiments.replay import Replay
from npast.record import Derived, Finding, Piece, Prompt, Settings
from npast.terminal.experiments import noise_sentence
from tests.experiments.conftest import generate, npast
from tests.support.records import make_generation, make_token, store_all

STORY = {"prompt": "Once upon a time", "n_predict": 10, "temperature": 1.2, "cache_prompt": False}
LOOP = {"prompt": "I am going round in circles. " * 5, "n_predict": 44, "temperature": 0.1}


def ids(generation):
    return [token.id for token in generation.tokens]


@pytest.fixture(scope="module")
def story(tapped):
    return generate(tapped, STORY | {"repeat_penalty": 1.2, "top_k": 20, "seed": 7})


@pytest.mark.parametrize("name", ["tapped", "served"])
def test_unchanged_it_is_the_same_is_recorded_once_and_is_no_serving(request, name):
    server = request.getfixturevalue(name)
    origin = generate(server, STORY | {"seed": 5, "top_k": 20})
    count, tokens = server.store.count(), server.metric("npast_predicted_tokens_total")
    totals = server.store.totals()
    done = npast("replay", origin.id, "--url", server.url, db=server.db)
    assert "Answers the same" in done.text
    assert "Caveat" not in done.text
    assert (ids(done.made), done.made.settings) == (ids(origin), origin.settings)
    assert done.made.derived == Derived(kind="replay", origin=origin.id)
    assert done.made.tokens[0].sampler_prob
    assert server.store.count() == count + 1
    assert server.metric("npast_predicted_tokens_total") == tokens
    assert server.store.totals() == totals
    assert (origin.conversation, done.made.conversation) == (origin.id, None)


def test_a_bare_server_gives_the_same_tokens_and_probabilities(story, tapped, bare):
    made = npast("replay", story.id, "--url", bare.url, db=tapped.db).made
    assert (made.derived.origin, made.answer_text) == (story.id, story.answer_text)
    assert [t.prob for t in made.tokens] == pytest.approx([t.prob for t in story.tokens], abs=1e-3)
    assert made.runtime.fingerprint == story.runtime.fingerprint
    assert (story.runtime.quantisation, story.runtime.cache_type) == ("Q8_0", "f16")


def test_a_replay_has_its_grammar_and_so_does_a_branch_that_keeps_to_it(tapped, bare):
    grammar = 'root ::= "a 🦙 鐵道 b"'
    origin = generate(tapped, STORY | {"grammar": grammar, "n_predict": 20, "temperature": 0})
    replay = "replay", origin.id, "--url", bare.url
    assert "does not allow that" in npast(*replay, "--from", 1, "--token", 999, db=tapped.db).text
    kept = npast(*replay, "--from", 1, db=tapped.db).made
    assert origin.tokens[0].text + kept.answer_text == origin.answer_text
    done = npast(*replay, db=tapped.db)
    assert "Caveat" not in done.text
    assert (ids(done.made), done.made.answer_text) == (ids(origin), origin.answer_text)


def test_a_branch_keeps_the_start_and_is_copied_to_another_store(story, tapped, db):
    store_all(db, [story])
    other = next(one for one in story.tokens[3].top if one.id != story.tokens[3].id)
    done = npast("replay", story.id, "--url", tapped.url, "--from", 3, "--token", other.id, db=db)
    assert [piece.id for piece in done.made.prompt.tokens[-4:]] == [*ids(story)[:3], other.id]
    assert (done.made.derived.token_index, len(done.made.tokens)) == (3, 6)
    assert "Prompts the same Answers part at token 3" in done.text
    assert done.made.id in tapped.store


def test_a_setting_that_the_server_lacks_is_a_caveat(story, tapped, served):
    replay = "replay", story.id, "--url", served.url, "--set", "dry_multiplier=0.8"
    assert "did not apply dry_multiplier" in npast(*replay, db=tapped.db).text


def test_serve_refuses_an_id_past_its_vocabulary_as_another_one(story, served, db):
    store_all(db, [replace(story, prompt=Prompt(tokens=[Piece(id=10**6)], count=1))])
    done = npast("replay", "last", "--url", served.url, db=db, fails=True)
    assert "another vocabulary" in done.text


def test_the_remedy_is_counted_with_and_without(tapped):
    origin = generate(tapped, LOOP)
    done = npast("replay", origin.id, "--url", tapped.url, "--remedy", "--runs", 1, db=tapped.db)
    assert "repetition_loop came in 1 of 1 runs as it was, and in 0 of 1 with DRY" in done.text
    assert "may be chance" in done.text
    blind = "--set", "dry_penalty_last_n=0", "--runs", 1
    done = npast("replay", origin.id, "--url", tapped.url, "--remedy", *blind, db=tapped.db)
    assert "The remedy did not help." in done.text


def test_a_bare_server_is_not_said_to_lack_what_only_the_tap_sees(story, bare, db):
    seen = Finding(code="sampler_override", message="", remedy="", evidence={"repeat_penalty": 1.2})
    store_all(db, [replace(story, findings=[seen])])
    short = "--runs", 1, "--set", "max_tokens=1"
    done = npast("replay", "last", "--url", bare.url, "--remedy", *short, db=db)
    assert "with repeat_penalty 1. This server does not show its samplers" in done.text


@pytest.mark.parametrize(
    ("before", "after", "chance"), [(5, 0, 1 / 252), (3, 0, 1 / 12), (4, 3, 0.5), (5, 5, 1)]
)
def test_the_counts_are_held_against_chance(before, after, chance):
    loop = Finding(code="repetition_loop", message="", remedy="")
    sides = (
        [Replay(make_generation(findings=[loop] * (run < count)), []) for run in range(5)]
        for count in (before, after)
    )
    assert RemedyTest(loop, {}, *sides).chance() == pytest.approx(chance)


def test_a_remedy_that_needs_a_restart_prints_its_flags(story, tapped, db):
    shift = Finding(code="context_shift", message="", remedy="Raise it with --ctx-size 8192.")
    store_all(db, [replace(story, findings=[shift])])
    done = npast("replay", "last", "--url", tapped.url, "--remedy", db=db)
    assert "needs a restart of the server: Raise it with --ctx-size 8192." in done.text


@pytest.mark.parametrize(
    ("changes", "words", "reason"),
    [
        ({"redacted": True}, [], "content off"),
        ({"prompt": Prompt(text="Hello")}, [], "no token ids"),
        ({"prompt": Prompt(tokens=[Piece(id=1)], count=300)}, [], "images"),
        ({"prompt": Prompt(tokens=[Piece(id=999, text="zz")], count=1)}, [], "another vocabulary"),
        ({"prompt": Prompt(tokens=[Piece(id=10**6)], count=1)}, [], "another vocabulary"),
        ({}, ["--from", 99], "past the end"),
        ({}, ["--from", 1, "--token", 10**6], "no token id"),
        ({}, ["--token", 5], "needs --from"),
        ({}, ["--set", "warmth=1"], "'warmth' is not one of"),
        ({}, ["--set", "temperature=hot"], "temperature=hot"),
    ],
)
def test_what_cannot_be_replayed_is_refused(story, tapped, db, changes, words, reason):
    store_all(db, [replace(story, **changes)])
    done = npast("replay", "last", "--url", tapped.url, *words, db=db, fails=True)
    assert reason in done.text
    assert done.made.id == story.id


@pytest.mark.parametrize(
    ("now", "seed", "displaced_by", "verdict"),
    [
        (0.41, 1, None, "0.010, which is within the noise"),
        (0.1, None, "grammar", "0.300, which is more than the noise"),
        (0.4, None, None, "because each drew its own seed"),
        (0.4, 1, "grammar", "because grammar overruled it only then"),
    ],
)
def test_a_parting_is_put_down_to_noise_only_if_the_draw_was_the_same(
    now, seed, displaced_by, verdict
):
    was = make_token(0, prob=0.4, top=(), displaced_by=displaced_by)
    a = make_generation(tokens=[was], settings=Settings(temperature=1, seed=seed))
    b = make_generation(tokens=[make_token(0, prob=now, top=(), sampler_prob=1)])
    assert verdict in noise_sentence(a, b, 0)


def test_dry_is_no_remedy_where_the_samplers_leave_it_out():
    loop = Finding(code="repetition_loop", message="", remedy="")
    origin = make_generation(settings=Settings(samplers=("penalties", "top_k")))
    assert settings_for(loop, origin, has_dry=True) == {"repeat_penalty": 1.1}
