import re
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from benchmarks.false_findings import false_findings, labelled
from npast.analysis.findings import CODES, RUN_CODE, diagnose
from npast.record import Divergence, Piece, Prompt, Runtime, Shift, Token, piece_text, to_json
from tests.support.records import make_generation, make_token

PARTS = [
    b"\n" * 9,
    b"\\" * 20,
    b"!?" * 30,
    b"\xf0",
    b"```",
    b"<|eot_id|>",
    b"<|im_start|>assistant",
    b"<|im_start|>",
    b"<think>",
    b"1",
    b" secret words again" * 4,
    b"",
]
PIECES = st.lists(st.sampled_from(PARTS), max_size=40)


@given(PIECES, PIECES, st.sampled_from(["stop", "length", None]), st.booleans())
@example([], [b" secret words again" * 4] * 20 + [b"<|eot_id|>", b"1"], "length", True)
def test_any_text_is_diagnosed_purely_and_only_excerpts_quote_it(asked, answered, reason, shifted):
    def fields(data):
        return dict(zip(("text", "hex"), piece_text(data), strict=True))

    generation = make_generation(
        prompt=Prompt(tokens=tuple(Piece(**fields(data)) for data in asked)),
        tokens=[make_token(index, **fields(data)) for index, data in enumerate(answered)],
        finish_reason=reason,
        shifts=[Shift()] * shifted,
    )
    before = to_json(generation)
    findings = diagnose(generation)
    assert (to_json(generation), diagnose(generation)) == (before, findings)
    assert findings or not shifted
    for finding in findings:
        assert finding.token_index is None or 0 <= finding.token_index < len(answered)
        assert not re.search("secret|eot_id", finding.message + finding.remedy)


def test_a_model_on_its_gpu_or_with_no_word_on_offload_is_no_fallback():
    for layers in (31, 4, None):
        runtime = Runtime(gpus=("Card",), gpu_layers=layers, gpu_build=True)
        assert diagnose(make_generation(runtime=runtime)) == []


def test_at_most_2_of_200_healthy_generations_get_a_finding():
    assert len(labelled(healthy=True)) >= 200
    assert len(false_findings()) <= 2


def test_no_two_checks_share_a_code():
    assert len(set(CODES)) == len(CODES)


def test_the_docs_explain_every_code():
    page = (Path(__file__).parents[3] / "docs/findings.md").read_text()
    assert sorted(re.findall(r"^### `(\w+)`", page, re.M)) == sorted([*CODES, RUN_CODE])


def test_a_cache_miss_counts_only_what_the_engine_got_to():
    def messages(outcome, processed):
        divergence = Divergence(index=10, previous_count=5000, shared_after=4900)
        prompt = Prompt(count=5000, cached=10, processed=processed, divergence=divergence)
        generation = make_generation(0, prompt=prompt, outcome=outcome, finish_reason=None)
        return [finding.message for finding in diagnose(generation)]

    assert messages("rejected", None) == messages("cancelled", 512) == []
    assert "4000 of 5000 tokens were processed" in messages("cancelled", 4010)[0]


def test_tokens_that_were_withheld_give_no_finding():
    withheld = [Token(index=index, missing=True) for index in range(40)]
    for count in (1, 2, 40):
        for cause in ("end_token", None):
            generation = make_generation(tokens=withheld[:count], text="Yes", stop_cause=cause)
            assert diagnose(generation) == []


@pytest.mark.parametrize("before", [0, 4090, 4096, 9000])
def test_a_finding_is_placed_exactly_however_far_into_an_answer(before):
    """The text is read in steps, and a character, a run or a loop can lie across two."""
    words = [f" w{index * index:x}q"[-4:].encode() for index in range(before)]
    words[1:3] = [b"\xc3", b"\xa9"][:before]
    for ending, code, offset in (
        ([b"\n"] * 20, "degenerate_output", 0),
        ([b" again", b" and", b" once", b" more"] * 40, "repetition_loop", 4),
    ):
        tokens = [
            Token(index=index, text=text, hex=hex)
            for index, (text, hex) in enumerate(map(piece_text, words + ending))
        ]
        [finding] = diagnose(make_generation(tokens=tokens))
        assert (finding.code, finding.token_index) == (code, before + offset)
