"""Each finding on the real model, and a near miss that stays quiet."""

import shutil

import gguf
import numpy as np
import pytest

from tests.support import llama_server as real
from tests.support.fake_nvml import fake_nvml
from tests.support.grammars import saying
from tests.support.servers import npast_server

HELLO = [{"role": "user", "content": "Say hello."}]
END = 2


@pytest.fixture
def found(captured):
    """The findings of the latest generation, by code."""
    return lambda: {finding.code: finding for finding in captured[-1].findings}


def test_context_shift_and_the_collapse_that_follows_it(model_path, db):
    command = real.command(model_path, "-c", 256, "-np", 1, "--context-shift")
    body = {"prompt": "1, 2, 3," * 30, "temperature": 0, "ignore_eos": True}
    with npast_server("run", "--", *command, db=db) as server:
        collapse = {
            "n_predict": 90,
            "grammar": r'root ::= [0-9]{60} "\n"{200}',
            "ignore_eos": False,
        }
        shifted = server.record(server.call("/completion", body | collapse))
        kept = server.record(server.call("/completion", body | {"n_predict": 20, "n_keep": 100}))
        fitting = server.record(server.call("/completion", body | {"n_predict": 16}))
        assert server.metric("npast_findings_total", code="context_shift") == 2
    shift, collapsed = shifted.findings[:2]
    assert (shift.code, shift.token_index, shift.evidence["discarded"]) == (
        "context_shift",
        16,
        127,
    )
    assert "the start of the prompt among them" in shift.message
    assert "256 tokens, of 8192" in shift.message
    assert "--ctx-size 8192" in shift.remedy
    assert (collapsed.code, collapsed.cause) == ("degenerate_output", "context_shift")
    assert "the first 100 were kept" in kept.findings[0].message
    assert "context_shift" not in [finding.code for finding in fitting.findings]


def test_prompt_truncated(llama, found):
    with pytest.raises(ValueError, match="exceed"):
        llama(" a" * 512)
    assert found()["prompt_truncated"].remedy == "Raise the context with Llama(n_ctx=8192)."
    llama(" a" * 511, max_tokens=1, temperature=0)
    assert found() == {}


def test_length_cutoff_says_which_limit_and_where(llama, load, found):
    def greet(limit):
        llama.reset()
        grammar = saying("Hello! How can I help you today?")
        return llama.create_chat_completion(HELLO, grammar=grammar, temperature=0, max_tokens=limit)

    count = greet(None)["usage"]["completion_tokens"]
    greet(count + 1)
    assert found() == {}
    greet(count - 1)
    assert found()["length_cutoff"].message.startswith("max_tokens ended")
    load(n_ctx=256)("1, 2, 3," * 30, max_tokens=100, temperature=0)
    assert found()["length_cutoff"].message.startswith("A full context ended")
    for opening, where in (("<think>", "still reasoning"), ("<tool_call>", "inside a tool call")):
        llama("x", grammar=saying(opening + " so" * 40), max_tokens=16)
        assert where in found()["length_cutoff"].message


def test_repetition_loop(llama, found):
    start = "He said he did not know. I asked him again. He said he did not know. I asked him"
    llama(start, temperature=0, max_tokens=100)
    assert "did not know" in found()["repetition_loop"].excerpt
    assert found()["length_cutoff"].cause == "repetition_loop"
    assert found()["length_cutoff"].remedy.startswith("Mend the repetition_loop")
    item = "{}. Check that the door is locked before you leave.\n"
    start = "".join(map(item.format, range(1, 9))) + "9. Check"
    llama(start, temperature=0, max_tokens=80, logit_bias={END: -100})
    assert "only its number changing" in found()["repetition_loop"].message
    llama("1, 2, 3,", temperature=0, max_tokens=128)
    assert "repetition_loop" not in found()


@pytest.mark.parametrize(
    ("piece", "kind"), [("\n", "white space"), ("\\", "backslashes"), ("!", "punctuation")]
)
def test_degenerate_output(llama, found, piece, kind):
    [id] = llama.tokenize(piece.encode())
    llama("Well", logit_bias={id: 100}, max_tokens=100)
    assert f"collapses into {kind}" in found()["degenerate_output"].message
    llama(
        "x",
        grammar=saying(r"| a | b |\n|" + "-" * 60 + "|" + "-" * 60 + r"|\n| 1 | 2 |"),
        max_tokens=200,
    )
    assert found() == {}


