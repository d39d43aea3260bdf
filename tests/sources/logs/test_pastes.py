"""What people paste: a tail, the default verbosity, several logs in one."""

import functools
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npast.record import export_line, from_json
from tests.sources.logs.reading import FIXTURES, codes, counts, kobold_request, read, report, runs

QUIET = FIXTURES["server-quiet.log"]
SLOT = "slot update_slots: id  0 | task 1 | {}\n"
LAUNCH = SLOT.format("processing task")
TIMINGS = "".join(QUIET.splitlines(keepends=True)[4:7])


def sampled(*pieces):
    line = "n_decoded = {}, n_remaining = -1, next token: {} '{}'"
    return "".join(SLOT.format(line.format(n, *piece)) for n, piece in enumerate(pieces, 1))


def test_the_default_verbosity():
    rewound, cancelled, filled = found = read(QUIET)
    assert counts(found) == [(6200, 0, 50), (None, None, 0), (16000, 12393, 384)]
    assert list(map(codes, found)) == [["cache_miss"], ["client_gave_up"], ["length_cutoff"]]
    assert (rewound.findings[0].reason, rewound.prompt.matched) == ("cannot_rewind", 5900)
    assert cancelled.prompt.processed == 12393
    assert (filled.stop_cause, filled.runtime.n_ctx) == ("context_full", 16384)


@pytest.mark.parametrize(
    ("old", "new", "silent"),
    [
        ("n_past = 5900", "n_past = 3", "cache_miss"),  # Another conversation.
        ("progress = 0.65", "progress = 0.97", "client_gave_up"),  # It may have begun to answer.
        (
            "0.41.000.000 W",
            SLOT.replace("task 1", "task 70").format("n_gen = 100") + "W",
            "client_gave_up",
        ),
        ("n_tokens = 16383", "n_tokens = 2001", "length_cutoff"),  # A shift's line was left out.
    ],
)
def test_it_is_silent_where_the_log_leaves_room_for_doubt(old, new, silent):
    assert silent not in [code for g in read(QUIET.replace(old, new)) for code in codes(g)]


def test_timings_alone_give_no_length_of_the_prompt():
    assert counts(read(TIMINGS * 2)) == [(None, None, 50)] * 2
    assert counts(read(QUIET[QUIET.index(TIMINGS) :])[:1]) == [(6200, 0, 50)]


def test_a_tail_that_starts_at_the_error():
    error = "srv    send_error: task id = 1, error: Context size has been exceeded.\n"
    [generation] = read(error + SLOT.format("stop processing: n_tokens = 300, truncated = 0"))
    assert (generation.slot, codes(generation)) == (0, ["context_exhausted"])
    assert codes(read(error.replace("Context size has been exceeded", "Compute error"))[0]) == []


def test_the_last_chunks_of_a_stream_end_their_task_or_stand_for_it():
    chunks = [
        {"id": "a", "choices": [{"finish_reason": "length", "delta": {}}]},
        {"id": "a", "choices": [], "usage": {"completion_tokens": 2, "prompt_tokens": 61}},
    ]
    logged = "".join(f"data stream, to_send: data: {json.dumps(chunk)}\n" for chunk in chunks)
    for text in (logged, sampled((5, "a"), (6, "b")) + logged):
        [generation] = read(text)
        assert (counts([generation]), codes(generation)) == ([(61, None, 2)], ["length_cutoff"])


NAMES = "load: control token: 9 '{}' is not marked as EOG\nload: control token: 6 '{}' is not\n"


@pytest.mark.parametrize(
    ("banner", "rest", "leaks"),
    [
        (NAMES.format("<|eot_id|>", "<|start_header_id|>"), [(7, ""), (8, "More")], True),
        ("", [(7, ""), (8, "\\n\\nMore")], True),
        (NAMES.format("<|end|>", "<|start|>"), [(7, ""), (8, "final")], False),  # gpt-oss
        ("", [(7, ""), (8, "final")], False),
    ],
)
def test_an_end_of_turn_without_text_that_did_not_stop_the_answer(banner, rest, leaks):
    turn = [(4, "Four"), (9, ""), (6, ""), (5, "assistant"), *rest]
    [generation] = read(banner + LAUNCH + sampled(*turn))
    found = [(f.code, f.token_index) for f in generation.findings]
    assert found == [("special_token_leak", 1)] * leaks
    assert codes(read(banner + LAUNCH + sampled(*turn[:2]))[0]) == []


FAILED = "ggml_cuda_init: failed to initialize CUDA: unknown error\n"
BUILD = "build: 6100 (abc1234) with cc\n"


