"""Each format's fixture, clean and then as people have it."""

import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from npast.analysis.findings import diagnose
from npast.record import from_json, to_json
from npast.sources.logs.reader import LogReader
from tests.sources.logs.reading import FIXTURES, codes, read
from tests.support.records import make_generation


def tokens(generation):
    return [(token.id, token.text, token.n_past) for token in generation.tokens]


def essence(generations):
    """All but ids and times, which a prefix may add to."""
    return [
        (g.model, g.outcome, g.stop_cause, g.prompt, g.settings, g.answer_text, tokens(g), codes(g))
        for g in generations
    ]


def test_koboldcpp():
    first, second = read(FIXTURES["kobold.txt"])
    assert first.prompt_text == "<s> Name a tree.\nAnswer: ('"
    assert (first.prompt.count, first.prompt.cached, first.prob_kind) == (10, 3, "sampler")
    assert tokens(first) == [(29923, "Elm", 10), (1495, "')", 11), (13, "\n", 12), (2, "</s>", 13)]
    assert (first.tokens[0].prob, first.tokens[0].top[0].text) == (0.215, "Oak")
    assert [other.text for other in first.tokens[2].top] == ["\n", "%)", "\\", " and", " or"]
    assert (first.stop_cause, first.timings.predict_ms, codes(first)) == ("end_token", 500, [])
    assert (second.missing, second.answer_text, second.prompt.count) == (2, " goes on", 2038)
    assert "--debugmode" in second.notes[0]
    assert "--contextsize" in diagnose(second)[0].remedy


def test_llama_cli():
    [generation] = read(FIXTURES["main.log"])
    assert (generation.prompt_text, generation.start_ns) == ("<s> Name a tree:", 1720000000 * 10**9)
    assert tokens(generation) == [
        (438, " O", 5),
        (557, "ak", 6),
        (29892, ",", 7),
        (29915, "'", 8),
        (2, "</s>", 6),
    ]
    assert (generation.shifts[0].token_index, generation.stop_cause) == (4, "end_token")


@pytest.mark.parametrize("name", ["server-2024-json.log", "server-2024-text.log"])
def test_llama_server_in_2024_with_two_slots(name):
    first, second = read(FIXTURES[name])
    assert (first.model, first.prompt_text, first.prompt.cached) == (
        "elm-7b.Q4_0",
        'Say "C:\\temp"\n',
        4,
    )
    assert tokens(first) == [(67, "C:\\", 14), (13, "\n", 15), (2, "</s>", 9)]
    assert (second.answer_text, second.finish_reason) == ("é", "length")
    assert first.start_ns == 1715000002 * 10**9
    assert codes(first) == ["context_shift", "cpu_fallback"]
    assert "request's context is 16 tokens, of 4096" in diagnose(first)[0].message


def test_llama_server_in_2023():
    first, second = read(FIXTURES["server-2023.log"])
    assert tokens(first) == [(438, " O", 5), (557, "ak", 6)]
    assert (second.prompt_text, second.answer_text, second.timings.prompt_ms) == (
        " Name a tree:",
        " Elm",
        100,
    )


def test_llama_server_today_with_line_breaks_and_quotes_in_tokens():
    first, second = read(FIXTURES["server-today.log"])
    assert tokens(first) == [
        (198, "\n", 254),
        (900, "'\n\n", 255),
        (472, "\n   ", 129),
        (2, None, 130),
    ]
    assert (first.prompt.cached, first.stop_cause, first.timings.predict_ms) == (
        200,
        "end_token",
        60,
    )
    assert (tokens(second), second.outcome) == ([(23, "'", 5), (76, "\\n", 6)], "cancelled")


def test_as_jsonl_it_reads_the_same():
    messages = FIXTURES["server-today.log"].split("0.01.")[1:]
    lines = [
        json.dumps({"type": "log", "time": 1, "level": "debug", "msg": m[10:]}) for m in messages
    ]
    assert essence(read("\n".join(lines))) == essence(read(FIXTURES["server-today.log"]))


def test_without_its_start_the_earlier_tokens_are_missing_and_the_rest_still_placed():
    text = FIXTURES["server-today.log"]
    first, _ = read(text[text.index("0.01.111") + 30 :].replace("0.01.112", "\n0.01.111", 1))[::-1]
    assert tokens(first)[2:] == [(472, "\n   ", 129), (2, None, 130)]
    assert first.missing == 2


@pytest.mark.parametrize("name", ["response-2023.json", "stream-2023.txt"])
def test_saved_responses_from_2023(name):
    [generation] = read(FIXTURES[name])
    assert tokens(generation) == [(None, " O", 5), (None, "ak", 6)]
    assert [token.prob for token in generation.tokens] == [0.5, 0.375]
    assert (generation.model, generation.prob_kind, generation.stop_cause) == (
        "elm",
        "sampler",
        "max_tokens",
    )


def test_an_empty_list_of_probabilities_is_explained():
    body = json.loads(FIXTURES["response-2023.json"]) | {"completion_probabilities": []}
    [generation] = read(json.dumps(body))
    assert (generation.missing, generation.answer_text) == (2, " Oak")
    assert "returned an empty list" in generation.notes[0]


