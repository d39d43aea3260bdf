"""The logs of programs that have llama.cpp inside them. Ollama's own runner, its responses and
llama-cpp-python's fixtures are cut from real runs; the others follow each program's lines."""

import json

import pytest

from tests.sources.logs.reading import FIXTURES, codes, counts, read

GIN = '[GIN] 2026/01/02 - 03:04:05 | {} | {} | 127.0.0.1 | POST     "{}"\n'
SLOG = "time=2026-01-02T03:04:05.000Z level=INFO source={}.go:1 msg={}\n"


def test_each_form_of_koboldcpps_summary_is_one_request():
    found = read(FIXTURES["kobold-summaries.txt"])
    assert counts(found) == [
        (100, None, 12),
        (None, None, None),
        (400, None, 1),
        (500, None, 80),
        (700, 580, 30),
    ]
    assert [g.timings.predict_ms for g in found] == [2400, 1000, 10, 4000, 1500]
    assert list(map(codes, found)) == [[], [], ["empty_reply"], ["length_cutoff"], []]
    assert (found[2].tokens[0].id, found[2].stop_cause) == (2, "end_token")


def test_koboldcpp_aborted_in_its_prompt():
    text = "Processing Prompt [BATCH] (1024 / 6000 tokens)\nGeneration Aborted\n"
    assert codes(read(text)[0]) == ["client_gave_up"]
    assert codes(read(text.replace("1024", "6000"))[0]) == []


def test_ollamas_own_runner():
    found = read(FIXTURES["ollama-runner.log"])
    assert counts(found) == [
        (13, 0, None),
        (256, 3, None),
        (20, 1, None),
        (256, 1, None),
        (None, None, 0),
    ]
    assert [g.outcome for g in found] == ["ok", "ok", "ok", "error", "rejected"]
    cut, shifted = "prompt_truncated", "context_shift"
    assert list(map(codes, found)) == [[], [cut, shifted], [cut], [cut, shifted], [cut]]
    assert (found[1].model, found[1].prompt.original_count) == ("SmolLM2-135M-Instruct", 460)
    assert "num_ctx" in found[1].findings[0].remedy
    assert "cut from 461" in found[3].findings[0].message


def test_ollama_around_llama_server_tells_of_each_request_once():
    first, second = found = read(FIXTURES["ollama-llama-server.log"])
    assert counts(found) == [(2050, 0, 40), (16, 4, 7)]
    assert (first.prompt.original_count, first.runtime.n_ctx, codes(second)) == (7300, 4096, [])
    assert [(g.engine, g.route) for g in found] == [
        ("ollama", "/api/generate"),
        ("ollama", "/api/chat"),
    ]


def test_ollama_in_2024():
    line = "INFO [update_slots] input truncated | n_ctx=2048 n_erase=900 n_keep=4 n_left=2044 n_shift=1022\n"  # noqa: E501
    [generation] = read(line + GIN.format(200, "9.1s", "/api/chat"))
    assert (generation.prompt.original_count, generation.prompt.count) == (1926, 1026)


def test_ollamas_other_requests_are_no_generations():
    others = [
        ("200", "4.2ms", "/api/generate"),
        ("200", "1s", "/api/embed"),
        ("200", "1s", "/api/show"),
    ]
    assert read("".join(GIN.format(*other) for other in others)) == []


@pytest.mark.parametrize(("library", "expected"), [("CUDA", ["cpu_fallback"]), ("cpu", [])])
def test_ollama_with_no_layer_on_its_gpu(library, expected):
    text = SLOG.format("types", f'"inference compute" library={library} description="Card"')
    for _ in range(2):  # It lists its GPUs once, and then loads one model after another.
        text += SLOG.format("ggml", '"offloaded 0/31 layers to GPU"')
        text += GIN.format(200, "9.1s", "/api/chat")
    assert list(map(codes, read(text))) == [expected] * 2


