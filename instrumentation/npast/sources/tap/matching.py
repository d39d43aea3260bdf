"""Decide which run belongs to which answer. The engine does not know of requests.

The tap shows which connection's thread tokenised each prompt, and that settles all but identical
prompts in flight together. Those wait until the responses tell them apart. A run is never given
away on a guess, unless the candidates have the same tokens.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from npast.protocol.llama_server.answer import Answer
from npast.sources.tap.runs import Run

# What a chat parser, or the JSON encoder, may add to or take from the model's text.
_LOOSE = re.compile(r"[\s\ufffd]+")


@dataclass(eq=False)
class Seeker:
    """An answer in search of its run."""

    answer: Answer
    sent_ns: int
    prompts: set[int] = field(default_factory=set)  # Hashes of all that its request had tokenised.
    ended_ns: int | None = None
    run: Run | None = None

    @property
    def released(self) -> bool:
        """The server is done with it. A busy one can overlook a closed connection for minutes."""
        return self.answer.final or self.answer.error is not None

    def could_own(self, run: Run) -> bool:
        too_late = self.released and self.ended_ns is not None and run.prompted_ns > self.ended_ns
        return run.prompted_ns >= self.sent_ns and not too_late


def claimants(seekers: Sequence[Seeker], runs: Iterable[Run]) -> dict[Run, list[Seeker]]:
    by_prompt: defaultdict[int, list[Seeker]] = defaultdict(list)
    for seeker in seekers:
        for prompt in seeker.prompts:
            by_prompt[prompt].append(seeker)
    # A prompt that was put together from parts, as an infill's is, could be anyone's.
    return {
        run: [s for s in by_prompt.get(hash(run.prompt), ()) if s.could_own(run)]
        or [s for s in seekers if s.could_own(run)]
        for run in runs
    }


def matches(claims: dict[Run, list[Seeker]], now_ns: int) -> Iterator[tuple[Seeker, Run]]:
    """The pairs that are certain now. Read all frames first: a token's precedes its chunk."""
    options: defaultdict[Seeker, list[Run]] = defaultdict(list)
    for run, seekers in claims.items():
        for seeker in seekers:
            options[seeker].append(run)
    taken: set[Run] = set()
    texts: dict[Run, tuple[str, str]] = {}
    # Those with the most evidence choose first.
    for seeker in sorted(options, key=lambda s: (s.answer.count is None, not s.answer.final)):
        runs = [run for run in options[seeker] if run not in taken]
        runs = [run for run in runs if hash(run.prompt) in seeker.prompts] or runs
        rivals = {rival for run in runs for rival in claims[run] if rival.run is None} - {seeker}
        if seeker.answer.begun and (rivals or len(runs) > 1):
            runs = _likeliest(seeker.answer, [run for run in runs if run.tokens], texts)
        if chosen := _choose(seeker, runs, rivals, now_ns):
            taken.add(chosen)
            yield seeker, chosen


def _choose(seeker: Seeker, runs: list[Run], rivals: set[Seeker], now_ns: int) -> Run | None:
    answer, ended_ns = seeker.answer, seeker.ended_ns
    if len(runs) == 1 and (answer.begun or not rivals):
        return runs[0]
    if not (runs and answer.begun and ended_ns and all(run.is_over(now_ns) for run in runs)):
        return None
    # They agree in all that the client got. One that was cut short lets the others choose first.
    if answer.final or all(rival.ended_ns and not rival.answer.final for rival in rivals):
        return min(runs, key=lambda run: abs(ended_ns - (run.tokens[-1].time_ns or 0)))
    return None


def _likeliest(answer: Answer, runs: list[Run], texts: dict[Run, tuple[str, str]]) -> list[Run]:
    said = [_LOOSE.sub("", text) for text in answer.texts]
    generation = answer.generation

    def agreement(run: Run) -> tuple[int, ...]:
        if run not in texts:
            texts[run] = _spellings(run)
        return (
            sum(any(text in spelling for spelling in texts[run]) for text in said),
            answer.count is None or run.certain <= answer.count <= len(run.tokens),
            generation.slot in (None, run.slot),
            generation.prompt.cached in (None, run.cached),
        )

    scores = {run: agreement(run) for run in runs}
    best = max(scores.values(), default=None)
    return [run for run in runs if scores[run] == best]


def _spellings(run: Run) -> tuple[str, str]:
    """With and without special tokens, since a response may show them or not."""
    shown = b"".join([token.data for token in run.tokens])
    hidden = b"".join([token.data for token in run.tokens if not token.special])
    return _LOOSE.sub("", shown.decode(errors="ignore")), _LOOSE.sub(
        "", hidden.decode(errors="ignore")
    )
