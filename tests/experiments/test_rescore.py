import json
import re
import shlex
from pathlib import Path
from string import Template

import numpy as np
import pytest

from npast.analysis.drift import NOISE
from npast.record import Derived
from tests.experiments.conftest import generate, npast
from tests.support import llama_server as real
from tests.support.quantised import quantised

STORY = {"prompt": "Once upon a time", "n_predict": 32, "temperature": 1, "seed": 2}
LOOSE = {"top_k": 0, "top_p": 1, "min_p": 0}


@pytest.fixture(scope="module")
def story(tapped):
    return generate(tapped, STORY)


@pytest.fixture(scope="module")
def q4(model_path, tmp_path_factory):
    path = quantised(model_path, "Q4_0", tmp_path_factory.mktemp("q4"))
    with real.llama_server(path, "-np", 1) as server:
        server.path = path
        yield server


def figures(origin, server, db):
    done = npast("rescore", origin.id, "--url", server.url, "--json", db=db)
    return json.loads(done.stdout)["overall"], done.made


@pytest.mark.parametrize("name", ["tapped", "served"])
def test_the_same_model_agrees_on_every_kind_of_token_and_makes_one_record(request, name):
    server = request.getfixturevalue(name)
    origin = generate(server, STORY | {"prompt": "道, 道,", "grammar": 'root ::= " 道, 鐵 b"'})
    assert origin.stop_cause == "end_token"
    count, tokens = server.store.count(), server.metric("npast_predicted_tokens_total")
    _, made = figures(origin, server, server.db)
    assert any(token.hex and token.prob for token in made.tokens)
    for before, after in zip(origin.tokens, made.tokens, strict=True):
        assert (after.id, after.text, len(after.top)) == (before.id, before.text, 5)
        if name == "tapped" or before.rank <= 50 or not before.hex:
            assert after.prob == pytest.approx(before.prob, abs=NOISE)
    assert made.derived == Derived(kind="rescore", origin=origin.id)
    assert made.runtime.fingerprint == origin.runtime.fingerprint
    assert server.store.count() == count + 1
    assert server.metric("npast_predicted_tokens_total") == tokens


def test_the_perplexity_is_that_of_the_full_logits_and_each_step_costs_one_token(
    story, tapped, q4, load
):
    found, _ = figures(story, q4, tapped.db)
    evaluated = re.findall(r"prompt eval time = .* / +(\d+) tokens", q4.output)
    assert evaluated.count("1") >= len(story.tokens) - 2
    llama, answer = load(q4.path, logits_all=True), [token.id for token in story.tokens]
    llama.eval([piece.id for piece in story.prompt.tokens] + answer)
    rows = llama.scores[llama.n_tokens - len(answer) - 1 : llama.n_tokens - 1].astype(np.float64)
    surprise = np.logaddexp.reduce(rows, axis=1) - rows[range(len(answer)), answer]
    assert found["perplexity_after"] == pytest.approx(np.exp(surprise.mean()), rel=0.03)


def test_a_coarser_quantisation_drifts_further(story, tapped, q4):
    (same, _), (coarse, made) = (figures(story, server, tapped.db) for server in (tapped, q4))
    assert made.runtime.quantisation == "Q4_0"
    assert made.runtime.fingerprint != story.runtime.fingerprint
    assert same["perplexity_ratio"] == pytest.approx(1, abs=0.02)
    assert coarse["perplexity_ratio"] > 1.05


def test_the_commands_of_the_docs_page_run(tapped, q4):
    origin = generate(tapped, STORY | LOOSE | {"n_predict": 12, "temperature": 4})
    page = (Path(__file__).parents[2] / "docs/experiments.md").read_text()
    texts = {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        words = shlex.split(Template(line).substitute(ID=origin.id, URL=tapped.url, OTHER=q4.url))
        texts[words[1]] = texts.get(words[1], "") + npast(*words[1:], db=tapped.db).text
    assert re.search(r"the model gave .* was drawn from [\d,]+ at", texts["show"])
    assert "unlikely_draws came in 2 of 2 runs as it was, and in 0 of 2" in texts["replay"]
    assert "The favourite agrees at" in texts["rescore"]
    assert re.search(r"Settings model .* runtime.quantisation Q8_0 → Q4_0", texts["diff"])
