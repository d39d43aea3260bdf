"""Choose the stored requests to play, and say how long that takes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from npast.errors import UserError
from npast.experiments import origins
from npast.record import Generation

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 5


class Traffic(NamedTuple):
    generations: list[Generation]  # In the order of their arrival.
    rounds: int
    seconds: float  # An estimate for the whole trial, if the change does nothing.


def busy_seconds(spans: Iterable[tuple[int, int]]) -> float:
    """The time in which at least one of these ran."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total / 1e9


def span(generation: Generation) -> tuple[int, int]:
    return generation.start_ns or 0, generation.end_ns or 0


def choose(
    newest_first: Iterable[list[Generation]],
    budget: float,
    start_seconds: float,
    rounds: int | None,
) -> Traffic:
    """Take whole conversations that fit `budget` seconds. Each start takes `start_seconds`."""
    fewest = rounds or _FEWEST_ROUNDS
    room = budget / (2 * fewest) - start_seconds
    chosen: list[Generation] = []
    refusal, shortest = None, None
    for conversation in newest_first:
        # A request that got no token is not work that another engine can be held to.
        answered = [one for one in conversation if one.tokens and one.start_ns and one.end_ns]
        try:
            for generation in answered or conversation:
                origins.prompt_ids(generation)
        except UserError as error:
            refusal, answered = refusal or error, []
        if answered and busy_seconds(map(span, [*chosen, *answered])) > room:
            needed = 2 * fewest * (busy_seconds(map(span, answered)) + start_seconds)
            shortest, answered = min(needed, shortest or needed), []
        chosen += answered
        if (
            chosen and shortest
        ):  # Older ones would not overlap these, so there is no use in going on.
            break
    if not chosen and shortest:
        raise UserError(
            f"no conversation fits the budget: the shortest needs --budget {shortest + 1:.0f}s"
        )
    if not chosen:
        raise refusal or UserError("there is no stored answer to play; `npast run` records them")
    one_round = 2 * (busy_seconds(map(span, chosen)) + start_seconds)
    rounds = rounds or max(min(int(budget / one_round), _MOST_ROUNDS), _FEWEST_ROUNDS)
    return Traffic(sorted(chosen, key=span), rounds, rounds * one_round)


def by_conversation(places: Iterable[tuple[str, str | None]]) -> list[list[str]]:
    """Group pairs of an id and its conversation, and keep their order."""
    groups: dict[str, list[str]] = defaultdict(list)
    for id, conversation in places:
        groups[conversation or f"#{id}"].append(id)
    return list(groups.values())