def test_special_token_leak(llama, found):
    llama("x", grammar=saying("Bye.<|eot_id|> More"), max_tokens=40)
    assert "marker of Llama 3 shows as text in the answer" in found()["special_token_leak"].message
    llama("x", grammar=saying("Llama 3 ends a turn with `<|eot_id|>`."), max_tokens=60)
    assert found() == {}
    history = [*HELLO, {"role": "assistant", "content": "Hello!<end_of_turn>"}, *HELLO]
    llama.create_chat_completion(history, max_tokens=1, temperature=0)
    assert "in an earlier answer" in found()["special_token_leak"].message
    llama.create_chat_completion(
        [{"role": "user", "content": "What is <end_of_turn>?"}], max_tokens=1, temperature=0
    )
    assert found() == {}


@pytest.mark.filterwarnings("ignore:Detected duplicate")
def test_bos_mismatch(load, found):
    llama = load(kv_overrides={"tokenizer.ggml.add_bos_token": True})
    llama("<|im_start|>user", max_tokens=1, temperature=0)
    assert "starts with 2 BOS tokens" in found()["bos_mismatch"].message
    llama([504, 3575], max_tokens=1, temperature=0)
    assert "does not start with BOS" in found()["bos_mismatch"].message
    llama("The capital", max_tokens=1, temperature=0)
    assert found() == {}


def test_empty_reply(llama, found):
    llama("The capital of France is", logit_bias={END: 100})
    assert "the end token came before any text" in found()["empty_reply"].message
    llama("The capital of France is", temperature=0, stop=" Paris")
    assert "a stop string matched" in found()["empty_reply"].message
    llama("The capital of France is", temperature=0, stop=".")
    assert found() == {}


def test_sampler_override(llama, found):
    settings = {"prompt": "0, " * 16 + "0,", "max_tokens": 4, "temperature": 0}
    llama(**settings, repeat_penalty=5)
    assert found()["sampler_override"].remedy.startswith("Set repeat_penalty to 1.")
    llama(**settings, repeat_penalty=1.01)
    assert "sampler_override" not in found()


def test_cache_miss(llama, found):
    rules = " ".join(f"Rule {number} holds." for number in range(60))
    for minute in (15, 16):
        llama(f"The time is 9:{minute}. {rules}", max_tokens=1, temperature=0)
    miss = found()["cache_miss"]
    assert (miss.evidence["prompt_index"], miss.excerpt[:7]) == (7, "6. Rule")
    llama(f"The time is 9:16. {rules} It is late.", max_tokens=1, temperature=0)
    assert found() == {}


def test_non_finite_logits(load, llama, model_path, tmp_path, found):
    broken = gguf.GGUFReader(shutil.copy(model_path, tmp_path), "r+")
    [norm] = [tensor for tensor in broken.tensors if tensor.name == "token_embd.weight"]
    norm.data[100, :2] = np.frombuffer(np.float16("nan").tobytes(), np.uint8)  # One block's scale.
    broken.data.flush()
    load(tmp_path / model_path.name)("The capital", max_tokens=1, temperature=0)
    assert found()["non_finite_logits"].evidence == {"non_finite": 1, "tokens": 1}
    llama("The capital", max_tokens=1, temperature=0, logit_bias={100: -np.inf})
    assert found() == {}


@pytest.mark.parametrize(
    ("command", "remedy"), [("serve", "--n-gpu-layers"), ("run", "Check the driver")]
)
def test_cpu_fallback(model_path, db, tmp_path, command, remedy):
    """The GPU is made up. Every other test here is the near miss, without one.

    llama-cpp-python is built without a GPU back end. conda-forge's llama-server has Vulkan's.
    """
    arguments = [model_path, "--n-gpu-layers", 0]
    if command == "run":
        arguments = ["--", *real.command(model_path, "-ngl", 0)]
    with npast_server(command, *arguments, db=db, env=fake_nvml(tmp_path)) as server:
        [finding] = server.record(
            server.call("/completion", {"prompt": "1, 2,", "n_predict": 1, "temperature": 0})
        ).findings
    assert finding.code == "cpu_fallback"
    assert "1 GPU (Fake GPU)" in finding.message
    assert remedy in finding.remedy
