"""Settings from the environment, as both the commands and `instrument` read them."""

import click
import pytest
from click.testing import CliRunner

import npast
from npast.cli.flags import recording_flags
from npast.pipeline.options import CONTENT_VARIABLE, default_content

VARIABLES = [CONTENT_VARIABLE, "NPAST_CONTENT"]


def parsed(*arguments):
    command = click.command()(recording_flags()(lambda options: options))
    result = CliRunner().invoke(command, arguments, standalone_mode=False, catch_exceptions=False)
    return result.return_value


@pytest.mark.parametrize("variable", VARIABLES)
@pytest.mark.parametrize(
    ("values", "content", "warns"),
    [
        (["", " ", "1", "True", "on", "SPAN_ONLY", "span-and-event"], True, False),
        (["0", "false", "OFF", "none", "no", "NO_CONTENT", " NO-CONTENT\r"], False, False),
        (["disabled", "flase", '"true"', "2"], False, True),
    ],
)
def test_content_is_on_only_for_a_value_that_says_so(
    monkeypatch, caplog, variable, values, content, warns
):
    for value in values:
        monkeypatch.setenv(variable, value)
        assert [default_content(), parsed().content, parsed("--content").content] == [content] * 3
        assert not parsed("--no-content").content
    assert [variable in message for message in caplog.messages] == [True] * warns


def test_span_prompt_comes_from_the_flag_or_else_the_variable(monkeypatch):
    for value, extent in (("", "none"), ("EVENT_ONLY", "none"), ("true", "full")):
        monkeypatch.setenv(CONTENT_VARIABLE, value)
        assert parsed().span_prompt == extent
    monkeypatch.setenv("NPAST_SPAN_PROMPT", "NEW")
    assert (parsed().span_prompt, parsed("--span-prompt", "none").span_prompt) == ("new", "none")


def test_instrument_reads_span_prompt(llama, otlp, monkeypatch):
    monkeypatch.setenv("NPAST_SPAN_PROMPT", "some")
    with pytest.raises(ValueError, match="NPAST_SPAN_PROMPT must be full, new or none"):
        npast.instrument()
    monkeypatch.setenv("NPAST_SPAN_PROMPT", "New")
    npast.instrument()
    try:
        llama("The capital of France is", max_tokens=1)
        llama("The capital of Peru is", max_tokens=1)
    finally:
        npast.uninstrument()
    texts = ["".join(event["prompt.texts"]) for event in otlp.events("prompt")]
    assert texts == ["The capital of France is", " Peru is"]
