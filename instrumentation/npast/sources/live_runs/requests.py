"""Tie each request to the run that served it."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from npast.sources.http.exchange import Exchange
from npast.sources.live_runs.ignored import Asked
from npast.sources.live_runs.runs import LiveRuns
from npast.sources.live_runs.watched import Watched


def name_run(runs: LiveRuns, exchange: Exchange) -> None:
    """Name the run of a request that is still open, if that is certain."""
    if not exchange.answers[0].generation.run and (one := _certain_run(runs, exchange)):
        for answer in exchange.answers:
            answer.generation.run = one.draft.id


def note_failure(runs: LiveRuns, exchange: Exchange) -> None:
    """Tell its run of a request that has failed, in case that run turns out to have died in it."""
    if (one := _run_of(runs, exchange)) and one.draft.is_ready:
        for generation in (answer.generation for answer in exchange.answers if not answer.final):
            if generation.admitted_ns or generation.tokens or not one.inside:
                one.add_failure(generation)


def settle(runs: LiveRuns, exchange: Exchange, others: Iterable[Exchange]) -> None:
    """Exchange what is known between a request that has ended and its run."""
    ignored = runs.ignored.of(_asked(exchange), [_asked(other) for other in others])
    one, first = _run_of(runs, exchange), exchange.answers[0]
    for answer in exchange.answers:
        answer.generation.run = one.draft.id if one else None
        answer.generation.ignored = ignored if answer.begun else ()
    if one and first.begun and (name := exchange.facts.name):
        runs.serves(one, name, first.generation.runtime, bool(exchange.front.swapper.found))
    if one and one.ended_ns and exchange.has_failed and not one.draft.is_stopping:
        said = f"its engine ended; `npast show {(one.draft.id or '')[:8]}` says why"
        outcome, error = exchange.ending
        if error and error.type == "upstream_error" and not first.error:
            exchange.ending = outcome, replace(error, message=said)
        else:
            first.generation.notes.append(f"{said.capitalize()}.")


def _run_of(runs: LiveRuns, exchange: Exchange) -> Watched | None:
    return _certain_run(runs, exchange) or _likely_run(runs, exchange)


def _certain_run(runs: LiveRuns, exchange: Exchange) -> Watched | None:
    if (one := runs.of_process(exchange.engine_pid)) and one.draft.id:
        return one
    # An older run of its model may have ended while it waited, so the newest is the one.
    known = [one for one in runs if _overlaps(one, exchange)]
    if not exchange.is_closed.is_set():
        is_direct = known and not (known[-1].draft.launcher or exchange.front.backend.may_swap)
        return known[-1] if is_direct and not known[-1].ended_ns else None
    names = {exchange.request.model, exchange.facts.name} - {None}
    blob = exchange.facts.file_name
    fitting = [
        one
        for one in known
        if not one.draft.launcher
        or {one.draft.name, one.model} & names
        or (blob and (one.draft.start_up.file or "").endswith(blob))
    ]
    return fitting[-1] if fitting else None


def _likely_run(runs: LiveRuns, exchange: Exchange) -> Watched | None:
    """A model that failed to load has no name yet. It began while only this request waited."""
    sent_ns = exchange.epoch_ns + exchange.request.sent_ns
    unnamed = [
        one for one in runs if _overlaps(one, exchange) and not (one.model or one.draft.name)
    ]
    if not exchange.answers[0].begun:
        unnamed = [one for one in unnamed if one.ended_ns and (one.draft.start_ns or 0) >= sent_ns]
    return unnamed[0] if len(unnamed) == 1 and not exchange.facts.file_name else None


def _overlaps(one: Watched, exchange: Exchange) -> bool:
    sent_ns, ended_ns = exchange.epoch_ns + exchange.request.sent_ns, exchange.ended_ns
    began = ended_ns is None or (one.draft.start_ns or 0) <= exchange.epoch_ns + ended_ns
    return began and (one.ended_ns or 2**63) >= sent_ns


def _asked(exchange: Exchange) -> Asked:
    generation = exchange.answers[0].generation
    first_ns = generation.tokens[0].time_ns if generation.tokens else None
    until_ns = first_ns or generation.end_ns or time.time_ns()
    return Asked(generation.start_ns or 0, until_ns, exchange.request.body)
