"""The official client against `npast serve`."""

import json
import math

import openai
import pytest

QUESTION = "What is the capital of Italy? Answer in one sentence."
ITALY = {"model": "any", "messages": [{"role": "user", "content": QUESTION}], "temperature": 0}
FRANCE = {"model": "any", "prompt": "The capital of France is", "temperature": 0}
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
SPLIT = {"grammar": 'root ::= "a 🦙 鐵道 b"', "seed": 1}


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def test_chat_logprobs_are_the_recorded_ones(server, client):
    raw = client.chat.completions.with_raw_response.create(**ITALY, logprobs=True, top_logprobs=20)
    reply, generation = raw.parse(), server.record(raw)
    entries = reply.choices[0].logprobs.content
    assert "".join(entry.token for entry in entries) == reply.choices[0].message.content
    for entry, token in zip(entries, generation.tokens[:-1], strict=True):
        assert math.exp(entry.logprob) == pytest.approx(token.prob)
        assert len(entry.top_logprobs) == 20
    assert reply.usage.completion_tokens == len(generation.tokens)
    assert reply.model == client.models.list().data[0].id == "SmolLM2-135M-Instruct-Q8_0"


@pytest.mark.parametrize("extra", [{}, SPLIT])
def test_a_stream_says_what_the_whole_reply_says(client, extra):
    request = ITALY | {"logprobs": True, "extra_body": extra}
    whole = client.chat.completions.create(**request)
    *chunks, last = client.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    choices = [chunk.choices[0] for chunk in chunks]
    text = "".join(choice.delta.content or "" for choice in choices)
    entries = [entry for choice in choices for entry in choice.logprobs.content]
    assert text == whole.choices[0].message.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == text
    assert (choices[-1].finish_reason, last.usage.total_tokens) == (
        "stop",
        whole.usage.total_tokens,
    )


@pytest.mark.parametrize("stream", [False, True])
def test_completion_logprobs_leave_out_the_stop_string(client, stream):
    request = FRANCE | {"prompt": "1, 2, 3,", "stop": " 6", "logprobs": 2, "stream": stream}
    result = client.completions.create(**request)
    parts = [part.choices[0].logprobs for part in (result if stream else [result])]
    assert [token for part in parts for token in part.tokens] == list(" 4, 5,")
    assert [offset for part in parts for offset in part.text_offset] == list(range(8, 14))
    assert len(parts[0].top_logprobs[0]) == 2


def test_a_tool_call_can_be_made_and_answered(client):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
    forced = {"type": "function", "function": {"name": "weather"}}
    choice = client.chat.completions.create(**ITALY, tools=tools, tool_choice=forced).choices[0]
    [call] = choice.message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Oslo"}
    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain"}
    messages = [*ITALY["messages"], choice.message, result]
    reply = client.chat.completions.create(**ITALY | {"messages": messages, "max_tokens": 2})
    assert reply.usage.completion_tokens == 2


def test_todays_request_shapes_are_understood(server, client):
    raw = client.chat.completions.with_raw_response.create(
        model="any",
        messages=[
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Name a city."}]},
        ],
        response_format={"type": "json_schema", "json_schema": {"name": "c", "schema": CITY}},
        max_completion_tokens=30,
        temperature=None,
    )
    assert json.loads(raw.parse().choices[0].message.content) == {"city": "Oslo"}
    generation = server.record(raw)
    assert "system\nBe brief.<|im_end|>\n<|im_start|>user\nName a city." in generation.prompt_text
    assert generation.settings.max_tokens == 30


@pytest.mark.parametrize("stream", [False, True])
def test_an_oversized_prompt_names_both_sizes(client, stream):
    with pytest.raises(openai.BadRequestError, match=r"has 2000 tokens.* holds 1024") as raised:
        client.completions.create(**FRANCE | {"prompt": " a" * 2000}, stream=stream)
    assert raised.value.code == "context_length_exceeded"


def test_the_request_joins_its_callers_trace(server):
    headers = {"traceparent": f"00-{'c' * 32}-{'d' * 16}-01"}
    response = server.call("/v1/completions", FRANCE, headers=headers)
    assert response.headers["x-npast-trace-id"] == "c" * 32
    assert server.record(response).parent_span_id == "d" * 16


def test_upstreams_tokeniser_routes_work(server):
    ids = server.call("/extras/tokenize", {"input": " Paris"}).json
    assert ids == {"tokens": [7042]}
    assert server.call("/extras/detokenize", ids).json == {"text": " Paris"}
