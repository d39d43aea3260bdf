"""Take turns between the two sides of a trial."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from npast.analysis.drift import drift
from npast.errors import UserError
from npast.experiments.rescore import rescore, scorable
from npast.experiments.trial.engine import Side, started
from npast.experiments.trial.figures import Figures, Trial, judge, measure, medians
from npast.experiments.trial.playing import Played, play
from npast.experiments.trial.traffic import Traffic
from npast.record import Generation
from npast.store import Store

_SCORED_ANSWERS, _SCORED_TOKENS = 3, 48  # Scoring takes a request for each token.


class _Round(NamedTuple):
    figures: Figures
    played: dict[str, Played]
    cut_short: dict[str, Generation]
    scored: list[Generation]


async def run_trial(
    baseline: Side, candidate: Side, traffic: Traffic, sent: Callable[[int, str], None]
) -> Trial:
    """`sent` is told the round and the side of each request that has been answered."""
    before: list[_Round] = []
    after: list[_Round] = []
    # The candidate goes first, since it is the one that may not start.
    sides = [(candidate, after), (baseline, before)]
    for number in range(traffic.rounds):
        for side, rounds in sides[:: -1 if number % 2 else 1]:
            done = partial(sent, number + 1, side.name)
            rounds.append(await _round(side, traffic.generations, done, is_first=not number))
        # A request that fails is quick, and must not count as a gain.
        for id in after[-1].cut_short.keys() ^ before[-1].cut_short.keys():
            side, failed = (
                (candidate, after[-1]) if id in after[-1].cut_short else (baseline, before[-1])
            )
            record = failed.cut_short[id]
            why = (
                record.findings[0].message if record.findings else f"It ended as {record.outcome}."
            )
            raise UserError(f"the {side.name} did not answer {id} in full. {why}")
    verdict, ratio, interval = judge(
        *([one.figures.total_ms for one in side] for side in (before, after))
    )
    answers = ((one.answer, after[0].played[id].answer) for id, one in before[0].played.items())
    return Trial(
        verdict=verdict,
        ratio=ratio,
        interval=interval,
        baseline=medians([one.figures for one in before]),
        candidate=medians([one.figures for one in after]),
        rounds=traffic.rounds,
        requests=len(traffic.generations),
        answers_changed=sum(ours != theirs for ours, theirs in answers),
        drift=drift(zip(before[0].scored, after[0].scored, strict=False)),
    )


async def _round(
    side: Side, origins: list[Generation], done: Callable[[], None], is_first: bool
) -> _Round:
    scored = []
    with TemporaryDirectory(prefix="npast-trial-") as folder:
        db = Path(folder, "npast.db")
        async with started(side, db) as engine:
            await engine.target.check_vocabulary(origins[-1])
            played = await play(engine.target, origins, done)
            peak_bytes, n_ctx = engine.peak_bytes(), engine.target.facts.runtime.n_ctx
            for origin in _to_score(origins) if is_first else ():
                if n_ctx and (origin.prompt.count or 0) + _SCORED_TOKENS > n_ctx:
                    break
                scored.append(
                    replace(await rescore(engine.target, origin, lambda: None), id=origin.id)
                )
        store = Store(db)
        records = {one.derived.origin: one for one in store.generations() if one.derived}
        run = next(iter(store.runs(1)), None)
    if len(records) < len(origins) or any(one.capture != "engine" for one in records.values()):
        raise UserError(f"npast could not see inside the {side.name}; `npast doctor` says why")
    cut_short = {
        origin.id: record
        for origin in origins
        if len((record := records[origin.id]).tokens) < len(origin.tokens)
        and (record.outcome != "ok" or record.stop_cause == "context_full")
    }
    return _Round(measure(records, played, run, peak_bytes), played, cut_short, scored)


def _to_score(origins: list[Generation]) -> list[Generation]:
    """Take the starts of the longest answers, with the shortest prompts first."""
    known = (one for one in origins if one.tokens[0].id is not None and not one.shifts)
    longest = sorted(known, key=lambda one: -min(scorable(one), _SCORED_TOKENS))[:_SCORED_ANSWERS]
    by_size = sorted(longest, key=lambda one: one.prompt.count or 0)
    return [replace(one, tokens=one.tokens[:_SCORED_TOKENS]) for one in by_size]
