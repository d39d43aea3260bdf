"""Decide whether a response can have come from a task's tokens."""

import re
from enum import Enum
from typing import NamedTuple

from npast.protocol.json_access import decode
from npast.protocol.llama_server.answer import Answer
from npast.record import Token
from npast.sources.tap.tasks import EngineTask

_WORD = re.compile(r"[A-Za-z0-9_]+")


class Agreement(Enum):
    NO = 0
    POSSIBLE = 1  # Only if a chat parser took something out, or the answer is not yet whole.
    UP_TO_A_STOP = 2
    VERBATIM = 3


class Spellings(NamedTuple):
    """The text of some tokens with and without special ones, since a response may show either."""

    shown: str
    hidden: str


def spell_out(tokens: list[Token]) -> Spellings:
    shown = b"".join([token.data for token in tokens])
    hidden = b"".join([token.data for token in tokens if not token.special])
    return Spellings(*(_valid(data.decode(errors="ignore")) for data in (shown, hidden)))


def has_its_counts(answer: Answer, task: EngineTask) -> bool:
    slot = answer.generation.slot
    if slot is not None and task.slot is not None and slot != task.slot:
        return False
    if answer.count is None:
        return bool(task.tokens) or not answer.begun
    return task.certain <= answer.count and (task.cut or answer.count <= len(task.tokens))


def agreement(answer: Answer, spellings: Spellings) -> Agreement:
    if answer.withholds_text:
        return Agreement.POSSIBLE
    texts = {kind: _valid(text) for kind, text in answer.texts_by_kind.items()}
    content, stops = texts.get("content", ""), answer.generation.settings.stop
    if texts.keys() <= {"content"}:
        rests = [spelled[len(content) :] for spelled in spellings if spelled.startswith(content)]
        if answer.final and "" in rests:
            return Agreement.VERBATIM
        if any(_begins_stop(rest, stops) for rest in rests):
            return Agreement.UP_TO_A_STOP
        if answer.generation.operation != "chat":  # No parser stands between, so bytes are exact.
            return Agreement.POSSIBLE if rests and not answer.final else Agreement.NO
    # A parser may write a tool's arguments anew, and keep only their words.
    parts = _words(decode(texts.pop("arguments", ""))) + list(texts.values())
    held = all(any(part in spelled for spelled in spellings) for part in parts)
    return Agreement.POSSIBLE if held else Agreement.NO


def _valid(text: str) -> str:
    """Drop replacement characters: the server replaces, or holds back, what is not UTF-8."""
    return text.replace("\ufffd", "")


def _begins_stop(rest: str, stops: tuple[str, ...]) -> bool:
    return bool(rest) and any(rest.startswith(s) or s.startswith(rest) for s in stops if s)


def _words(arguments: object) -> list[str]:
    values = arguments.values() if isinstance(arguments, dict) else ()
    plain = [str(value) for value in values if type(value) in (str, int)]
    return _WORD.findall(" ".join(plain))
