"""Made-up sessions of an agent, whose prompt grows each turn."""

import itertools
import random
from array import array

from npast.record import Alternative, Piece, Pieces, Prompt, Token, spell
from tests.support.records import START_NS, STEP_NS, make_generation

_letters = random.Random(0)
VOCABULARY = {
    id: Piece(
        id=id,
        text=" " * (id % 3 > 0) + "".join(_letters.choices("etaoinshrdlucmfwyp", k=2 + id % 5)),
    )
    for id in range(20_000)
}
# As in real text, a few pieces are common and most are rare.
_WEIGHTS = list(itertools.accumulate(1 / (rank + 2) for rank in VOCABULARY))


def codes(chance, count):
    return array("i", chance.choices(range(len(VOCABULARY)), cum_weights=_WEIGHTS, k=count))


def sampled(chance, count):
    """Tokens whose alternatives, probabilities and times are as irregular as a model's."""
    tokens = []
    for index in range(count):
        probs = sorted((round(chance.random() ** 3, 6) for _ in range(5)), reverse=True)
        top = tuple(
            Alternative(id=id, text=VOCABULARY[id].text, prob=prob)
            for id, prob in zip(codes(chance, 5), probs, strict=True)
        )
        tokens.append(
            Token(
                id=top[0].id,
                text=top[0].text,
                index=index,
                prob=probs[0],
                rank=1,
                entropy=round(3 * chance.random(), 5),
                n_past=100 + index,
                top=top,
                time_ns=START_NS + (index + 2) * STEP_NS + chance.randrange(10**6),
            )
        )
    return tokens


def session(seed, turns, first=3000, step=500, answer=16, form="shared table"):
    """`form` is how prompts arrive: "shared table", "own table" or "text"."""
    chance = random.Random(seed)
    history = codes(chance, first)
    for _ in range(turns):
        pieces = Pieces(history, VOCABULARY)
        if form == "own table":
            pieces = Pieces.of(Piece(id=piece.id, text=piece.text) for piece in pieces)
        prompt = Prompt(count=len(history), tokens=pieces)
        if form == "text":
            prompt = Prompt(count=len(history), text=spell(pieces))
        yield make_generation(prompt=prompt, tokens=sampled(chance, answer))
        history = history + codes(chance, step)
