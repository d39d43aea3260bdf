"""Follow each remedy to the letter on a real llama-server, and the finding is gone.

Those for speed are applied in `web/proxy/test_time.py`, those for runs in `test_failures.py` and
`test_ollama_runs.py` beside it, and those for agents in `tests/agents`.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from npast.analysis.findings.remedies import Controls
from tests.analysis.conversations.engine import chat
from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.servers import call, npast_server

WORDS = {"seed": 1, "n_predict": 1}
ANSWER = "That is quite a long list of numbers, and I have read them all."


@pytest.fixture
def run(db):
    """Gives a function from a request to its record and its findings by code."""

    @contextmanager
    def run(*arguments, model=None):
        command = real.command(model or fast_model(), "-fa", "on", *arguments)
        with npast_server("run", "--", *command, db=db) as server:

            def ask(**body):
                route = "/v1/chat/completions" if "messages" in body else "/completion"
                record = server.record(server.call(route, body))
                return record, {finding.code: finding for finding in record.findings}

            yield ask

    return run


@pytest.mark.parametrize("slots", [(), ("-np", 2, "--kv-unified"), ("-np", 2), ("-np", 1)])
def test_the_context_that_a_remedy_names_gives_one_request_8192_tokens(run, slots):
    body = WORDS | {"prompt": [1000] * 5000}
    with run("-c", 1024, *slots) as ask:
        finding = ask(**body)[1]["prompt_truncated"]
    flags = finding.change.server_flags
    assert finding.remedy == f"Raise the context with {' '.join(flags)}."
    with real.llama_server(fast_model(), "-fa", "on", "-c", 1024, *slots, *flags) as server:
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

    record, found = drop_a_turn(*drop_a_turn()[1]["cache_miss"].change.server_flags)
    assert (record.prompt.cached, found) == (1300, {})


def said(name, count=400):
    return " ".join(f"{name} {number}" for number in range(count))


def chatting(ask, texts, system="Be brief.", **body):
    """The answer is forced, so that the next turn can repeat it."""
    messages = chat(*texts, system=system)
    return ask(messages=messages, grammar=f'root ::= "{ANSWER}"', max_tokens=40, **body)


def too_long(ask):
    return ask(**WORDS | {"prompt": [1000] * 250, "n_predict": 20})


def all_at_once(ask):
    bodies = [WORDS | {"prompt": [1000 + at] * 200, "n_predict": 600} for at in range(2)]
    with ThreadPoolExecutor() as pool:
        return next(pool.map(lambda body: ask(**body), bodies))


def two_turns(ask, **body):
    chatting(ask, [said("a")])
    return chatting(ask, [said("a"), ANSWER, "More"], **body)


def another_between(ask):
    chatting(ask, [said("a")])
    chatting(ask, [said("b")], "Be kind.")
    return chatting(ask, [said("a"), ANSWER, "More"])


def old_turns_dropped(ask):
    texts = [said("a"), ANSWER, said("b"), ANSWER, said("c")]
    chatting(ask, texts)
    return chatting(ask, [*texts[2:], ANSWER, "More"])


def an_edit(ask):
    chatting(ask, [said("a")])
    chatting(ask, [said("a"), ANSWER, said("b")])
    return chatting(ask, [said("a"), ANSWER, "More"])


@pytest.mark.parametrize(
    ("flags", "provoke", "code", "reason"),
    [
        (("-c", 256, "--context-shift"), too_long, "context_shift", None),
        (("-c", 256), too_long, "length_cutoff", None),
        (("-c", 1024), all_at_once, "context_exhausted", None),
        (("--no-cache-prompt",), two_turns, "cache_miss", "cache_off"),
        (("-np", 1, "--cache-ram", 0), another_between, "cache_miss", "evicted"),
        (("-np", 1), old_turns_dropped, "cache_miss", "history_rewritten"),
        (("-np", 1, "--ctx-checkpoints", 0), an_edit, "cache_miss", "cannot_rewind"),
    ],
)
def test_the_flags_of_a_change_mend_its_finding(run, flags, provoke, code, reason):
    model = fast_model(window=128) if reason == "cannot_rewind" else None
    with run("-c", 16_384, *flags, model=model) as ask:
        before, found = provoke(ask)
    assert found[code].reason == reason
    with run("-c", 16_384, *flags, *found[code].change.server_flags, model=model) as ask:
        after, found = provoke(ask)
    if code == "cache_miss":
        assert (code in found, after.prompt.cached > before.prompt.cached + 1000) == (False, True)
    else:
        assert (after.stop_cause, after.shifts, list(found)) == (
            "max_tokens",
            [],
            ["length_cutoff"],
        )


def test_the_cache_that_a_request_turned_off(run):
    with run("-np", 1) as ask:
        change = two_turns(ask, cache_prompt=False)[1]["cache_miss"].change
        record, found = two_turns(ask, **change.request)
    assert ("cache_miss" in found, record.prompt.cached > 1000) == (False, True)


def test_the_remedies_in_a_request(run, model_path):
    """Also shows that the server takes the flags that non_finite_logits names."""
    told = "He said he did not know. I asked him again. " * 3
    loop = {"prompt": told.strip(), "temperature": 0, "n_predict": 60}
    zeros = {"prompt": "0, " * 16 + "0,", "n_predict": 4, "temperature": 0}
    leak = {"prompt": "x", "grammar": 'root ::= "Bye.<|eot_id|> More"', "temperature": 0}
    hot = {"prompt": "Once", "n_predict": 30, "temperature": 4, "top_k": 0, "top_p": 1, "min_p": 0}
    hot |= {"seed": 1, "grammar": "root ::= [a-z ]+"}
    with run(*Controls().plain_attention.split(), model=model_path) as ask:
        for code, body in (
            ("repetition_loop", loop),
            ("sampler_override", zeros | {"repeat_penalty": 5}),
            ("length_cutoff", leak | {"n_predict": 2}),
            ("unlikely_draws", hot),
        ):
            assert code not in ask(**body | ask(**body)[1][code].change.request)[1]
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
