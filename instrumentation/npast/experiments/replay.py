"""Run a stored generation again, as it was or with a change."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from npast.analysis.findings import diagnose
from npast.analysis.findings.sampling import NEUTRAL
from npast.errors import UserError
from npast.experiments import branch_start, origins, responses
from npast.experiments.responses import TOP_K
from npast.experiments.target import Target
from npast.protocol.json_access import Json
from npast.record import Derived, Generation, Piece, Pieces, StopCause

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
    own = origins.constraints(origin)
    if plan.changes.keys() & origins.GRAMMARS:
        own = {name: value for name, value in own.items() if name not in origins.GRAMMARS}
    body = origins.sampling(origin) | own | plan.changes
    budget = body.pop("max_tokens", origin.settings.max_tokens)
    if budget is None and origin.outcome != "ok" and origin.tokens:
        budget = len(origin.tokens)  # As far as its client listened.
    elif budget is None and plan.bounded:
        budget = max(2 * len(origin.tokens), _LEAST_BOUND)
    return body | {
        "prompt": prompt + given,
        "n_predict": -1
        if budget is None or budget < 0
        else max(budget - len(given), int(not given)),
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
    if given := await _given(target, origin, body):
        local.prompt.tokens = Pieces.of([*origin.prompt.tokens, *given])
        local.prompt.count = len(local.prompt.tokens)
        if cause := await branch_start.ending(target, origin, given, body):
            return Replay(_ended(local, origin, cause, body["n_predict"]), [])
        grammar = {name: body.pop(name) for name in body.keys() & origins.GRAMMARS}
        body |= await branch_start.grammar_after(target, origin, given, grammar)
    response, trace_id = await target.complete(body, derived)
    generation = await target.recorded(trace_id) if trace_id else None
    if generation is None or generation.redacted or generation.missing:
        responses.fill(local, response, await target.spell(responses.returned_ids(response)), TOP_K)
        # Under the server's id, so that a store which has the server's record gets no second.
        generation = replace(local, id=(generation or local).id, findings=diagnose(local))
    caveats = [*origins.caveats(origin, body), *_unapplied_settings(origin, plan, generation, body)]
    return Replay(generation, caveats)


async def _given(target: Target, origin: Generation, body: Json) -> list[Piece]:
    """Give the tokens that a branch starts with, and bring `body` into line with them."""
    count = len(origin.prompt.tokens)
    prompt, ids = body["prompt"][:count], body["prompt"][count:]
    known = {one.id: one for token in origin.tokens for one in (*token.top, token)}
    spelled = await target.spell(id for id in ids if id not in known)
    given = [_plain(known.get(id) or spelled.get(id) or Piece(id=id)) for id in ids]
    given = await branch_start.whole_characters(target, origin, prompt, given)
    body["prompt"] = prompt + [one.id for one in given]
    if body["n_predict"] > 0:
        body["n_predict"] = max(body["n_predict"] - (len(given) - len(ids)), 0)
    return given


def _ended(branch: Generation, origin: Generation, cause: StopCause, left: int) -> Generation:
    """Nothing is left to generate, so no request is sent."""
    branch.settings = replace(origin.settings, max_tokens=None if left < 0 else left)
    branch.runtime, branch.capture, branch.prob_kind = (
        origin.runtime,
        origin.capture,
        origin.prob_kind,
    )
    branch.outcome, branch.end_ns, branch.stop_cause = "ok", branch.start_ns, cause
    branch.finish_reason = "length" if cause == "max_tokens" else "stop"
    return branch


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
