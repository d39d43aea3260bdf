"""Find a cycle in the answer.

The search runs on words and not on tokens, so that it works for a log without tokens, and a
number is one unit however it was split. Copies may differ only in white space and in numbers
that count up by one: rows that differ in anything else are what tables and JSON look like.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from npast.analysis.findings.case import Case, known
from npast.record import Finding

# A loop has at least so many copies, and so many bytes in all without white space. A model that
# stops by itself was often asked to repeat, above all in code and data, so that takes more.
ENDLESS = ((4, 120), (3, 240))
PROSE = ((7, 120), (3, 600))
DATA = ((12, 600),)
# With fewer letters to each counter, it is a sequence such as "Day 1, Day 2".
LETTERS_PER_COUNTER = 14
DRY, PENALTY = 0.8, 1.1  # The settings that end most loops.

# A unit is an ASCII word, a number, or one other character: some scripts do not space words.
_UNIT = re.compile(r"[A-Za-z]{1,24}|[0-9]{1,9}|\S")
_GRAM = 4


class Cycle(NamedTuple):
    """Units from `start` to `end` repeat every `period`."""

    start: int
    end: int
    period: int

    @property
    def copies(self) -> int:
        return (self.end - self.start) // self.period


def repetition_loop(case: Case) -> Finding | None:
    answer = case.answer
    units = _UNIT.findall(answer.text)
    unfinished = case.generation.finish_reason not in ("stop", "tool_calls")
    loops = (cycle for cycle in _cycles(units) if _is_loop(units, cycle, unfinished))
    if not (loop := max(loops, key=lambda cycle: cycle.end - cycle.start, default=None)):
        return None
    second = loop.start + loop.period
    start, end = (_offset(answer.text, unit) for unit in (second, second + loop.period))
    index, following = answer.token_at(start), answer.token_at(end)
    tokens = None if index is None or following is None else max(following - index, 1)
    size = f"{tokens}-token" if tokens else f"{end - start}-character"
    to_end = _reaches_end(units, loop)
    return Finding(
        code="repetition_loop",
        token_index=index,
        message=f"The answer loops: one {size} passage comes {loop.copies} times in a row"
        f"{', with only its number changing' if _counters(units, loop) else ''}"
        f"{', up to the end' if to_end else ''}.",
        remedy=_remedy(case),
        evidence=known(copies=loop.copies, period_tokens=tokens, to_end=to_end),
        excerpt=answer.excerpt(start, end),
    )


def _remedy(case: Case) -> str:
    settings, names = case.generation.settings, case.controls
    if (settings.repeat_penalty or 1) >= PENALTY:
        has_dry = "dry" in names.against_loops and (settings.dry_multiplier or 0) < DRY
        return (
            f"Set {names.dry_multiplier} {DRY}, or raise the temperature."
            if has_dry
            else "Raise the temperature."
        )
    if (settings.dry_multiplier or 0) >= DRY:
        return f"Set {names.repeat_penalty} {PENALTY}, or raise the temperature."
    return f"Set {names.against_loops}, or raise the temperature."


def _offset(text: str, unit: int) -> int:
    found = next(islice(_UNIT.finditer(text), unit, None), None)
    return found.start() if found else len(text)


def _cycles(units: list[str]) -> Iterator[Cycle]:
    """Yield each stretch that repeats at least once, in one pass.

    The period is a guess, the distance to where the last few units came before. It holds until a
    unit breaks it. A wrong guess soon breaks, at the very units that tell the true period.
    """
    seen: dict[tuple[str, ...], int] = {}
    period = since = 0
    grams = zip(*(units[i:] for i in range(_GRAM)), strict=False)
    for index, gram in enumerate(grams, _GRAM - 1):
        if not (period and _follows(units[index - period], gram[-1])):
            if period and index - since >= period:
                yield _widen(units, since, index, period)
            period, since = index - seen.get(gram, index), index
        seen[gram] = index
    if period and len(units) - since >= period:
        yield _widen(units, since, len(units), period)


def _widen(units: list[str], since: int, end: int, period: int) -> Cycle:
    """Add what repeated before the period was guessed. The bound keeps the search linear."""
    start = since - period
    floor = max(start - 2 * period - _GRAM, 0)
    while start > floor and _follows(units[start - 1], units[start - 1 + period]):
        start -= 1
    return Cycle(start, end, period)


def _follows(earlier: str, later: str) -> bool:
    if earlier == later:
        return True
    return earlier.isdecimal() and later.isdecimal() and int(later) == int(earlier) + 1


def _is_loop(units: list[str], cycle: Cycle, unfinished: bool) -> bool:
    copy = "".join(units[cycle.start : cycle.start + cycle.period])
    size = cycle.copies * len(copy.encode(errors="surrogateescape"))
    letters = sum(map(str.isalpha, copy))
    endless = unfinished and _reaches_end(units, cycle)
    sizes = ENDLESS if endless else PROSE if letters >= 0.8 * len(copy) else DATA
    if not any(cycle.copies >= copies and size >= least for copies, least in sizes):
        return False
    if letters < LETTERS_PER_COUNTER * _counters(units, cycle):
        return False
    # Rows of zeros are data, unless they never end. Bare punctuation is `degenerate_output`.
    return bool(letters) or (endless and any(map(str.isdecimal, copy)))


def _counters(units: list[str], cycle: Cycle) -> int:
    last = range(cycle.end - cycle.period, cycle.end)
    return sum(units[index] != units[index - cycle.period] for index in last)


def _reaches_end(units: list[str], cycle: Cycle) -> bool:
    # A cut can leave half a word or half a character.
    return len(units) - cycle.end <= _GRAM
