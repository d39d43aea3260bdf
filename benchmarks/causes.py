"""Cause each kind of slowness on a real llama-server, and see what npast says of it."""

import functools
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import combinations

from benchmarks.chats import source_code
from benchmarks.table import Row
from benchmarks.tracing import scratch
from npast.demo.model import demo_model
from npast.record import Generation
from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.servers import npast_server
from tests.support.slowness import answer, drafting, slow_server

# For each way to cause it: the finding, and three strengths.
KINDS = {
    "prompt": ("held_up", (12_000, 16_000, 22_000)),
    "queue": ("held_up", (500, 800, 1200)),
    "sampler": ("slow_sampler", (1, 2, 3)),
    "drafts": ("drafts_wasted", (2, 3, 5)),
    "loops": ("cpu_starved", (2, 3, 4)),
    "evict": ("paging", (10, 20, 40)),
}
CODES = {code for code, _ in KINDS.values()}
Causes = frozenset[tuple[str, int]]


def _cases() -> list[Causes]:
    """A request has one `held_up` at most, so its two reasons are no pair."""
    alone = [{(kind, strength)} for kind, (_, all) in KINDS.items() for strength in all]
    pairs = [
        {(kind, KINDS[kind][1][0]) for kind in two}
        for two in combinations(KINDS, 2)
        if two != ("prompt", "queue")
    ]
    return list(map(frozenset, alone + pairs))


def _wasted_ms(record: Generation, code: str) -> float | None:
    return next((one.evidence["wasted_ms"] for one in record.findings if one.code == code), None)


def _felt_ms(record: Generation, kind: str) -> float:
    """What a cause does to other requests reaches this one as `held_up`, and counts for that."""
    if KINDS[kind][0] == "held_up":
        return record.duration_ms
    waited_ms = record.time_spent.queue + sum(stall.ms for stall in record.stalls)
    return record.duration_ms - waited_ms


def _caused() -> Iterator[Row]:
    named, close, sums, misses = [], [], [], []
    with ExitStack() as stack:

        @functools.cache
        def server(drafts: int):
            arguments = drafting(drafts) if drafts else ()
            started = stack.enter_context(slow_server(stack.enter_context(scratch()), *arguments))
            answer(started, 20)
            return started

        @functools.cache
        def run(causes: Causes) -> Generation:
            settings = dict(causes)
            started = server(settings.pop("drafts", 0))
            tries = [answer(started, **settings) for _ in range(1 if causes else 5)]
            return sorted(tries, key=lambda record: record.duration_ms)[len(tries) // 2]

        for causes in _cases():
            record = run(causes)
            sums.append(record.time_spent.server / record.duration_ms * 100)
            for cause in causes:
                cost_ms = _felt_ms(record, cause[0]) - _felt_ms(run(causes - {cause}), cause[0])
                if cost_ms < record.duration_ms / 4:
                    continue
                said_ms = _wasted_ms(record, KINDS[cause[0]][0])
                named.append(said_ms is not None)
                close.append(abs((said_ms or 0) - cost_ms) <= 0.2 * cost_ms)
                if not close[-1]:
                    beside = "".join(f" with {kind}" for kind, _ in causes - {cause})
                    misses.append(f"{cause[0]}{beside} {(said_ms or 0) / cost_ms:.2f}×")
    count = f"of {len(named)} that cost a quarter of the time"
    yield Row(f"Causes that are named, {count}", [100 * sum(named) / len(named)], "%", at_least=95)
    yield Row(
        "… and whose seconds are within 20% of a run without them",
        [100 * sum(close) / len(close)],
        "%",
        at_least=95,
        detail="; ".join(misses),
    )
    yield Row("Of a request's time, the rest that is `server`", sums, "%")


def _healthy_records(seed: int) -> Iterator[Generation]:
    """Batched, with long contexts, and well drafted."""
    chance = random.Random(seed)
    ngrams = "--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", 3
    ngrams += "--spec-ngram-simple-size-m", 8
    for model, arguments, clients, sizes, tokens in (
        (fast_model(), ("-np", 4, "-c", 16_384), 4, [(20, 600)] * 160, (50, 300)),
        (fast_model(), ("-np", 1, "-c", 32_768), 1, [(2000, 9000)] * 8, (300, 600)),
        (demo_model(), ("-np", 3), 3, [(5, 30)] * 18, (20, 50)),
        (demo_model(), ("-np", 1, *ngrams), 1, [(30, 60)] * 14, (30, 60)),
    ):
        command = real.command(model, "-fa", "on", *arguments)
        with scratch() as folder, npast_server("run", "--", *command, db=folder / "db") as server:
            server.ignored = ()
            [source] = source_code(server.url, [9000])
            bodies = []
            for number, size in enumerate(sizes):
                text = source[: chance.randint(*size) * 2]
                body = {"prompt": f"{number}. " + f"{text}\n" * 3, "temperature": 0, "stream": True}
                bodies.append(body | {"n_predict": chance.randint(*tokens)})
            with ThreadPoolExecutor(clients) as pool:
                responses = list(pool.map(functools.partial(server.call, "/completion"), bodies))
            yield from map(server.record, responses)


def healthy(seed: int = 3) -> Iterator[Row]:
    records = list(_healthy_records(seed))
    found = [one.code for record in records for one in record.findings if one.code in CODES]
    drafted = sum(bool(record.drafts) for record in records)
    yield Row(
        "Healthy requests with a finding about speed",
        [sum(any(one.code in CODES for one in record.findings) for record in records)],
        f"of {len(records)}",
        at_most=len(records) // 100,
        detail="; ".join([f"{drafted} had drafts", *sorted(set(found))]),
    )


def rows() -> Iterator[Row]:
    yield from _caused()
    yield from healthy()
