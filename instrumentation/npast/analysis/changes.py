"""What changed in a prompt since the turn before, message by message."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from itertools import accumulate, groupby
from os.path import commonprefix
from typing import Literal, NamedTuple

from msgspec import Struct

from npast.analysis.edits import Passage, edits, shortened
from npast.errors import UserError
from npast.record import Generation, SegmentKind, spell

What = Literal["kept", "added", "removed", "edited", "unknown"]

_MOST_LISTED = 4  # A longer run of added or removed messages is reported as one change.
_MOST_CHANGES = 60


class Change(Struct, kw_only=True, omit_defaults=True):
    """What became of one segment, or of several in a row."""

    what: What  # With content off, "unknown" is all from the first token that differs.
    kind: SegmentKind | None = None  # Absent if their kinds differ.
    segments: int
    tokens: int | None = None
    start: int | None = None  # Its first token in the later prompt, or the first that was edited.
    passages: list[Passage] = []


class Changes(Struct, kw_only=True, omit_defaults=True):
    """The changes since the turn before. They quote it, so only the store's owner may see them."""

    previous_id: str
    changes: list[Change]
    left_out: int = 0


class _Section(NamedTuple):
    kind: SegmentKind | None
    text: str
    start: int | None
    tokens: int | None


class _Fate(NamedTuple):
    """What became of one section."""

    what: What
    section: _Section
    before: str = ""


def since_the_turn_before(
    generation: Generation, get: Callable[[str], Generation]
) -> Changes | None:
    """Return `None` if `get` finds no earlier turn, or nothing is known of the prompts."""
    if not generation.continues:
        return None
    try:
        previous = get(generation.continues)
    except UserError:  # It was trimmed or deleted.
        return None
    segmented = all(g.prompt.segments and g.prompt.tokens for g in (previous, generation))
    old, new = _sections(previous, segmented), _sections(generation, segmented)
    if old[0].text and new[0].text:
        fates = list(_by_text(old, new, previous) if segmented else _as_one(old[0], new[0]))
    else:
        fates = list(_by_size(generation))
    runs = [run for _, alike in groupby(fates, lambda fate: fate.what) for run in _runs([*alike])]
    changes = [_change(run, generation) for run in runs[:_MOST_CHANGES]]
    left_out = len(runs) - len(changes)
    return Changes(previous_id=previous.id, changes=changes, left_out=left_out) if runs else None


def _sections(generation: Generation, segmented: bool) -> list[_Section]:
    prompt = generation.prompt
    parts = prompt.tokens.parts()

    def text(start: int, end: int | None) -> str:
        return b"".join(parts[start:end]).decode(errors="backslashreplace")

    if not segmented:
        return [_Section(None, prompt.text or text(0, None), None, prompt.count)]
    return [
        _Section(s.kind, text(s.start, s.end), s.start, s.end - s.start) for s in prompt.segments
    ]


def _as_one(old: _Section, new: _Section) -> Iterator[_Fate]:
    if not new.text.startswith(old.text):
        yield _Fate("edited", new, old.text)
        return
    yield _Fate("kept", old)
    if added := new.text[len(old.text) :]:
        count = new.tokens - old.tokens if new.tokens and old.tokens else None
        yield _Fate("added", _Section(None, added, None, count))


def _by_size(generation: Generation) -> Iterator[_Fate]:
    shared = generation.prompt.shared
    for segment in generation.prompt.segments if shared is not None else ():
        section = _Section(segment.kind, "", segment.start, segment.end - segment.start)
        yield _Fate("kept" if segment.end <= (shared or 0) else "unknown", section)


def _by_text(old: list[_Section], new: list[_Section], previous: Generation) -> Iterator[_Fate]:
    # Each prompt ends by opening the answer. The earlier answer should come back as it was written.
    new = new[:-1] if new[-1].kind == "assistant" else new
    tokens = previous.tokens[:-1] if previous.stop_cause == "end_token" else previous.tokens
    *history, opening = old
    answer = opening._replace(
        text=opening.text + (previous.text or spell(tokens)),
        tokens=(opening.tokens or 0) + len(tokens),
    )
    old = [*history, answer]
    shorter = min(len(old), len(new))
    same = next((at for at in range(shorter) if old[at][:2] != new[at][:2]), shorter)
    yield from (_Fate("kept", section) for section in new[:same])
    old, new = old[same:], new[same:]
    matcher = SequenceMatcher(None, [p[:2] for p in old], [p[:2] for p in new], autojunk=False)
    for tag, old_start, old_end, start, end in matcher.get_opcodes():
        if tag == "equal":
            yield from (_Fate("kept", section) for section in new[start:end])
        else:
            yield from _paired(old[old_start:old_end], new[start:end], answer)


def _paired(old: list[_Section], new: list[_Section], answer: _Section) -> Iterator[_Fate]:
    """Pair old segments with the new ones in their place. Those of one kind count as edited."""
    if old and old[-1] is answer:
        for at, section in enumerate(new):
            if section.text.startswith(answer.text.rstrip()):
                yield from _paired(old[:-1], new[:at], answer)
                yield from (_Fate("added", section) for section in new[at:])
                return
    at = 0
    while at < min(len(old), len(new)) and old[at].kind == new[at].kind:
        yield _Fate("edited", new[at], old[at].text)
        at += 1
    yield from (_Fate("removed", section._replace(start=None)) for section in old[at:])
    yield from (_Fate("added", section) for section in new[at:])


def _runs(alike: list[_Fate]) -> list[list[_Fate]]:
    what = alike[0].what
    as_one = what == "kept" or (what != "edited" and len(alike) > _MOST_LISTED)
    return [alike] if as_one else [[fate] for fate in alike]


def _change(run: list[_Fate], generation: Generation) -> Change:
    what, first, before = run[0]
    sections = [fate.section for fate in run]
    passages = edits(before, first.text) if what == "edited" else []
    if what == "added" or what == "removed":
        passages = [Passage(what, shortened("".join(section.text for section in sections)))]
    return Change(
        what=what,
        kind=first.kind if len({section.kind for section in sections}) == 1 else None,
        segments=len(run),
        tokens=None if first.tokens is None else sum(section.tokens or 0 for section in sections),
        start=_first_edit(first, before, generation) if what == "edited" else first.start,
        passages=passages,
    )


def _first_edit(section: _Section, before: str, generation: Generation) -> int | None:
    if section.start is None or not section.tokens:
        return section.start
    same = len(commonprefix([before, section.text]).encode())  # noqa: RUF071
    parts = generation.prompt.tokens[section.start : section.start + section.tokens].parts()
    ends = list(accumulate(map(len, parts)))
    return section.start + min(bisect_right(ends, same), section.tokens - 1)