@pytest.mark.parametrize(
    ("start", "said"),
    [
        (FAILED + BUILD + "load_tensors: offloaded 33/33 layers to GPU\n", "found no device"),
        ("warning: no usable GPU found, --gpu-layers option will be ignored\n", "no usable GPU"),
        (FAILED + "ggml_vulkan: 0 = Card (radv) | uma: 0\n", None),
        (FAILED + BUILD + LAUNCH + TIMINGS + BUILD, None),  # It worked at the next start.
    ],
)
def test_a_gpu_that_failed_to_start(start, said):
    messages = [finding.message for finding in read(start + LAUNCH + TIMINGS)[-1].findings]
    assert [said in message for message in messages] == [True] * bool(said)


def test_a_start_up_alone_gets_what_it_shows():
    log = FAILED + BUILD + "llama_context: n_ctx_seq = 512\n"
    assert codes(runs(log)[0]) == ["cpu_fallback"]
    assert "a small context" in report(log)
    assert "small" not in report("llama_context: n_ctx_seq = 32768\n")


def test_the_report_names_what_a_log_cannot_tell_and_what_would():
    said = report(FIXTURES["kobold-summaries.txt"])
    assert "what the model wrote" in said
    assert "--debugmode" in said
    assert "how many tokens" not in said


def test_an_export_leaves_out_an_unknown_count_but_keeps_a_count_of_none():
    unknown, none = read(FIXTURES["ollama-runner.log"])[0], read(QUIET)[1]
    assert "tokens" not in json.loads(export_line(unknown))
    assert json.loads(export_line(none))["tokens"] == []
    assert [from_json(export_line(g)) for g in (unknown, none)] == [unknown, none]


def test_only_the_prompts_of_one_run_are_compared():
    first, second, start = (
        kobold_request(1),
        kobold_request(2),
        "Welcome to KoboldCpp - Version 1\n",
    )
    assert [f.reason for f in read(first + second)[1].findings] == ["prompt_changed"]
    assert codes(read(first + start + second)[1]) == []


def figures(generations):
    return [
        (g.engine, g.prompt.count, g.token_count, g.timings, g.outcome, g.runtime.n_ctx)
        for g in generations
    ]


# Two logs of one program, with no start between them, are rightly read as one run.
APART = [
    "server-quiet.log",
    "kobold-summaries.txt",
    "lm-studio.log",
    "main.log",
    "ollama-responses.jsonl",
    "ollama-runner.log",
    "python-verbose.log",
    "stream-2023.txt",
    "webui.log",
]


@pytest.mark.parametrize(("a", "b"), list(itertools.permutations(APART, 2)))
def test_two_programs_logs_in_one_paste_read_as_each_does_alone(a, b):
    together = read(f"{FIXTURES[a]}\nAnd from the other one:\n\n{FIXTURES[b]}")
    assert figures(together) == figures(read(FIXTURES[a]) + read(FIXTURES[b]))


def claims(generation):
    """All that a record states. One that has no known end has only the tokens so far."""
    prompt = generation.prompt
    rough = generation.outcome == "interrupted" or "differ a little" in str(generation.notes)
    values = {
        "prompt": prompt.count,
        "cached": prompt.cached,
        "sent": prompt.original_count,
        "tokens": None if rough else generation.token_count,
        "prompt_ms": generation.timings.prompt_ms,
        "predict_ms": generation.timings.predict_ms,
        "finish_reason": generation.finish_reason,
        "stop_cause": generation.stop_cause,
        "n_ctx": generation.runtime.n_ctx,
    }
    stated = {*values.items(), *((code, True) for code in codes(generation))}
    for token in generation.tokens:
        # Only llama-server and koboldcpp number their tokens.
        index = token.index if generation.engine != "llama-cli" and not rough else None
        for at in {index, None}:
            stated |= {((at, name), getattr(token, name)) for name in ("id", "text", "n_past")}
    return {(name, value) for name, value in stated if value is not None}


@functools.cache
def whole(name):
    return [claims(generation) for generation in read(FIXTURES[name])]


def assert_no_contradiction(name, start, end):
    text = FIXTURES[name]
    found = read(text[start:end])
    # The one exception: counters read as a first call's where the line on the cache is cut off.
    if name == "python-verbose.log" and "Llama.generate" in text[: start + 14]:
        found = found[1:]
    for stated in map(claims, found):
        assert any(stated <= other for other in whole(name)), (
            start,
            end,
            min((stated - o for o in whole(name)), key=len),
        )


@pytest.mark.parametrize("name", FIXTURES)
def test_no_head_or_tail_says_what_the_whole_log_does_not(name):
    text = FIXTURES[name]
    for at in range(0, len(text), 17):
        assert_no_contradiction(name, 0, at)
        assert_no_contradiction(name, at, None)


@settings(max_examples=300)
@given(st.sampled_from(list(FIXTURES)), st.floats(0, 1), st.floats(0, 1))
def test_nor_does_a_cut_at_both_ends(name, one, other):
    assert_no_contradiction(name, *sorted(int(at * len(FIXTURES[name])) for at in (one, other)))
