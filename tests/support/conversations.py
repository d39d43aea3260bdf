"""Made-up conversations, as the linker leaves them."""

import re
from array import array
from itertools import accumulate, pairwise

from npast.record import Piece, Pieces, Prompt, Segment, Timings, Token
from tests.support.records import START_NS, make_generation

_IDS, _TABLE = {}, {}


def _codes(text):
    for word in re.findall(r"<\w*>|\s?\w+|\W", text):
        if word not in _IDS:
            id = _IDS[word] = len(_IDS)
            _TABLE[id] = Piece(id=id, text=word, special=word.startswith("<") and len(word) > 1)
        yield _IDS[word]


def turn(number, messages, answer="Done.", name="talk", cached=0, prompt_ms=10.0, **fields):
    """`messages` are pairs of a role and its text."""
    parts = [array("i", _codes(f"<{role}>{text}<end>")) for role, text in messages]
    parts.append(array("i", _codes("<assistant>")))
    kinds = [role for role, _ in messages] + ["assistant"]
    bounds = list(accumulate(map(len, parts), initial=0))
    segments = (
        Segment(kind=kind, start=start, end=end)
        for kind, (start, end) in zip(kinds, pairwise(bounds), strict=True)
    )
    pieces = Pieces(array("i", b"".join(map(bytes, parts))), _TABLE)
    start_ns = fields.pop("start_ns", START_NS + number * 10**10)
    values = {
        "id": f"{name}-{number}",
        "operation": "chat",
        "client": "agent/1",
        "conversation": name,
        "turn": number,
        "continues": f"{name}-{number - 1}" if number > 1 else None,
        "new_role": messages[-1][0],
        "new_text": messages[-1][1][:120],
        "start_ns": start_ns,
        "end_ns": start_ns + round((prompt_ms + 25) * 1e6),
        "timings": Timings(queue_ms=5.0, prompt_ms=prompt_ms, predict_ms=20.0),
        "prompt": Prompt(count=len(pieces), cached=cached, tokens=pieces, segments=tuple(segments)),
        "tokens": [
            Token(index=at, id=id, text=_TABLE[id].text) for at, id in enumerate(_codes(answer))
        ],
    }
    return make_generation(**values | fields)


def tool_loop(turns, slow=None, name="talk", padding="", **fields):
    """In the turn `slow`, the system prompt changes and nothing is cached."""
    history, cached = [("user", f"Fix {name}.")], 0
    for number in range(1, turns + 1):
        day = "Tuesday" if slow and number >= slow else "Monday"
        messages = [("system", f"You are an agent. Today is {day}.{padding}"), *history]
        own = {"cached": 0, "prompt_ms": 4000.0} if number == slow else {"cached": cached}
        made = turn(number, messages, f"read file{number}", name, **own | fields)
        yield made
        cached = made.prompt.count
        history += [("assistant", f"read file{number}"), ("tool", f"text of file{number}")]
