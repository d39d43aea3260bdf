"""What the findings and the terminal's summary line cost on long prompts and answers."""

import gc
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice, pairwise
from pathlib import Path

from benchmarks.table import Row
from npast.analysis.findings import diagnose
from npast.record import Generation, Piece, Pieces, Prompt, Token
from npast.terminal.screen import Screen
from npast.terminal.sink import summary_lines
from tests.support.records import make_generation

ROUNDS, TURN = 15, 250


def _generation(asked: int, answered: int) -> Generation:
    """A chat about code. Half of the prompt is earlier answers, which the checks read."""
    source = "".join(
        path.read_text() for path in sorted(Path(re.__file__).parents[1].glob("[a-d]*.py"))
    )
    words = cycle(re.findall(r" ?\w{1,7}|\s+|[^\w\s]{1,2}", source))
    texts: list[str] = []
    for role in islice(cycle(("user", "assistant")), asked // TURN):
        texts += ["<|im_start|>", role, *islice(words, TURN - 3), "<|im_end|>"]
    ids = {text: id for id, text in enumerate(set(texts))}
    pieces = Pieces.of(Piece(id=ids[text], text=text) for text in texts)
    tokens = [Token(index=at, text=text) for at, text in enumerate(islice(words, answered))]
    return make_generation(prompt=Prompt(count=len(pieces), tokens=pieces), tokens=tokens)


def _stretches(generation: Generation) -> list[float]:
    """Milliseconds of processor time from each pause to the next."""
    pauses = []

    @contextmanager
    def pause() -> Iterator[None]:
        pauses.append(time.thread_time())
        yield

    screen = Screen()
    generation.findings = diagnose(generation, pause)
    list(summary_lines(screen, generation))
    return [(end - start) * 1000 for start, end in pairwise([*pauses, time.thread_time()])]


def rows() -> Iterator[Row]:
    turn, prompt, answer = (
        _generation(47_000, 200),
        _generation(100_000, 200),
        _generation(500, 32_000),
    )
    gc.collect()
    totals = [sum(_stretches(turn)) for _ in range(ROUNDS)]
    yield Row("Findings and summary line, a prompt of 47,000 tokens", totals, "ms", at_most=10)
    for name, generation in (("100,000-token prompt", prompt), ("32,000-token answer", answer)):
        rounds = [_stretches(generation) for _ in range(ROUNDS)]
        detail = f"{min(map(sum, rounds)):.0f} ms in all"
        longest = [max(stretches) for stretches in rounds]
        yield Row(f"Findings, longest hold of the GIL, {name}", longest, "ms", 3, detail=detail)
