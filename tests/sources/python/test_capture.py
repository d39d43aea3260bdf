"""What is recorded from the real model, and that it is exact."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llama_cpp import LogitsProcessorList
from llama_cpp.llama_speculative import LlamaDraftModel, LlamaPromptLookupDecoding

from npast.record import spell
from npast.sources.python import patches
from tests.support.grammars import saying

FRANCE = "The capital of France is"
HELLO = [{"role": "user", "content": "Say hello."}]
REPEAT = "one two three four five, one two three four five, one two"
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": ["Paris", "Oslo"]}},
            "required": ["city"],
        },
    },
}


def test_a_token_has_its_id_text_probability_and_place(llama, captured):
    llama(FRANCE, max_tokens=3, temperature=0)
    [generation] = captured
    first = generation.tokens[0]
    assert (first.id, first.text, first.rank) == (7042, " Paris", 1)
    assert first.prob == pytest.approx(0.45, abs=0.15)  # It varies by CPU. The next test is exact.
    assert [token.n_past for token in generation.tokens] == [5, 6, 7]
    assert [piece.text for piece in generation.prompt.tokens][:2] == ["The", " capital"]
    assert (generation.finish_reason, generation.stop_cause) == ("length", "max_tokens")
    times = [token.time_ns for token in generation.tokens]
    assert generation.start_ns < times[0] < times[1] < times[2] < generation.end_ns


def test_probabilities_agree_with_logits_all(load, llama, captured):
    settings = {"max_tokens": 24, "temperature": 1.5, "seed": 7, "top_k": 0, "min_p": 0}
    llama("Once upon a time", **settings)
    patches.unpatch()
    reference = load(logits_all=True)
    expected = reference("Once upon a time", logprobs=5, **settings)["choices"][0]["logprobs"]

    tokens = captured[0].tokens
    assert [token.text for token in tokens] == expected["tokens"]
    assert any(token.rank > 5 for token in tokens), "no chosen token was outside the top k"
    for token, logprob, top in zip(
        tokens, expected["token_logprobs"], expected["top_logprobs"], strict=True
    ):
        assert token.prob == pytest.approx(math.exp(logprob), abs=1e-4)
        for other in token.top:
            assert other.prob == pytest.approx(math.exp(top[other.text]), abs=1e-4)
        row = reference.logits_to_logprobs(reference.scores[token.n_past - 1]).astype(float)
        assert token.entropy == pytest.approx(-(np.exp(row) * row).sum(), abs=1e-3)
        assert token.rank == 1 + (row > row[token.id]).sum()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("method", ["__call__", "create_completion", "create_chat_completion"])
def test_seeded_output_is_identical_and_each_call_is_one_record(llama, captured, method, stream):
    def choices():
        llama.reset()
        prompt = HELLO if "chat" in method else "Once upon a time"
        result = getattr(llama, method)(prompt, max_tokens=16, seed=3, stream=stream)
        return [part["choices"] for part in (result if stream else [result])]

    traced = choices()
    patches.unpatch()
    assert traced == choices()
    [generation] = captured
    assert (generation.outcome, generation.settings.stream) == ("ok", stream)
    assert generation.operation == ("chat" if "chat" in method else "text_completion")


def test_the_end_token_counts_and_is_spelled_out(llama, captured):
    question = {"role": "user", "content": "What is the capital of Italy? Answer in one sentence."}
    reply = llama.create_chat_completion([question], temperature=0)
    [generation] = captured
    *words, end = generation.tokens
    assert spell(words) == reply["choices"][0]["message"]["content"]
    assert (end.text, end.special, generation.stop_cause) == ("<|im_end|>", True, "end_token")
    assert generation.response_id == reply["id"]
    assert generation.findings == []


def test_cache_reuse_is_recorded_and_counts_towards_n_past(llama, captured):
    for prompt in (FRANCE, FRANCE, FRANCE + " a city"):
        llama(prompt, max_tokens=1)
    counts = [(g.prompt.count, g.prompt.cached, g.tokens[0].n_past) for g in captured]
    assert counts == [(5, 0, 5), (5, 5, 5), (7, 5, 7)]


@pytest.mark.parametrize("stream", [False, True])
def test_each_part_of_a_split_character_is_a_token(llama, captured, stream):
    grammar = saying("a 🦙 鐵道 b")
    list(llama("x", grammar=grammar, max_tokens=40, seed=1, stream=stream))
    tokens = captured[0].tokens
    assert spell(tokens[:-1]) == "a 🦙 鐵道 b"
    parts = [token for token in tokens if token.hex]
    assert len(parts) >= 4
    assert all("\\x" in token.text for token in parts)
    # The model's own opinion, not what the grammar left of it.
    assert min(token.prob for token in tokens) < 0.001
    assert captured[0].settings.grammar


def test_tokens_of_a_stop_string_are_recorded_though_the_caller_never_sees_them(llama, captured):
    chunks = llama("1, 2, 3,", temperature=0, stop=[" 6"], stream=True)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == " 4, 5,"
    assert (captured[0].answer_text, captured[0].stop_cause) == (" 4, 5, 6", "stop_string")


def test_a_full_context_is_told_from_max_tokens(load, captured):
    load(n_ctx=256)("1, 2, 3," * 30, max_tokens=100, temperature=0)
    assert captured[0].stop_cause == "context_full"


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call_is_one_record(llama, captured, stream):
    choice = {"type": "function", "function": {"name": "weather"}}
    list(llama.create_chat_completion(HELLO, tools=[WEATHER], tool_choice=choice, stream=stream))
    [generation] = captured
    assert '"city"' in generation.answer_text
    assert generation.finish_reason == "tool_calls"
    assert generation.settings.tools


def test_a_handler_that_prompts_twice_is_still_one_record(load, captured):
    llama = load(chat_format="chatml-function-calling")
    bias = {llama.tokenize(b"message")[0]: 100.0}
    llama.create_chat_completion(
        HELLO, tools=[WEATHER], tool_choice="auto", max_tokens=4, logit_bias=bias, temperature=0
    )
    [generation] = captured
    assert "more than once" in generation.notes[0]
    assert [token.index for token in generation.tokens] == list(range(len(generation.tokens)))


class SmallerModel(LlamaDraftModel):
    def __init__(self, llama):
        self.llama = llama

    def __call__(self, input_ids, /, **_):
        draft = self.llama.generate(input_ids.tolist(), temp=0)
        return np.array([next(draft) for _ in range(3)], dtype=np.intc)


@pytest.mark.parametrize("kind", ["lookup", "model"])
def test_drafts_are_not_output_and_leave_positions_exact(load, llama, captured, kind):
    draft = SmallerModel(load()) if kind == "model" else LlamaPromptLookupDecoding(2, 4)
    drafting = load(draft_model=draft, logits_all=True)
    reply = drafting(REPEAT, max_tokens=20, temperature=0)
    [generation] = captured
    assert generation.answer_text == reply["choices"][0]["text"]
    for index, token in enumerate(generation.tokens):
        assert (token.n_past, token.rank) == (generation.prompt.count + index, 1)
        row = drafting.logits_to_logprobs(drafting.scores[token.n_past - 1])
        assert token.prob == pytest.approx(math.exp(row[token.id]), abs=1e-4)


def test_models_in_several_threads_keep_their_own_tokens(load, captured):
    def count_from(start):
        llama, prompt = load(), f"{start}, {start + 1}, {start + 2},"
        chunks = llama(prompt, max_tokens=20, temperature=0, stream=True)
        return prompt, "".join(chunk["choices"][0]["text"] for chunk in chunks)

    with ThreadPoolExecutor(3) as pool:
        answers = dict(pool.map(count_from, (1, 20, 300)))
    assert {g.prompt_text: g.answer_text for g in captured} == answers
    assert len(captured) == 3


def test_two_streams_read_in_turn_keep_their_own_tokens(load, llama, captured):
    streams = [
        model(prompt, max_tokens=6, temperature=0, stream=True)
        for model, prompt in ((llama, "1, 2, 3,"), (load(), "a b c d e"))
    ]
    list(zip(*streams, strict=True))
    assert [g.answer_text for g in captured] == [" 4, 5,", " f g h i j k"]


def test_generate_passes_on_sent_tokens(load, captured):
    llama = load(logits_all=True)  # Without it, the library itself aborts on a sent token.
    stream = llama.generate(llama.tokenize(FRANCE.encode()), temp=0)
    ids = [next(stream), stream.send([28, 284])]
    stream.close()
    assert llama.input_ids[5:8].tolist() == [7042, 28, 284]
    assert [token.id for token in captured[0].tokens] == ids
    assert (captured[0].outcome, captured[0].route) == ("ok", "generate")


def test_a_context_that_generate_keeps_is_part_of_the_prompt(llama, captured):
    llama.eval([504, 3575, 282])
    next(llama.generate([4649, 314], temp=0, reset=False))
    [generation] = captured
    assert (generation.prompt_text, generation.prompt.cached) == (FRANCE, 3)
    assert generation.tokens[0].n_past == 5


def test_a_cpu_build_does_not_claim_the_layers_it_was_asked_to_offload(load, captured):
    load(n_gpu_layers=-1)(FRANCE, max_tokens=1)
    runtime = captured[0].runtime
    assert (runtime.n_layers, runtime.gpu_layers) == (31, 31 if runtime.gpu_devices else 0)


def test_the_recorded_seed_reproduces_an_unseeded_call(llama, captured):
    text = llama("Once", max_tokens=12, temperature=np.float32(1.5))["choices"][0]["text"]
    llama.reset()
    again = llama("Once", max_tokens=12, temperature=1.5, seed=captured[0].settings.seed)
    assert again["choices"][0]["text"] == text
    assert type(captured[0].settings.temperature) is float


def test_time_in_a_logits_processor_is_sampling_and_time_in_the_caller_is_not_the_engines(
    llama, captured
):
    def slow(_ids, logits):
        time.sleep(0.1)
        return logits

    settings = {"max_tokens": 12, "temperature": 0, "logits_processor": LogitsProcessorList([slow])}
    for _ in llama("1, 2, 3,", stream=True, **settings):
        time.sleep(0.05)
    generation = captured[0]
    spent, [finding] = generation.time_spent, generation.findings[1:]
    assert sum(spent.parts().values()) == pytest.approx(generation.duration_ms, abs=0.1)
    assert (spent.sampling >= 1100, spent.server >= 500, spent.decode > 0) == (True, True, True)
    assert (finding.code, finding.reason) == ("slow_sampler", "logits-processor")
