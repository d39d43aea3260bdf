"""Make a real engine write tool calls, which no grammar may force in a request that has tools.

The fast model gets whole phrases as tokens. A bias orders them, and a penalty lets each come once.
"""

from itertools import pairwise
from pathlib import Path

from tests.support.fast_model import OWN_VOCABULARY, fast_model

TEMPLATE = Path(__file__).parents[1] / "web/proxy/chat.jinja"
ARGUMENTS = ("-fa", "on", "--jinja", "--chat-template-file", TEMPLATE)
FILES = tuple(f"part{number}.py" for number in range(12))
OPEN, CLOSE = "<tool_call>", "</tool_call>"
READ, UNKNOWN = '\n{"name": "read_file", "arguments": ', '\n{"name": "erase", "arguments": '
BROKEN, MISTYPED = "{'path': oops}}\n", '{"path": "a.py", "lines": 700}}\n'
THINK, THOUGHT, DONE_THINKING = "<think>", "\nThe files will tell.\n", "</think>"
ANSWERS = (
    "The parser is in the second file, and its tests are beside it.",
    "I found nothing wrong there, so the fault must lie in the caller.",
    "Yes, that is right.",
    "To call a tool, I would write `<tool_call>` and then its JSON.",
)
_PATHS = tuple(f'{{"path": "{name}"}}}}\n' for name in FILES)
PHRASES = (OPEN, CLOSE, READ, UNKNOWN, BROKEN, MISTYPED, THINK, THOUGHT, DONE_THINKING)
PHRASES += ANSWERS + _PATHS
_END, _NEW_LINE = 2, 198

SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "lines": {"type": "integer", "multipleOf": 3}},
    "required": ["path"],
}
FUNCTION = {"name": "read_file", "description": "Read a file.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]


def model(recurrent=False):
    """Left alone it reads the first file, since Anthropic's route passes on no bias."""
    habit = tuple(pairwise((_NEW_LINE, *_ids(reading(0)))))
    return fast_model(phrases=PHRASES, habit=habit, recurrent=recurrent)


def _ids(phrases):
    return [*(OWN_VOCABULARY + PHRASES.index(phrase) for phrase in phrases), _END]


def reading(number):
    return OPEN, READ, _PATHS[number], CLOSE


def saying(*phrases):
    """The fields of a request whose answer is these."""
    return {
        "logit_bias": {str(id): 1000 - 50 * place for place, id in enumerate(_ids(phrases))},
        "presence_penalty": 900,
        "repeat_last_n": len(phrases),
        "temperature": 0,
    }
