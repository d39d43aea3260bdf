"""The markers that common chat templates put around turns, reasoning and tool calls."""

import re
from typing import NamedTuple


class Family(NamedTuple):
    name: str
    question: str  # Opens the user's turn.
    answer: str  # Opens the model's turn.
    roles: tuple[str, ...]  # Each opens some turn.
    ends: tuple[str, ...]


FAMILIES = (
    Family(
        "ChatML", "<|im_start|>user", "<|im_start|>assistant", ("<|im_start|>",), ("<|im_end|>",)
    ),
    Family(
        "Llama 3",
        "<|start_header_id|>user<|end_header_id|>",
        "<|start_header_id|>assistant<|end_header_id|>",
        ("<|start_header_id|>",),
        ("<|eot_id|>", "<|eom_id|>"),
    ),
    Family(
        "Llama 4",
        "<|header_start|>user<|header_end|>",
        "<|header_start|>assistant<|header_end|>",
        ("<|header_start|>",),
        ("<|eot|>", "<|eom|>"),
    ),
    Family(
        "Gemma",
        "<start_of_turn>user",
        "<start_of_turn>model",
        ("<start_of_turn>",),
        ("<end_of_turn>",),
    ),
    Family("Mistral or Llama 2", "[INST]", "[/INST]", ("[INST]", "[/INST]"), ()),
    Family(
        "Phi or Zephyr",
        "<|user|>",
        "<|assistant|>",
        ("<|user|>", "<|assistant|>", "<|system|>", "<|observation|>"),
        ("<|end|>",),
    ),
    Family("DeepSeek", "<｜User｜>", "<｜Assistant｜>", ("<｜User｜>", "<｜Assistant｜>"), ()),
    Family(
        "Command R",
        "<|START_OF_TURN_TOKEN|><|USER_TOKEN|>",
        "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
        ("<|START_OF_TURN_TOKEN|>",),
        ("<|END_OF_TURN_TOKEN|>",),
    ),
    Family(
        "Granite",
        "<|start_of_role|>user<|end_of_role|>",
        "<|start_of_role|>assistant<|end_of_role|>",
        ("<|start_of_role|>",),
        (),
    ),
)
# Not in FAMILIES: its markers also separate the channels of one answer, so they are no leak.
HARMONY = Family(
    "gpt-oss", "<|start|>user<|message|>", "<|start|>assistant", ("<|start|>",), ("<|end|>",)
)
# Not in FAMILIES either: its template may end one turn of the model twice.
GEMMA_4 = Family("Gemma 4", "<|turn>user", "<|turn>model", ("<|turn>",), ("<turn|>",))
FAMILY_OF = {marker: family for family in FAMILIES for marker in family.roles + family.ends}
# Templates of every kind, plain "User:" ones too, close an answer with one of these.
END_TEXTS = (
    "</s>",
    "<eos>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|end_of_turn|>",
    "<｜end▁of▁sentence｜>",
)
BOS_TEXTS = frozenset(
    (
        "<s>",
        "<bos>",
        "<|begin_of_text|>",
        "<|startoftext|>",
        "<BOS_TOKEN>",
        "<｜begin▁of▁sentence｜>",
    )
)
# How each part opens and closes. One that only the end token closes has no second entry.
REASONING = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel|>analysis", "<|end|>"),
    ("<|channel>thought", "<channel|>"),
    ("<seed:think>", "</seed:think>"),
)
TOOL_CALLS = (
    ("<tool_call>", "</tool_call>"),
    ("<function=", "</function>"),
    ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"),
    (" to=functions.", "<|call|>"),
    ("<|tool_call>", "<tool_call|>"),
    ("<|START_ACTION|>", "<|END_ACTION|>"),
    ("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
    ("<|tool_call_start|>", "<|tool_call_end|>"),
    ("<minimax:tool_call>", "</minimax:tool_call>"),
    ("<seed:tool_call>", "</seed:tool_call>"),
    ("<|tool_call|>", None),
    ("[TOOL_CALLS]", None),
    ("<|python_tag|>", None),
)


def any_of(*markers: str) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, markers)))


_ROLES = {family: any_of(*family.roles) for family in FAMILIES}
_ANY_ROLE = any_of(*(role for family in FAMILIES for role in family.roles))
_LABEL = re.compile(r"(?:### )?\w[\w ]{0,30}:")
_LABELLED = re.compile(r"^(?:#{1,3} )?[^\W\d_a-z]\w{0,15}(?: \w{1,15})?:", re.MULTILINE)
_QUESTION_TAGS = "<user_query>", "<query>", "<question>"
_LONGEST_QUESTION = 4096
_USER_LABEL = re.compile(r"\n(?:### )?(?:user|human|you|instruction):", re.IGNORECASE)


def last_question(prompt: str) -> str | None:
    """Find the user's last turn, if this is a chat. The end of a long prompt is enough."""
    for family in (*FAMILIES, HARMONY, GEMMA_4):
        if (start := prompt.rfind(family.question)) >= 0:
            start += len(family.question)
            end = any_of(*family.roles, *family.ends, *END_TEXTS).search(prompt, start)
            return asked_in(prompt[start : end.start() if end else None]) or None
    return None if (asked := asked_in(prompt)) == prompt.strip() else asked or None


def asked_in(text: str) -> str:
    """Take the question out of a template, such as one with documents or a chat in plain text."""
    end = text[-_LONGEST_QUESTION:].rstrip()
    if (start := max(end.rfind(tag) for tag in _QUESTION_TAGS)) >= 0:
        return end[start:].partition(">")[2].partition("</")[0].strip()
    # A template ends with the label of the answer, and the label before that is the question's.
    rest, _, cue = end.rpartition("\n")
    if _LABEL.fullmatch(cue) and (labels := list(_LABELLED.finditer(rest))):
        said = [
            rest[one.end() : after].strip()
            for one, after in zip(labels, [*(one.start() for one in labels[1:]), None], strict=True)
        ]
        return next(filter(None, reversed(said)), text.strip())
    return text.strip()


def earlier_answers(prompt: str) -> list[tuple[int, int]]:
    """Find the start and end of each finished answer, without the template's own markers."""
    # A plain transcript ends with the name of who speaks next.
    label = prompt.rstrip().rpartition("\n")[2]
    first = _ANY_ROLE.search(prompt)
    if _LABEL.fullmatch(label) and (not first or f"\n{label}" in prompt[: first.start()]):
        return _turns(prompt, f"\n{label}", _USER_LABEL, ())
    if first is None:
        return []
    family = FAMILY_OF[first[0]]
    return _turns(prompt, family.answer, _ROLES[family], family.ends)


def _turns(
    prompt: str, opening: str, next_turn: re.Pattern[str], ends: tuple[str, ...]
) -> list[tuple[int, int]]:
    spans = []
    position = 0
    while (start := prompt.find(opening, position)) >= 0:
        start += len(opening)
        if not (following := next_turn.search(prompt, start)):
            break
        position = following.start()
        # The template wrote the last end marker. Any before it came with the answer.
        end = max((prompt.rfind(marker, start, position) for marker in ends), default=-1)
        spans.append((start, position if end < 0 else end))
    return spans