def test_ollamas_responses():
    whole, streamed = found = read(FIXTURES["ollama-responses.jsonl"])
    assert counts(found) == [(13, None, 4), (256, None, 6)]
    assert [token.text for token in whole.tokens] == ["A", " bear", " with", " ant"]
    assert (round(whole.tokens[0].prob, 3), whole.tokens[0].top[0].text) == (0.242, "The")
    assert (streamed.answer_text, codes(streamed)) == (
        "The sum of the first five",
        ["length_cutoff"],
    )
    assert read(json.dumps({"created_at": "", "done": True, "done_reason": "load"})) == []


def test_the_figures_of_ollama_run():
    [generation] = read(
        "prompt eval count:    27 token(s)\nprompt eval duration: 108.5ms\n"
        "eval count:           900 token(s)\neval duration:        1m2.5s\n"
    )
    assert counts([generation]) == [(27, None, 900)]
    assert (generation.timings.prompt_ms, generation.timings.predict_ms) == (108.5, 62_500)


def test_lm_studio():
    first, second = found = read(FIXTURES["lm-studio.log"])
    assert counts(found) == [(900, 610, 30), (8000, 0, 0)]
    assert (first.model, first.outcome, first.answer_text) == ("elm-8b", "ok", "An elm is")
    assert (first.settings.temperature, codes(first)) == (
        0.7,
        ["length_cutoff"],
    )
    assert (second.prompt.processed, codes(second)) == (2000, ["client_gave_up"])


def test_lm_studio_around_llama_server():
    lines = FIXTURES["server-quiet.log"].splitlines(keepends=True)
    found = read("".join(f"2026-06-05 10:35:51 [DEBUG]\n {line}" for line in lines))
    assert counts(found) == counts(read(FIXTURES["server-quiet.log"]))
    assert {g.engine for g in found} == {"lm-studio"}
    assert "Context Length" in found[-1].findings[0].remedy


def test_lm_studio_refuses_or_cuts_a_prompt():
    refused = (
        "[2025-10-03 10:00:00][ERROR] Trying to keep the first 9000 tokens when context the "
        "overflows. However, the model is loaded with context length of only 4096 tokens, which\n"
    )
    cut = (
        "[2025-10-03 10:00:09][DEBUG][Engine][INFO] TruncateMiddle policy activated, "
        "pre-processing the '7000' token prompt by removing '4000' tokens from the middle\n"
    )
    assert [g.findings[0].evidence for g in read(refused * 2 + cut)] == [
        {"sent": 9000, "n_ctx": 4096},
        {"sent": 7000, "used": 3000},
    ]


def test_text_generation_webui_and_its_loader_tell_of_each_request_once():
    first, second = found = read(FIXTURES["webui.log"])
    assert counts(found) == [(1150, 1000, 82), (300, None, 20)]
    assert (first.timings.predict_ms, second.timings.predict_ms) == (2050, None)
    assert {g.engine for g in found} == {"text-generation-webui"}


def test_llama_cpp_python_as_it_counts_itself(load, capfd):
    llama = load(verbose=True)
    prompts = ["1, 2, 3, 4,", "1, 2, 3, 4, 9, 9,", "1, 2, 3, 4, 9, 9,", "Other words"]
    usages = [llama(p, max_tokens=5, logit_bias={1000: 100})["usage"] for p in prompts]
    llama.close()
    found = read(capfd.readouterr().err)
    assert [(g.prompt.count, g.token_count) for g in found] == [
        (usage["prompt_tokens"], usage["completion_tokens"]) for usage in usages
    ]
    assert {(g.engine, g.runtime.n_ctx) for g in found} == {("llama-cpp-python", 512)}


def test_llama_cpp_python_without_numbers_or_a_way_back():
    counters = "".join(FIXTURES["python-verbose.log"].splitlines(keepends=True)[1:5])
    assert counts(read("Llama.generate: prefix-match hit\n" + counters)) == [(None, None, 8)]
    failed = "Llama.generate: 800 prefix-match found but partial kv removal not supported\n"
    [generation] = read(failed + counters.replace("  14 tokens", " 900 tokens"))
    assert [finding.reason for finding in generation.findings] == ["cannot_rewind"]