def test_a_logged_request_and_its_response_are_one_and_escapes_are_decoded_once():
    def logged(message, **fields):
        return json.dumps({"timestamp": 1, "level": "VERB", "msg": message, **fields}) + "\n"

    response = json.loads(FIXTURES["response-2023.json"]) | {"prompt": "a\\n"}
    lone, whole = read(
        logged("request", request=json.dumps({"prompt": 'Bot: \\\n"', "api_key": "sesame"}))
        + logged("data stream", to_send=f"data: {json.dumps(response)}\n\n")
        + logged("request", request=json.dumps({"prompt": "a\\n"}))
    )
    assert (lone.prompt_text, whole.prompt_text, len(whole.tokens)) == ('Bot: \\\n"', "a\\n", 2)
    assert (lone.runtime.n_ctx, b"sesame" in to_json(lone)) == (512, False)


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def wrapped(width, window=None):
    def rows(line):
        parts = [line[at : at + width] for at in range(0, len(line), width)] or [""]
        return (
            "".join(p.ljust(window) for p in parts).rstrip()
            if window and parts[1:]
            else "\n".join(parts)
        )

    return each_line(rows)


def docker_entries(line):
    """Docker cuts a long line into several."""
    parts = [f"{line}\n"[at : at + 100] for at in range(0, len(line) + 1, 100)]
    entry = {"stream": "stderr", "time": "2026-01-02T03:04:05.123456789Z"}
    return "\n".join(json.dumps({"log": part} | entry, separators=(",", ":")) for part in parts)


VARIANTS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "coloured": each_line(lambda line: f"\x1b[1;32m{line}\x1b[0m"),
    "prose": lambda text: f"# Garbled [again]\n\nIt's {{odd}}:\n```text\n{text}```\n\nAny ideas?\n",
    "quoted": each_line(lambda line: f"> {line}"),
    "indented": lambda text: textwrap.indent(text, "    "),
    "compose": each_line(lambda line: f"llama-1  | {line}"),
    "docker -t": each_line(lambda line: f"2026-01-02T03:04:05.123456789Z {line}"),
    "journald": each_line(lambda line: f"Jan 02 03:04:05 box llama-server[812]: {line}"),
    "Docker's file": each_line(docker_entries),
    "trailing spaces": each_line(lambda line: f"{line}  "),
    "router": each_line(lambda line: f"[42027] {line}"),
    "wrapped at 60": wrapped(60),
    "wrapped at 80": wrapped(80),
    "wrapped at 91": wrapped(91),
    "wrapped, then compose": lambda text: VARIANTS["compose"](wrapped(80)(text)),
    "wrapped, then trailing spaces": lambda text: VARIANTS["trailing spaces"](wrapped(80)(text)),
    "in a narrow pane": wrapped(80, 166),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", FIXTURES)
def test_a_log_as_people_have_it_reads_like_a_clean_one(name, variant):
    assert essence(read(VARIANTS[variant](FIXTURES[name]))) == essence(read(FIXTURES[name]))


def test_no_break_spaces_are_spaces_unless_they_are_a_tokens_own():
    text = FIXTURES["main.log"]
    assert essence(read(text.replace(" ", "\xa0"))) == essence(read(text))
    assert read(text.replace("' O'", "'\xa0O'"))[0].tokens[0].text == "\xa0O"


def test_two_servers_in_one_log_are_kept_apart():
    lines = FIXTURES["server-2024-json.log"].splitlines()
    text = "".join(f"a-1  | {line}\nb-1  | {line}\n" for line in lines)
    first, second = essence(read(FIXTURES["server-2024-json.log"]))
    assert essence(read(text)) == [first, first, second, second]


def test_ids_follow_from_the_content_and_like_requests_get_their_own():
    text = FIXTURES["stream-2023.txt"]
    ids = [generation.id for generation in read(text * 2)]
    assert ids[:1] == [generation.id for generation in read(text)] != ids[1:]


def test_a_bad_or_newer_export_is_skipped_with_its_reason():
    good = make_generation()
    line, reader = to_json(good).decode(), LogReader()
    edits = [('"format":1', '"format":2'), ('"index":0', '"hex":"zz","index":0'), ("}]}", "")]
    text = "\n".join(
        [*(line.replace(*edit) for edit in edits), json.dumps(json.loads(line), indent=1)]
    )
    assert read(text, reader) == [good]
    assert [reason[:22] for reason in reader.report.skipped] == [
        "an export from a newer",
        "an exported record wit",
        "JSON that is cut off o",
    ]


LINES = [line for text in FIXTURES.values() for line in text.splitlines(keepends=True)]
NOISE = st.sampled_from(
    ["", "0", "999999999", "-1", "'", '"', "\\", "{", "]", "\n", "\udcff", "null", "²"]
)
DAMAGED = st.builds(
    lambda line, at, cut, noise: line[: at % len(line)] + noise + line[at % len(line) + cut :],
    st.sampled_from(LINES),
    st.integers(0, 400),
    st.integers(0, 4),
    NOISE,
)


@given(st.lists(st.sampled_from(LINES) | DAMAGED, max_size=40))
def test_any_jumble_gives_sound_records(lines):
    for generation in read("".join(lines)):
        generation = replace(generation, findings=diagnose(generation))
        assert from_json(to_json(generation)) == generation
        assert [token.index for token in generation.tokens] == list(range(len(generation.tokens)))


def test_a_log_is_linked_and_judged_as_live_traffic_is():
    def request(ids, answer):
        listed = "".join(f"' w{id} ({id})', " for id in ids)
        return (
            f"[Debug: Dump Raw Input Tokens, format: 6]\n{listed}\n"
            "[Debug: n_past=0 Context Size = 0]\n"
            f"Generating (1 / 1 tokens) [( w{answer} <{answer}> 90.00%)]\n"
        )

    log = request(range(400), 400) + request(range(900, 950), 7) + request(range(420), 8)
    first, other, second = read(log)
    assert (second.continues, second.turn, other.turn) == (first.id, 2, 1)
    [miss] = second.findings
    assert (miss.reason, miss.other, miss.evidence["unchanged"]) == ("evicted", other.id, 401)
