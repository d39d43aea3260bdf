"""What `diff` and Compare say of real generations."""

import json

import pytest
from msgspec.structs import replace

from npast.analysis.compare import compare, verdict
from npast.pipeline.redact import redact
from npast.record import Prompt, Runtime
from tests.support import llama_server as real
from tests.support.grammars import saying
from tests.support.processes import npast
from tests.support.records import make_generation, make_token
from tests.support.servers import npast_server

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "stream": True, "max_tokens": 1}


@pytest.fixture(scope="module")
def server(model_path, tmp_path_factory):
    db = tmp_path_factory.mktemp("compare") / "npast.db"
    with (
        real.llama_server(model_path, "-np", 1, "--xtc-threshold", 0.25) as upstream,
        npast_server("proxy", upstream.url, db=db) as server,
    ):
        yield server


def chat(server, **body):
    return server.record(server.call("/v1/chat/completions", CHAT | body))


def say(server, text):
    grammar = f"root ::= {json.dumps(text, ensure_ascii=False)}"
    return chat(server, grammar=grammar, max_tokens=60, temperature=0)


def names(a, b):
    """Without the cached tokens, which depend on the request before."""
    found = (difference.name for difference in compare(a, b).differences)
    return [name.removeprefix("settings.") for name in found if name != "prompt.cached"]


def test_every_sampling_setting_shows_as_a_difference(server):
    changes = {
        "dynatemp_range": 0.5,
        "top_n_sigma": 2,
        "xtc_probability": 0.5,
        "repeat_last_n": 8,
        "dry_base": 2,
        "mirostat_tau": 3,
        "samplers": ["top_k"],
    }
    plain = chat(server, seed=1)
    assert plain.settings.xtc_threshold == 0.25
    assert names(plain, chat(server, seed=1, **changes)) == list(changes)
    same = chat(server, seed=1, temperature=0.8, top_p=0.95)
    assert (names(plain, same), compare(plain, same).doubts) == ([], [])


def test_two_unseeded_runs_are_not_called_the_same(server):
    output = npast("diff", chat(server).id, chat(server).id, "--db", server.db).stdout
    assert "Settings  no difference is recorded\n  Neither names a seed" in output


def test_two_grammars_or_biases_differ_and_content_off_says_that_it_cannot_tell(server):
    yes, no = say(server, "Yes"), say(server, "No")
    assert names(yes, no) == ["grammar_digest"]
    biased = (chat(server, logit_bias={"504": by}) for by in (1, 2))
    assert names(*biased) == ["logit_bias_digest"]
    hidden = compare(yes, redact(no))
    assert names(yes, redact(no)) == []
    assert hidden.doubts[0].startswith("Content was off")
    assert verdict(hidden.output, yes, redact(no)) == "cannot be compared: content was off"


@pytest.mark.parametrize(
    ("start", "one", "other"), [("Nice", " 😀 ok", " 🚀 ok"), ("鐵", "道很长", "路很长")]
)
def test_answers_part_among_tokens_that_the_server_hides(server, start, one, other):
    a, b = say(server, start + one), say(server, start + other)
    parting = compare(a, b).output
    assert a.missing
    assert parting.status == "differs"
    assert (
        "".join(t.merged_text or t.text or "" for t in a.tokens[: parting.index]).strip() == start
    )
    assert compare(a, say(server, start + one)).output.status == "same"


def test_the_route_alone_changes_no_setting_and_no_answer(server):
    body = {"temperature": 0, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    # This route gives only text, in which there is no end token.
    told = server.record(server.call("/v1/messages", body))
    prompt = {"prompt": [piece.id for piece in told.prompt.tokens]}
    raw = server.record(server.call("/completion", body | prompt))
    assert names(told, raw) == ["operation", "prob_kind"]
    ended = [make_token(0, text="Yes"), make_token(1, text="<|im_end|>")]
    raw = replace(raw, tokens=ended, stop_cause="end_token")
    statuses = (compare(replace(told, text=text), raw).output.status for text in ("Yes", "No"))
    assert list(statuses) == ["same", "differs"]


def test_a_request_for_the_prompt_alone_was_not_cut_off(server):
    for path, body in (("/completion", {"n_predict": 0}), ("/v1/completions", {"max_tokens": 0})):
        record = server.record(server.call(path, body | {"prompt": "1, 2,", "temperature": 0}))
        assert (record.settings.max_tokens, len(record.tokens), record.findings) == (0, 1, [])


def test_in_process_the_drawn_seed_and_the_grammar_are_recorded(load, captured):
    llama = load(last_n_tokens_size=7)
    for text in ("Yes", "No"):
        next(llama.generate([504], grammar=saying(text)))
    assert names(*captured) == ["grammar_digest", "seed"]
    assert captured[0].settings.repeat_last_n == 7
    llama("x", max_tokens=0, grammar=saying("one two three"), logits_processor=[lambda _, x: x])
    assert (captured[-1].settings.max_tokens, captured[-1].finish_reason) == (None, "stop")
    assert "logits were not both recorded" in compare(captured[-1], captured[-1]).doubts[0]


def test_every_difference_is_listed_with_the_likeliest_cause_first():
    def made(text, cached, **runtime):
        prompt = Prompt(text=text, cached=cached)
        return make_generation(prompt=prompt, runtime=Runtime(**runtime))

    a = made("Monday\nRules.\nBe brief.\n", 0, n_ctx=512, quantisation="Q8_0", cache_type="f16")
    b = made("Friday\nRules.\nBe rude.\n", 3, n_ctx=999, quantisation="Q2_K", cache_type="q4_0")
    found = compare(a, b)
    names = ["runtime.quantisation", "runtime.cache_type", "prompt.cached", "runtime.n_ctx"]
    assert [difference.name for difference in found.differences] == names
    assert [(edit.line, edit.b) for edit in found.prompt_edits] == [
        (1, "Friday\n"),
        (3, "Be rude.\n"),
    ]
