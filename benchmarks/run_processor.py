"""npast's own processor time for a token under `run`, beside a relay that only copies bytes."""

from collections.abc import Iterator
from functools import partial

from benchmarks.chats import chat, engine_microseconds
from benchmarks.processor import seconds_when_idle
from benchmarks.relay import relay
from benchmarks.rounds import alternate
from benchmarks.run_engine import ARGUMENTS
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server
from tests.support import llama_server as real
from tests.support.fast_model import fast_model

TOKENS, ROUNDS = 1000, 4


def _per_token(url: str, pid: int, stream: bool) -> float:
    before = seconds_when_idle(pid)
    chat(url, TOKENS, stream=stream)
    return (seconds_when_idle(pid) - before) * 1e6 / TOKENS


def rows() -> Iterator[Row]:
    with (
        endpoint(),
        real.llama_server(fast_model(), *ARGUMENTS) as bare,
        relay(bare.url) as copying,
        full_server("run", "--", *real.command(fast_model(), *ARGUMENTS)) as run,
    ):
        ways = {
            "streamed": partial(_per_token, run.url, run.process.pid, stream=True),
            "relay": partial(_per_token, copying.url, copying.pid, stream=True),
            "not streamed": partial(_per_token, run.url, run.process.pid, stream=False),
        }
        rounds = alternate(ways, ROUNDS)
        assert run.newest(outcome="ok").tokens[-1].top
        token = engine_microseconds(bare.url, 200)
    for way, target in (("streamed", 3), ("not streamed", None)):
        yield Row(
            f"`run`, {way}, npast's processor time for a token ÷ a streaming relay's",
            rounds.ratio(way, "relay"),
            at_most=target,
            detail=f"{rounds.median(way):.0f} µs, relay {rounds.median('relay'):.0f} µs,"
            f" the bare server's token {token:,.0f} µs",
        )
