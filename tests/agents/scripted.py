"""A real llama-server whose model follows a script, for a client that sends no logit bias.

Each answer is one token, and the model's favourite after a cue token. The chat template ends the
prompt with the cue that the newest `STEPnn` in a question or a tool's result names.
"""

import json
from contextlib import contextmanager

from tests.support import llama_server as real
from tests.support.fast_model import OWN_VOCABULARY, fast_model
from tests.support.puppet import TEMPLATE
from tests.support.servers import npast_server

_END = 2
_OPENING = "{%- if add_generation_prompt %}<|im_start|>assistant\n"
_CUE = """\
{%- set found = namespace(step=0) %}
{%- for message in messages if message.role != "assistant" and message.content %}
{%- for step in range(1, COUNT) if ("STEP" ~ (100 + step | int)) in message.content %}
{%- set found.step = step %}{% endfor %}{% endfor %}
{%- for message in messages[:1] + messages[-2:] if message.content %}
{%- for phrase, step in PHRASES if phrase in message.content %}
{%- set found.step = step %}{% endfor %}{% endfor %}
"""


def step(number):
    return f"STEP{100 + number}"


def calling(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@contextmanager
def scripted_server(folder, answers, by_phrase, *arguments):
    """`answers[0]` is for a prompt with no step. `by_phrase` has the steps of side requests."""
    cues = [f"<cue{number}>" for number in range(len(answers))]
    cue_ids = range(OWN_VOCABULARY, OWN_VOCABULARY + len(cues))
    habit = [(id, id + len(cues)) for id in cue_ids] + [(id + len(cues), _END) for id in cue_ids]
    model = fast_model(phrases=(*cues, *answers), habit=tuple(habit))
    choice = _CUE.replace("COUNT", str(len(cues)))
    choice = choice.replace("PHRASES", json.dumps(list(by_phrase.items())))
    text = TEMPLATE.read_text().replace(_OPENING, choice + _OPENING + "<cue{{ found.step }}>")
    (template := folder / "scripted.jinja").write_text(text)
    settings = "-fa", "on", "-c", 65_536, "--chat-template-file", template, "--alias", "local"
    command = real.command(model, *settings, *arguments)
    with npast_server("run", "--", *command, db=folder / "npast.db") as server:
        yield server
