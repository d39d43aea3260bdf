"""A long conversation in real Chromium and in the terminal."""

import random
import time
from array import array
from collections.abc import Iterator

from playwright.sync_api import Page, sync_playwright

from benchmarks.table import Row
from benchmarks.tracing import scratch
from benchmarks.viewer import DRAWN, command_seconds
from npast.record import Generation, Pieces, Prompt, Segment
from tests.support import programs
from tests.support.agents import VOCABULARY, codes, sampled
from tests.support.records import make_generation, store_all
from tests.support.servers import npast_server

TURNS, TOKENS, ROUNDS = 500, 100_000, 5
_MESSAGE = 20


def _turns() -> Iterator[Generation]:
    """Prompts of 100,000 to 120,000 tokens. The start of the last one has changed."""
    chance = random.Random(1)
    history, segments = codes(chance, TOKENS), [Segment(kind="system", start=0, end=TOKENS)]
    for number in range(1, TURNS + 1):
        if number == TURNS:
            history = array("i", [1, 2, 3]) + history[3:]
        count = len(history)
        opening = Segment(kind="assistant", start=count, end=count + 1)
        pieces = Pieces(history + array("i", [0]), VOCABULARY)
        prompt = Prompt(count=count + 1, cached=0, tokens=pieces, segments=(*segments, opening))
        yield make_generation(
            id=f"turn{number}",
            conversation="long",
            turn=number,
            continues=f"turn{number - 1}" if number > 1 else None,
            new_text=f"message {number}",
            prompt=prompt,
            tokens=sampled(chance, 16),
        )
        history = history + codes(chance, 2 * _MESSAGE)
        for kind, start in (("assistant", count), ("tool", count + _MESSAGE)):
            segments.append(Segment(kind=kind, start=start, end=start + _MESSAGE))


def _until_drawn(page: Page, start: float, selector: str) -> float:
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
    page.evaluate(DRAWN)
    return (time.perf_counter() - start) * 1000


def _round(page: Page, url: str) -> tuple[float, float, float]:
    start = time.perf_counter()
    page.goto(f"{url}/npast/c/long#turn{TURNS - 1}", wait_until="commit")
    opened = _until_drawn(page, start, ".change")
    start = time.perf_counter()
    page.evaluate("() => document.querySelector('li:last-child .turn').click()")
    clicked = _until_drawn(page, start, f".change a[href$='turn{TURNS}#p0']")
    start = time.perf_counter()
    page.goto(f"{url}/npast/g/turn{TURNS}", wait_until="commit")
    return opened, clicked, _until_drawn(page, start, "[data-new] .token")


def rows() -> Iterator[Row]:
    size = f"{TURNS} turns of {TOKENS:,} tokens"
    with scratch() as folder, npast_server("ui", db=folder / "npast.db") as server:
        assert store_all(server.db, _turns()).count() == TURNS
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=programs.chromium())
            rounds = []
            for _ in range(ROUNDS + 1):
                with browser.new_context() as context:
                    rounds.append(_round(context.new_page(), server.url))
        opened, clicked, folded = zip(*rounds[1:], strict=True)
        yield Row(f"Conversation page, {size}, until usable", opened, "ms", at_most=1000)
        yield Row("… a click, until what changed is drawn", clicked, "ms", at_most=500)
        yield Row("… its last turn's page, folded", folded, "ms", at_most=1500)
        for words in (("list", "--conversations"), ("show", "--conversation")):
            seconds = [command_seconds(*words, "--db", server.db) for _ in range(ROUNDS)]
            yield Row(f"`npast {' '.join(words)}`, {size}", seconds, "s", at_most=1)
