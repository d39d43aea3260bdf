"""Compare each prompt with the one before it, which explains what the cache could not reuse."""

import re
from array import array
from collections import deque

import numpy as np
from numpy.typing import NDArray

from npast.record import NO_PIECES, Divergence, Generation, Pieces, Prompt

_RUN = 8  # So many tokens in a row are not shared by chance.
_TEXTS = 4  # As many as llama-server has slots.
_ESTIMATE_TOKENS = 32  # How far an estimate from words may be from the true token.
_WORD = re.compile(r"\w+|[^\w\s]")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class LastPrompts:
    """Remembers the last prompt of each slot of each model."""

    def __init__(self) -> None:
        self._last: dict[tuple[str | None, int | None], tuple[str, Pieces]] = {}
        self._texts: deque[tuple[str, NDArray[np.int32]]] = deque(maxlen=_TEXTS)

    def follow(self, generation: Generation) -> Divergence | None:
        """Take the next generation, and say where its prompt differs from the one before."""
        prompt = generation.prompt
        if not reached_cache(generation):
            return None
        if not prompt.tokens or prompt.tokens[0].id is None:
            return self._follow_text(generation) if generation.capture == "log" else None
        key = generation.model, generation.slot
        previous = self._last.get(key)
        self._last[key] = generation.id, prompt.tokens[: prompt.processed]
        return diverge(*previous, prompt.tokens) if previous else None

    def _follow_text(self, generation: Generation) -> Divergence | None:
        """A log may have only the text. Its words then stand for the tokens, and the count of
        cached tokens must bear out where they differ."""
        prompt = generation.prompt
        if not (prompt.text and prompt.count and prompt.cached is not None):
            return None
        words = np.array([*map(hash, _WORD.findall(prompt.text)), 0]).astype(np.int32)
        earlier, scale = list(self._texts), prompt.count / len(words)
        self._texts.append((generation.id, words))
        starts = [(_first_difference(old[:-1], words), id, old) for id, old in reversed(earlier)]
        index, id, old = max(starts, key=lambda start: start[0], default=(0, "", words[:1]))
        tolerance = max(_ESTIMATE_TOKENS, prompt.cached / 10)
        if index >= len(old) - 1 or abs(index * scale - prompt.cached) > tolerance:
            return None
        return Divergence(
            index=prompt.cached or round(index * scale),
            previous_count=round(len(old) * scale),
            shared_after=round(shared_runs(old[index:], words[index:]) * scale),
            previous_id=id,
        )


def reached_cache(generation: Generation) -> bool:
    """Whether the engine began on it, and so changed what is cached."""
    return bool(generation.tokens or generation.prompt.processed)


def read_whole_prompt(generation: Generation) -> bool:
    return bool(generation.tokens) or generation.outcome == "ok"


def comparable(prompt: Prompt) -> Pieces:
    """Give a prompt's tokens if all of them and their ids are known, and else none."""
    tokens = prompt.tokens
    whole = tokens and tokens[0].id is not None and (prompt.count or 0) <= len(tokens)
    return tokens if whole else NO_PIECES


def diverge(previous_id: str, previous: Pieces, current: Pieces) -> Divergence | None:
    """Find where `current` differs from `previous`; `None` if one only extends the other."""
    old, new = np.asarray(previous.codes), np.asarray(current.codes)
    index = common_start(previous.codes, current.codes)
    if index == min(len(old), len(new)):
        return None
    return Divergence(
        index=index,
        previous_count=len(old),
        shared_after=shared_runs(old[index:], new[index:]),
        previous_id=previous_id,
    )


def common_start(old: "array[int]", new: "array[int]") -> int:
    return _first_difference(np.asarray(old), np.asarray(new))


def _first_difference(old: NDArray[np.int32], new: NDArray[np.int32]) -> int:
    shorter = min(len(old), len(new))
    differences = np.flatnonzero(old[:shorter] != new[:shorter])
    return int(differences[0]) if differences.size else shorter


def shared_runs(old: NDArray[np.int32], new: NDArray[np.int32]) -> int:
    """Count the new tokens that lie in a run that the old ones have too."""
    if min(len(old), len(new)) < _RUN:
        return 0
    # Several times as fast as `np.isin`.
    known, wanted = np.sort(_runs(old)), _runs(new)
    order = np.argsort(wanted)
    starts = np.empty(len(wanted), bool)
    starts[order] = known.take(known.searchsorted(wanted[order]), mode="clip") == wanted[order]
    return int(np.count_nonzero(np.convolve(starts, np.ones(_RUN, bool))))


def _runs(codes: NDArray[np.int32]) -> NDArray[np.uint64]:
    """Hash the run of tokens that starts at each index."""
    wide, count = codes.astype(np.uint64), len(codes) - _RUN + 1
    hashes = np.zeros(count, np.uint64)
    for offset in range(_RUN):
        hashes = hashes * _MIXER + wide[offset : offset + count]
    return hashes
