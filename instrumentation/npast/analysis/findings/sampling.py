"""Findings about what the samplers did with the model's probabilities."""

import re
from typing import Any

from npast.analysis.findings.case import Case, counted, known
from npast.record import Finding, Generation, Settings, Token, spell

SURE = 0.97  # Below this, a mild penalty mostly trades one good word for another.
SURE_OF_A_COPY = 0.9  # DRY acts only where a run of tokens repeats.
LIFTED = 10  # Times the chance that the temperature and the cut-offs could give a token.
UNLIKELY = 0.001
FEWEST_UNLIKELY, UNLIKELY_SHARE = 8, 0.2
# The value at which each penalty does nothing.
NEUTRAL = {"repeat_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0, "dry_multiplier": 0}
COOLER = {"temperature": 0.8, "min_p": 0.05}
_LONG_WORD = re.compile(r"[!-~]{10}[\w/-]\Z", re.ASCII)


def sampler_override(case: Case) -> Finding | None:
    generation, settings, names = case.generation, case.generation.settings, case.controls
    if watched := any(token.sampler_prob for token in generation.tokens):
        displaced = _seen_displaced(generation.tokens, settings)
    elif _is_steered(generation) or settings.temperature is None or settings.temperature > 0:
        return None
    else:
        displaced = [token for token in generation.tokens if _lost(token, SURE)]
    samplers = list(dict.fromkeys(_displacer(token, settings) for token in displaced))
    penalties = {
        name: value
        for name, value in _penalties(settings).items()
        if not watched or ("dry" if name == "dry_multiplier" else "penalties") in samplers
    }
    if not penalties or not displaced or generation.prob_kind != "raw":
        return None
    token, wanted = displaced[0], displaced[0].top[0]
    active = " and ".join(f"{getattr(names, name)} {value:g}" for name, value in penalties.items())
    off = " and ".join(f"{getattr(names, name)} to {NEUTRAL[name]}" for name in penalties)
    sampler = f"At temperature 0, {active}"
    if watched:
        sampler = f"The {' and '.join(samplers)} sampler{'s' * (len(samplers) > 1)} ({active})"
    return Finding(
        code="sampler_override",
        token_index=token.index,
        message=f"{sampler} displaced {counted(len(displaced), 'token')} that the model was sure "
        f"of. The first had {wanted.prob:.1%} and lost to one with {token.prob:.1%}.",
        remedy=f"Set {off}. Code, JSON and quotations have to repeat tokens.",
        evidence=known(
            displaced=len(displaced), wanted_prob=wanted.prob, chosen_prob=token.prob, **penalties
        ),
        excerpt=f"{wanted.text} → {token.text}" if wanted.text and token.text else None,
    )


def unlikely_draws(case: Case) -> Finding | None:
    generation, settings = case.generation, case.generation.settings
    # Up to 1, a token is drawn about as often as the model expects it.
    if _hottest(settings) <= 1 or generation.prob_kind != "raw":
        return None
    steered = _is_steered(generation)
    scored = [token for token in generation.tokens if token.prob is not None]
    unlikely = [
        token
        for token in scored
        if (token.prob or 0) < UNLIKELY
        and token.rank != 1
        and (not token.displaced_by and token.candidates != 1 if token.candidates else not steered)
    ]
    if len(unlikely) < max(FEWEST_UNLIKELY, UNLIKELY_SHARE * len(scored)):
        return None
    deepest = max(token.rank or 0 for token in unlikely) or None
    return Finding(
        code="unlikely_draws",
        token_index=unlikely[0].index,
        message=f"At temperature {settings.temperature:g}, {len(unlikely)} of "
        f"{counted(len(scored), 'token')} were drawn although the model gave them less than "
        f"{UNLIKELY:.1%}{f', one of them from rank {deepest:,}' if deepest else ''}.",
        remedy="Lower the temperature to {temperature}, and cut off the tail with min_p "
        "{min_p}.".format(**COOLER),
        evidence=known(
            unlikely=len(unlikely),
            tokens=len(scored),
            deepest_rank=deepest,
            temperature=settings.temperature,
        ),
    )


def _displacer(token: Token, settings: Settings) -> str:
    """Name the sampler that cost the model's favourite this draw, if that is known."""
    if token.displaced_by or not (token.sampler_prob and token.prob and _lost(token, 0.5)):
        return token.displaced_by or ""
    # DRY can leave the favourite in first place, with so thin a lead that it loses the draw. That
    # is certain only if nothing else could: a cut-off keeps the odds between two tokens, and the
    # temperature raises them to a power.
    reshaped = settings.logit_bias or "adaptive_p" in (settings.samplers or ())
    if [*_penalties(settings)] != ["dry_multiplier"] or reshaped or _hottest(settings) <= 0:
        return ""
    odds = (token.prob / token.top[0].prob) ** (1 / _hottest(settings))
    return "dry" if token.sampler_prob > LIFTED * odds else ""


def _penalties(settings: Settings) -> dict[str, float]:
    """Give the penalties that are turned on."""
    values = {name: getattr(settings, name) for name in NEUTRAL}
    return {name: value for name, value in values.items() if value not in (None, NEUTRAL[name])}


def _hottest(settings: Settings) -> float:
    return (settings.temperature or 0) + (settings.dynatemp_range or 0)


def _seen_displaced(tokens: list[Token], settings: Settings) -> list[Token]:
    least = {"penalties": SURE, "dry": SURE_OF_A_COPY}
    lost = [
        at
        for at, token in enumerate(tokens)
        if (sampler := _displacer(token, settings)) in least and _lost(token, least[sampler])
    ]
    if not lost:
        return []
    ids = [token.id for token in tokens]
    trios = enumerate(zip(ids, ids[1:], ids[2:], strict=False), 2)
    first_ending = {trio: at for at, trio in reversed(list(trios))}

    def ended_a_loop(at: int) -> bool:
        """Whether DRY did its job here, and did not cut into a long word such as a URL."""
        wanted = tokens[at].top[0]
        trio: Any = (*ids[max(at - 2, 0) : at], wanted.id)
        said_before = first_ending.get(trio, at) < at
        text = spell([*tokens[max(at - 8, 0) : at], wanted])
        by_dry = _displacer(tokens[at], settings) == "dry"
        return by_dry and said_before and not _LONG_WORD.search(text)

    return [tokens[at] for at in lost if not ended_a_loop(at)]


def _lost(token: Token, least: float) -> bool:
    sure = bool(token.top) and token.top[0].prob >= least
    return sure and token.prob is not None and token.prob < 0.5


def _is_steered(generation: Generation) -> bool:
    """Whether a setting overrules the model on purpose. Tools bring a grammar with them."""
    settings = generation.settings
    return bool(settings.grammar or settings.logit_bias or settings.ignore_eos or settings.tools)
