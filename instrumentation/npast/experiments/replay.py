"""Run a stored generation again, as it was or with a change."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from npast.analysis.findings import diagnose
from npast.analysis.findings.sampling import NEUTRAL
from npast.errors import UserError
from npast.experiments import origins, responses
from npast.experiments.target import Target
from npast.protocol.json_access import Json
from npast.record import Derived, Generation, Piece, Pieces

TOP_K = 5
_LEAST_BOUND = 256


@dataclass(frozen=True, kw_only=True)
class Plan:
    changes: Json = field(default_factory=dict)
    keep: int | None = None  # How many tokens of the answer stay.
    token: int | None = None  # The one to take after them.
    bounded: bool = False  # Limit its length, since nobody is watching to stop an endless answer.


@dataclass(frozen=True)
class Replay:
    generation: Generation
    caveats: list[str]


def request(origin: Generation, plan: Plan) -> Json:
    """Build the body for `/completion`. Raises `UserError` for what cannot be replayed."""
    prompt, keep = origins.prompt_ids(origin), plan.keep or 0
    if keep > len(origin.tokens):
        raise UserError(
            f"--from {keep} is past the end: {origin.id} has {len(origin.tokens)} tokens"
        )
    if len(given := origins.answer_ids(origin, keep)) < keep:
        raise UserError(f"token {len(given)} of {origin.id} has no id, so it cannot be kept")
    if any((shift.token_index or 0) < keep for shift in origin.shifts):
        raise UserError(f"the context shifted before token {keep}, which a prompt cannot repeat")
    given += [] if plan.token is None else [plan.token]
    body = origins.sampling(origin) | plan.changes
    budget = body.pop("max_tokens", origin.settings.max_tokens)
    if budget is None and origin.outcome != "ok" and origin.tokens:
        budget = len(origin.tokens)  # As far as its client listened.
    elif budget is None and plan.bounded:
        budget = max(2 * len(origin.tokens), _LEAST_BOUND)
    return body | {
        "prompt": prompt + given,
        "n_predict": -1 if budget is None or budget < 0 else max(budget - len(given), 1),
        "n_probs": TOP_K,
        "return_tokens": True,
        # The same batches give the same arithmetic.
        "cache_prompt": plan != Plan() or origin.prompt.cached != 0,
    }


async def replay(target: Target, origin: Generation, plan: Plan) -> Replay:
    body = request(origin, plan)
    await target.check_vocabulary(origin)
    if plan.token is not None and plan.token >= (size := target.facts.runtime.n_vocab or 2**31):
        raise UserError(f"--token {plan.token} is no token id: the model has {size:,}")
    derived = Derived(kind="replay", origin=origin.id, token_index=plan.keep)
    local = responses.new_record(target, origin.prompt.tokens, derived)
    response, trace_id = await target.complete(body, derived)
    generation = await target.recorded(trace_id) if trace_id else None
    if generation is None or generation.redacted or generation.missing:
        given = body["prompt"][len(origin.prompt.tokens) :]
        pieces = await target.spell(given + responses.returned_ids(response))
        kept = {one.id: one for token in origin.tokens for one in (*token.top, token)}
        added = (_plain(kept.get(id) or pieces.get(id) or Piece(id=id)) for id in given)
        local.prompt.tokens = Pieces.of([*origin.prompt.tokens, *added])
        responses.fill(local, response, pieces, TOP_K)
        # Under the server's id, so that a store which has the server's record gets no second.
        generation = replace(local, id=(generation or local).id, findings=diagnose(local))
    caveats = [
        *origins.caveats(origin, plan.changes),
        *_unapplied_settings(origin, plan, generation, body),
    ]
    return Replay(generation, caveats)


def _plain(piece: Piece) -> Piece:
    return Piece(id=piece.id, text=piece.text, hex=piece.hex, special=piece.special)


def _unapplied_settings(
    origin: Generation, plan: Plan, made: Generation, body: Json
) -> Iterator[str]:
    if origin.engine != made.engine:
        yield f"It was made by {origin.engine or 'another engine'}, whose samplers may differ."
    if plan.keep and ((made.settings.temperature or 0) > 0 or made.engine != "llama-server"):
        yield "The samplers start afresh at a branch, so the same token may lead elsewhere."
    # A server passes over a setting that it lacks.
    wanted = {name: body[name] for name in NEUTRAL if body.get(name) not in (None, NEUTRAL[name])}
    for name, value in (wanted | plan.changes).items():
        applied = getattr(made.settings, name, None)
        if name in ("max_tokens", "seed", "json_schema") or name.endswith("last_n"):
            continue  # The server puts a value of its own for -1.
        number = type(value) in (int, float)
        if applied is None or (number and not math.isclose(applied, value, rel_tol=1e-5)):
            yield f"The server did not apply {name} as it was asked."
