"""The turn markers of common model families, and where a prompt holds earlier answers."""

import re
from typing import NamedTuple


class Family(NamedTuple):
    name: str
    answer: str  # Opens the model's turn.
    roles: tuple[str, ...]  # Each opens some turn.
    ends: tuple[str, ...]


FAMILIES = (
    Family("ChatML", "<|im_start|>assistant", ("<|im_start|>",), ("<|im_end|>",)),
    Family(
        "Llama 3",
        "<|start_header_id|>assistant<|end_header_id|>",
        ("<|start_header_id|>",),
        ("<|eot_id|>", "<|eom_id|>"),
    ),
    Family(
        "Llama 4",
        "<|header_start|>assistant<|header_end|>",
        ("<|header_start|>",),
        ("<|eot|>", "<|eom|>"),
    ),
    Family("Gemma", "<start_of_turn>model", ("<start_of_turn>",), ("<end_of_turn>",)),
    Family("Mistral or Llama 2", "[/INST]", ("[INST]", "[/INST]"), ()),
    Family(
        "Phi or Zephyr",
        "<|assistant|>",
        ("<|user|>", "<|assistant|>", "<|system|>", "<|observation|>"),
        ("<|end|>",),
    ),
    Family("DeepSeek", "<｜Assistant｜>", ("<｜User｜>", "<｜Assistant｜>"), ()),
    Family(
        "Command R",
        "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
        ("<|START_OF_TURN_TOKEN|>",),
        ("<|END_OF_TURN_TOKEN|>",),
    ),
    Family("Granite", "<|start_of_role|>assistant<|end_of_role|>", ("<|start_of_role|>",), ()),
)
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


def any_of(*markers: str) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, markers)))


_ROLES = {family: any_of(*family.roles) for family in FAMILIES}
_ANY_ROLE = any_of(*(role for family in FAMILIES for role in family.roles))
_LABEL = re.compile(r"(?:### )?\w[\w ]{0,30}:")
_USER_LABEL = re.compile(r"\n(?:### )?(?:user|human|you|instruction):", re.IGNORECASE)


def earlier_answers(prompt: str) -> list[tuple[int, int]]:
    """The start and end of each finished turn of the model, less the template's own markers."""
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
