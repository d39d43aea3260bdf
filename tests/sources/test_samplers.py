"""What the samplers did, under the tap and in process."""

import numpy as np
import pytest

from npast.analysis.findings import diagnose
from npast.record import Alternative, Settings
from npast.terminal.draws import draw_sentence
from tests.support import llama_server as real
from tests.support.grammars import saying
from tests.support.records import make_generation, make_token
from tests.support.servers import npast_server

STORY = {"prompt": "Once upon a time", "seed": 3, "n_predict": 12, "cache_prompt": False}
URL = "https://example.com/docs/v2/install-guide/linux/x86/setup.html"
COPYING = {"prompt": f"{URL}\n" * 5 + "https://example.com", "seed": 1, "n_predict": 12}


@pytest.fixture(scope="module")
def server(model_path, tmp_path_factory):
    db = tmp_path_factory.mktemp("samplers") / "npast.db"
    with npast_server("run", "--", *real.command(model_path, "-np", 1), db=db) as server:
        yield server


def generate(server, body):
    return server.record(server.call("/completion", body))


def findings(generation):
    return {finding.code: finding for finding in generation.findings}


@pytest.mark.parametrize(
    "settings",
    [{}, {"repeat_penalty": 1.5, "temperature": 1.3}, {"grammar": 'root ::= [a-m ]+ "."'}],
)
def test_the_final_draw_is_the_one_that_the_server_reports(server, settings):
    response = server.call(
        "/completion", STORY | settings | {"post_sampling_probs": True, "n_probs": 40}
    )
    tokens, entries = server.record(response).tokens, response.json["completion_probabilities"]
    assert len(tokens) > 1
    for token, entry in zip(tokens, entries, strict=True):
        assert token.sampler_prob == pytest.approx(entry["prob"], abs=1e-4)
        assert token.candidates == sum(other["prob"] > 0 for other in entry["top_probs"])
        assert [*token.stages.values()][-1] == token.candidates
        assert settings or (token.stages["top-k"], token.displaced_by) == (40, None)


def test_dry_is_named_when_it_breaks_a_repeated_url_at_any_temperature(server):
    dry = {"dry_multiplier": 3, "dry_sequence_breakers": ["\n"], "repeat_penalty": 1.01}
    generation = generate(server, COPYING | dry)
    finding = findings(generation)["sampler_override"]
    assert finding.message.startswith("The dry sampler (dry_multiplier 3) displaced")
    assert finding.remedy.startswith("Set dry_multiplier to 0.")
    token = generation.tokens[finding.token_index]
    assert f"dry put it in place {token.displaced_to:,}, and " in draw_sentence(token)
    assert "sampler_override" not in findings(generate(server, COPYING))


def test_dry_is_not_blamed_for_ending_a_loop():
    def said(*texts):
        tokens = [make_token(at, id=hash(text), text=text) for at, text in enumerate(texts * 2)]
        wanted = Alternative(id=tokens[-1].id, text=tokens[-1].text, prob=0.99)
        drawn = {"prob": 0.001, "top": (wanted,), "sampler_prob": 0.5, "displaced_by": "dry"}
        tokens[-1] = make_token(tokens[-1].index, id=1, text="x", **drawn)
        generation = make_generation(tokens=tokens, settings=Settings(dry_multiplier=0.8))
        return [finding.code for finding in diagnose(generation)]

    assert "sampler_override" not in said(" and", " so", " it", " goes")
    assert "sampler_override" in said(" example", ".com", "/docs", "/setup")


@pytest.mark.parametrize(
    ("settings", "sampler_prob", "blamed"),
    [
        ({}, 0.005, True),
        ({"repeat_penalty": 1.1}, 0.005, False),
        ({}, 0.00001, False),  # Mere bad luck.
        ({"temperature": 2}, 0.005, False),
        ({"dynatemp_range": 1.2}, 0.005, False),
        ({"logit_bias": True}, 0.005, False),
        ({"samplers": ("dry", "adaptive_p")}, 0.005, False),
        ({"dry_multiplier": 0, "repeat_penalty": 1.1}, 0.005, False),
    ],
)
def test_dry_is_named_when_the_favourite_stays_first_and_loses_its_lead(
    settings, sampler_prob, blamed
):
    wanted = Alternative(id=7, text="docs", prob=0.994)
    token = make_token(0, id=8, prob=0.00005, rank=32, top=(wanted,), sampler_prob=sampler_prob)
    settings = Settings(**{"temperature": 0.8, "dry_multiplier": 0.8} | settings)
    messages = [one.message for one in diagnose(make_generation(tokens=[token], settings=settings))]
    assert [text.partition(" (")[0] for text in messages] == ["The dry sampler"] * blamed


def test_a_grammar_that_overrules_the_model_is_named_and_is_no_finding(server):
    generation = generate(server, COPYING | {"grammar": 'root ::= "zebra"', "repeat_penalty": 1.1})
    first = generation.tokens[0]
    assert (first.displaced_by, first.displaced_to) == ("grammar", None)
    assert "grammar ruled it out" in draw_sentence(first)
    assert not generation.findings


def test_word_salad_is_put_down_to_the_temperature_before_the_cutoff(server):
    loose = STORY | {"top_k": 0, "top_p": 1, "min_p": 0, "n_predict": 24, "ignore_eos": True}
    cause, symptom = generate(server, loose | {"temperature": 2.5, "stream": True}).findings
    assert (cause.code, symptom.code) == ("unlikely_draws", "length_cutoff")
    assert symptom.cause == cause.code
    assert cause.evidence["deepest_rank"] > 1000
    for sane in ({"temperature": 1}, {"temperature": 2.5, "min_p": 0.1}):
        assert "unlikely_draws" not in findings(generate(server, loose | sane))


def test_in_process_the_draw_follows_from_the_row(llama, captured):
    settings = {"temperature": 0.5, "top_k": 3, "top_p": 1, "min_p": 0, "seed": 1}
    llama("Once upon a time", max_tokens=8, **settings)
    for token in captured[-1].tokens:
        weights = np.array([other.prob for other in token.top[:3]]) ** 2
        assert token.sampler_prob == pytest.approx(token.prob**2 / weights.sum(), abs=1e-4)
        assert (token.candidates, token.stages, token.displaced_by) == (3, {"top-k": 3}, None)


def test_in_process_each_displacer_is_named(llama, captured):
    llama("1, 2, 3, 4", max_tokens=4, temperature=0, repeat_penalty=5)
    penalised = captured[-1].tokens[-1]
    assert (penalised.displaced_by, penalised.sampler_prob) == ("penalties", 1)
    assert penalised.displaced_to > 1
    assert penalised.candidates == 1
    llama("1, 2, 3, 4", max_tokens=1, grammar=saying("zebra"))
    assert captured[-1].tokens[0].displaced_by == "grammar"
    llama("1, 2, 3, 4", max_tokens=1, logit_bias={1000: 100})
    assert captured[-1].tokens[0].displaced_by == "logits-processor"


def test_what_the_back_end_sampled_has_no_draw(server):
    if not real.knows("--backend-sampling"):
        pytest.skip("this build samples only on the host")
    tokens = generate(server, STORY | {"n_predict": 3, "backend_sampling": True}).tokens
    assert [(token.sampler_prob, token.candidates) for token in tokens] == [(None, None)] * 3
