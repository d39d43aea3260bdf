"""The viewer on a long generation and on a busy server, in real Chromium, and on a full store."""

import json
import random
import time
from collections.abc import Callable, Iterator
from urllib.parse import urlencode

from playwright.sync_api import Page, sync_playwright

from benchmarks.false_findings import labelled
from benchmarks.table import Row
from benchmarks.tracing import scratch
from npast.record import Finding, Generation, Prompt, Stall, Timings
from tests.support import programs
from tests.support.processes import npast
from tests.support.records import START_NS, make_generation, make_token, store_all
from tests.support.servers import Server, npast_server

TOKENS, GENERATIONS, REQUESTS, ROUNDS = 32_768, 100_000, 10_000, 7
DRAWN = "() => new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))"
QUERIES = (
    {},
    {"search": "the"},
    {"search": "e"},
    {"search": "order 77777."},
    {"search": "order 1"},
    {"search": "no such words"},
    {"search": "the", "finding": "empty_reply"},
    {"model": "model-3", "outcome": "error"},
    {"search": "the", "before": 500},
    {"sort": "duration", "since": "1h"},
)


def _until_usable(url: str, use: Callable[[Page], None]) -> list[float]:
    """Milliseconds from asking for a page until it has been used, and the result drawn."""
    samples = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=programs.chromium())
        for _ in range(ROUNDS + 1):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(url, wait_until="commit")
            use(page)
            page.evaluate(DRAWN)
            samples.append((time.perf_counter() - start) * 1000)
            page.close()
    return samples[1:]


def _inspect_last_token(page: Page) -> None:
    page.wait_for_function("() => document.querySelector('.answer .token')")
    page.evaluate("() => document.querySelector('.answer .text').focus()")
    page.keyboard.press("End")
    shown = "text => document.querySelector('.inspector').textContent.includes(text)"
    page.wait_for_function(shown, arg=f"n_past{TOKENS + 3}")


def _point_at_one_of_all(page: Page) -> None:
    page.wait_for_function("() => document.querySelector('.lanes canvas')")
    page.evaluate("() => document.querySelector('.toolbar :nth-child(5)').click()")  # "All".
    shown = "text => document.querySelector('.byline').textContent.startsWith(text)"
    page.wait_for_function(shown, arg=f"{REQUESTS:,} requests")
    lane = page.evaluate("document.querySelectorAll('.names li')[1].getBoundingClientRect().y")
    page.mouse.move(600, lane + 16)
    page.wait_for_function("() => !document.querySelector('.tip').hidden")


def _requests() -> Iterator[Generation]:
    """Four slots that are always busy. Each request waits, and every tenth is stalled."""
    for number in range(REQUESTS):
        start, second = START_NS + number * 10**9, 10**9
        yield make_generation(
            slot=number % 4,
            client="an-agent",
            start_ns=start,
            admitted_ns=start + second,
            end_ns=start + 5 * second,
            timings=Timings(queue_ms=1000.0, prompt_ms=1000.0, predict_ms=3000.0),
            tokens=[make_token(at, time_ns=start + (2 + at) * second) for at in range(4)],
            stalls=(Stall(token_index=2, ms=900.0),) * (number % 10 == 0),
        )


def server_page() -> Row:
    """To run it alone: `python -c "from benchmarks.viewer import *; print(server_page())"`."""
    with scratch() as folder, npast_server("ui", db=folder / "npast.db") as server:
        store_all(server.db, _requests())
        samples = _until_usable(f"{server.url}/npast/server", _point_at_one_of_all)
    return Row(f"Viewer, {REQUESTS:,} requests in lanes, until usable", samples, "ms", at_most=1000)


def _generations() -> Iterator[Generation]:
    """Real texts, with a few tokens each: listing and searching read none."""
    texts, chance = (
        [(g.prompt_text, g.answer_text) for g in labelled(healthy=True)],
        random.Random(1),
    )
    for number in range(GENERATIONS):
        prompt, answer = chance.choice(texts)
        findings = [Finding(code="empty_reply", message="", remedy="")] * (chance.random() < 0.0001)
        yield make_generation(
            prompt=Prompt(text=f"Order {number}. {prompt}"),
            text=answer,
            model=f"model-{number % 5}",
            findings=findings,
        )


def _slowest_query(server: Server) -> tuple[float, str]:
    took = []
    for query in QUERIES:
        start = time.perf_counter()
        assert server.call(f"/npast/api/generations?{urlencode(query)}").status == 200
        took.append(((time.perf_counter() - start) * 1000, json.dumps(query)))
    return max(took)


def command_seconds(*arguments: object) -> float:
    start = time.perf_counter()
    npast(*arguments, check=True)
    return time.perf_counter() - start


def rows() -> Iterator[Row]:
    yield server_page()
    with scratch() as folder, npast_server("ui", db=folder / "npast.db") as server:
        store_all(server.db, [long := make_generation(TOKENS)])
        samples = _until_usable(f"{server.url}/npast/g/{long.id}", _inspect_last_token)
        yield Row(f"Viewer, {TOKENS:,} tokens, until usable", samples, "ms", at_most=1000)
        assert store_all(server.db, _generations()).count() == GENERATIONS + 1
        slowest = [_slowest_query(server) for _ in range(ROUNDS)]
        stats = [command_seconds("stats", "--by", "day", "--db", server.db) for _ in range(ROUNDS)]
        megabytes = server.db.stat().st_size / 1e6
        deletes = [command_seconds("delete", "last", "-y", "--db", server.db) for _ in range(3)]
    yield Row(f"`npast stats --by day`, {GENERATIONS:,} stored", stats, "s", at_most=1)
    yield Row(
        f"`npast delete` of one, {GENERATIONS:,} stored", deletes, "s", detail=f"{megabytes:.0f} MB"
    )
    yield Row(
        f"Slowest of {len(QUERIES)} lists and searches, {GENERATIONS:,} stored",
        [milliseconds for milliseconds, _ in slowest],
        "ms",
        at_most=200,
        detail=f"`{sorted(slowest)[ROUNDS // 2][1]}`",
    )
