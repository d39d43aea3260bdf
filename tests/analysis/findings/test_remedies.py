"""Follow each remedy to the letter on a real llama-server, and the finding is gone."""

import re
from contextlib import contextmanager

import pytest

from npast.analysis.findings.remedies import Controls
from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.servers import call, npast_server

WORDS = {"seed": 1, "n_predict": 1}


@pytest.fixture
def run(db):
    """Gives a function from a request to its record and its findings by code."""

    @contextmanager
    def run(*arguments, model=None):
        command = real.command(model or fast_model(), "-fa", "on", *arguments)
        with npast_server("run", "--", *command, db=db) as server:

            def ask(**body):
                record = server.record(server.call("/completion", body))
                return record, {finding.code: finding for finding in record.findings}

            yield ask

    return run


def flags(remedy, name):
    return re.findall(rf"({name}) (\d+)", remedy)


@pytest.mark.parametrize(
    ("slots", "shared"),
    [((), True), (("-np", 2, "--kv-unified"), True), (("-np", 2), False), (("-np", 1), True)],
)
def test_the_context_that_a_remedy_names_gives_one_request_8192_tokens(run, slots, shared):
    body = WORDS | {"prompt": [1000] * 5000}
    with run("-c", 1024, *slots) as ask:
        finding = ask(**body)[1]["prompt_truncated"]
    assert not re.search("each|lower", finding.message + finding.remedy)
    flag = flags(finding.remedy, "--ctx-size")[0 if shared else -1]
    with real.llama_server(fast_model(), "-fa", "on", *flag, *slots) as server:
        assert call(f"{server.url}/completion", body).status == 200
        assert call(f"{server.url}/props").json["default_generation_settings"]["n_ctx"] == 8192


def test_keep_protects_the_start_of_the_prompt(run):
    body = WORDS | {"prompt": [1000] * 250, "n_predict": 20}
    with run("-c", 256, "--context-shift") as ask:
        assert "--keep N protects" in ask(**body)[1]["context_shift"].remedy
    with run("-c", 256, "--context-shift", "--keep", 100) as ask:
        assert "the first 100 were kept" in ask(**body)[1]["context_shift"].message


def test_cache_reuse_keeps_the_rest_when_old_turns_are_dropped(run):
    whole = list(range(1000, 2500))

    def drop_a_turn(*arguments):
        with run("-np", 1, *arguments) as ask:
            ask(**WORDS, prompt=whole)
            return ask(**WORDS, prompt=whole[:200] + whole[400:] + [1000])

    [flag] = flags(drop_a_turn()[1]["cache_miss"].remedy, "--cache-reuse")
    record, found = drop_a_turn(*flag)
    assert (record.prompt.cached, found) == (1300, {})


def test_the_remedies_in_a_request(run, model_path):
    """Also shows that the server takes the flags that non_finite_logits names."""
    said = "He said he did not know. I asked him again. " * 3
    loop = {"prompt": said.strip(), "temperature": 0, "n_predict": 60}
    zeros = {"prompt": "0, " * 16 + "0,", "n_predict": 4, "temperature": 0}
    leak = {"prompt": "x", "grammar": 'root ::= "Bye.<|eot_id|> More"', "temperature": 0}
    with run(*Controls().plain_attention.split(), model=model_path) as ask:
        assert "dry_multiplier 0.8" in ask(**loop)[1]["repetition_loop"].remedy
        assert "repetition_loop" not in ask(**loop, dry_multiplier=0.8)[1]
        remedy = ask(**zeros, repeat_penalty=5)[1]["sampler_override"].remedy
        assert remedy.startswith("Set repeat_penalty to 1.")
        assert "sampler_override" not in ask(**zeros, repeat_penalty=1)[1]
        assert "Raise max_tokens (n_predict" in ask(**leak, n_predict=2)[1]["length_cutoff"].remedy
        assert "add the marker to stop" in ask(**leak, n_predict=40)[1]["special_token_leak"].remedy
        assert ask(**leak, n_predict=40, stop=["<|eot_id|>"])[1] == {}


def test_the_remedies_for_a_prompts_start_and_end(run, model_path):
    adds_bos = "--override-kv", "tokenizer.ggml.add_bos_token=bool:true"
    greedy = {"temperature": 0, "n_predict": 1}
    with run(*adds_bos, model=model_path) as ask:
        assert "Take BOS out" in ask(**greedy, prompt="<|im_start|>1, 2")[1]["bos_mismatch"].remedy
        assert ask(**greedy, prompt="1, 2")[1] == {}
        assert "Put BOS first" in ask(**greedy, prompt=[504, 3575])[1]["bos_mismatch"].remedy
        assert ask(**greedy, prompt=[1, 504, 3575])[1] == {}

        asked = "user\nSay hello.<|im_end|>\n<|im_start|>assistant\n"
        greedy["n_predict"] = 3
        answered = asked + "Hello! How can I help you today?"
        assert "where the answer" in ask(**greedy, prompt=answered)[1]["empty_reply"].remedy
        assert "empty_reply" not in ask(**greedy, prompt=asked)[1]
