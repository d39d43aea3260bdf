"""Two generations compared, as `npast diff` prints them."""

from collections.abc import Iterator, Sequence

from npast.analysis.branches import aligned
from npast.analysis.compare import FirstDifference, compare, verdict
from npast.record import Generation, Piece, spell
from npast.terminal import results, words
from npast.terminal.screen import Screen
from npast.terminal.tokens import TokenTable

_TOKENS, _CHARACTERS = 12, 48  # Shown on each side of a parting.


def difference(screen: Screen, a: Generation, b: Generation) -> Iterator[str]:
    found, (a, b) = compare(a, b), aligned(a, b)
    sides = {"A": a, "B": b}
    for letter, generation in sides.items():
        yield f"{screen.paint(letter, 'bold')}  {results.title(generation)}"
    yield ""
    agreed = "  no difference is recorded" if found.doubts else "  the same"
    yield screen.paint("Settings", "bold") + ("" if found.differences else agreed)
    width = max((len(one.name) for one in found.differences), default=0)
    for one in found.differences:
        absent = "not set" if one.name.startswith("settings.") else "not recorded"
        first, second = (absent if v is None else words.value(v) for v in (one.a, one.b))
        yield f"  {one.name:<{width}}  {first} → {second}"
    for doubt in found.doubts:
        yield from screen.paragraph(doubt, "yellow")

    yield f"{screen.paint('Prompts', 'bold')}   {_plainly(found.prompt, a, b)}"
    for letter, generation in sides.items():
        yield from _around(
            screen, letter, found.prompt, generation.prompt.tokens, generation.prompt_text
        )
    for edit in found.prompt_edits[1:]:
        yield f"  and at line {edit.line:,}: {words.quote(edit.a)} → {words.quote(edit.b)}"
    yield f"{screen.paint('Answers', 'bold')}   {_plainly(found.output, a, b)}"
    for letter, generation in sides.items():
        yield from _around(screen, letter, found.output, generation.tokens, generation.answer_text)
    if (index := found.output.index) is not None:
        yield ""
        yield "   " + TokenTable(screen, a).heading()
        for letter, generation in sides.items():
            for token in generation.tokens[index : (found.output.last_index or index) + 1]:
                yield f"  {letter}{TokenTable(screen, generation).line(token)}"


def _plainly(parting: FirstDifference, a: Generation, b: Generation) -> str:
    return verdict(parting, a, b).removeprefix("are ")


def _around(
    screen: Screen, letter: str, parting: FirstDifference, pieces: Sequence[Piece], text: str
) -> Iterator[str]:
    if (at := parting.index) is not None:
        before, after = spell(pieces[max(at - _TOKENS, 0) : at]), spell(pieces[at : at + _TOKENS])
    elif (at := parting.character) is not None:
        before, after = text[max(at - _CHARACTERS, 0) : at], text[at : at + _CHARACTERS]
    else:
        return
    rest = screen.paint(words.quote(after), "bold") if after else "(ends here)"
    yield f"  {letter}  {screen.paint(words.quote(before), 'dim')} ▸ {rest}"
