"""Requests for every route, and for each way in which llama-server's API hides tokens."""

from pathlib import Path

# A template with tools and reasoning, and tokens for infill, which the demo model lacks.
ABILITIES = [
    *("--jinja", "--chat-template-file", Path(__file__).with_name("chat.jinja")),
    "--override-kv",
    ",".join(
        f"tokenizer.ggml.fim_{n}_token_id=int:{i}" for i, n in enumerate(("pre", "suf", "mid"), 3)
    ),
]
USER = [{"role": "user", "content": "Say hello."}]
SAME = {"temperature": 0, "cache_prompt": False}
SPLIT_TEXT = "a 🦙 鐵道 b"
SPLIT = SAME | {"grammar": f'root ::= "{SPLIT_TEXT}"'}
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
TOOL = {
    "type": "function",
    "function": {"name": "weather", "description": "Rain?", "parameters": CITY},
}
CHAT = "/v1/chat/completions"

HIDING = {
    "chat stream": (CHAT, SAME | {"messages": USER, "stream": True, "max_tokens": 60}),
    "chat stream, split characters": (CHAT, SPLIT | {"messages": USER, "stream": True}),
    "completion stream, split characters": ("/completion", SPLIT | {"prompt": "x", "stream": True}),
    "whole chat, split characters": (CHAT, SPLIT | {"messages": USER}),
    "whole completion, split characters": ("/completion", SPLIT | {"prompt": "x"}),
    "chat stream, held back": (
        CHAT,
        SAME
        | {
            "messages": USER,
            "stream": True,
            "stop": ["two three five"],
            "grammar": 'root ::= "one two three four"',
        },
    ),
    "completion stream, held back": (
        "/completion",
        SAME | {"prompt": "1, 2, 3,", "stream": True, "stop": [", 5, 7"], "n_predict": 14},
    ),
    "completion stream, stopped": (
        "/completion",
        SAME | {"prompt": "1, 2, 3,", "stream": True, "stop": [", 6"]},
    ),
    "whole completion, stopped": ("/completion", SAME | {"prompt": "1, 2, 3,", "stop": [", 6"]}),
}
_SHORT = SAME | {"max_tokens": 6}
_ROUTES = {
    "/completion": _SHORT | {"prompt": "1, 2, 3,"},
    "/completions": _SHORT | {"prompt": [504, 3575, 282]},
    "/infill": _SHORT | {"input_prefix": "def f(", "input_suffix": "):"},
    "/v1/completions": _SHORT | {"prompt": "1, 2, 3,"},
    CHAT: _SHORT | {"messages": USER},
    "/chat/completions": _SHORT | {"messages": USER, "tools": [TOOL]},
    "/v1/responses": SAME
    | {"input": "Say hello.", "instructions": "Be brief.", "max_output_tokens": 6},
    "/v1/messages": _SHORT | {"messages": USER, "system": "Be brief."},
}
ROUTES = {
    f"{path}{' stream' * stream}": (path, body | {"stream": stream})
    for path, body in _ROUTES.items()
    for stream in (False, True)
}
# This small model calls a tool only when it has just seen how.
_CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "weather", "arguments": '{"city": "Oslo"}'},
}
_EXAMPLE = [*USER, {"role": "assistant", "tool_calls": [_CALL]}]
TOOL_CALL = SAME | {"messages": [*_EXAMPLE, *_EXAMPLE, *USER], "tools": [TOOL], "max_tokens": 60}
TOOL_CALL["tool_choice"] = "required"
REASONING = SAME | {"messages": USER, "grammar": r'root ::= "<think>\nhm so\n</think>\n\nHi there"'}
