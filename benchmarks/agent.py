"""What a turn of an agent costs under `npast run`. Each sends the whole history again."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from statistics import mean

from benchmarks.chats import chat, source_code
from benchmarks.processor import seconds_when_idle, with_recorder
from benchmarks.table import Row
from benchmarks.tracing import full_server
from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.otlp import http_receiver
from tests.support.processes import eventually

HISTORY, TURNS, ADDED, ANSWER = 37_000, 20, 460, 24
FLAGS = "--span-prompt", "new"


def _stored_bytes(db: Path) -> int:
    """Pages in use, whether they are in the file yet or still in its log."""
    with closing(sqlite3.connect(f"{db.as_uri()}?mode=ro", uri=True)) as connection:
        pages, free, size = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


def rows() -> Iterator[Row]:
    command = real.command(fast_model(), "-fa", "on", "-np", 1, "-c", 65_536)
    totals, prompts, messages = [], [], []
    with (
        http_receiver() as receiver,
        full_server("run", *FLAGS, "--", *command, env=receiver.env) as run,
    ):
        # The first turn, which is all new, only sets the totals from which the others count.
        for text in source_code(run.url, [HISTORY] + [ADDED] * TURNS):
            messages.append({"role": "user", "content": text})
            answer = chat(run.url, ANSWER, messages)
            messages.append(answer["choices"][0]["message"])
            prompts.append(answer["usage"]["prompt_tokens"])
            eventually(lambda: len(receiver.bodies) >= len(prompts))
            seconds = seconds_when_idle(*with_recorder(run.process.pid))
            totals.append((_stored_bytes(run.db), sum(map(len, receiver.bodies)), seconds))
        assert len(run.newest(outcome="ok").prompt.tokens) == prompts[-1]

    stored, sent, used = zip(*totals, strict=True)
    for name, values, scale, unit, target in (
        ("store", stored, 1e-3, "KB", 25),
        ("OTLP", sent, 1e-3, "KB", 40),
        ("processor", used, 1e3, "ms", 40),
    ):
        turns = [(later - earlier) * scale for earlier, later in pairwise(values)]
        yield Row(
            f"An agent's turn, `--span-prompt new`, {name}",
            [mean(turns)],  # A median would hide work that is done only now and then.
            unit,
            at_most=target,
            detail=f"mean of {TURNS} turns, from {min(turns):,.0f} to {max(turns):,.0f} {unit};"
            f" prompts of {prompts[1]:,} to {prompts[-1]:,} tokens",
        )
