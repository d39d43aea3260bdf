"""npast's own processor time for a token under `run`, beside a relay that only copies bytes."""

from collections.abc import Iterator
from functools import partial

from benchmarks.chats import chat
from benchmarks.processor import seconds_used, seconds_when_idle, with_recorder
from benchmarks.relay import relay
from benchmarks.rounds import Rounds, alternate
from benchmarks.run_engine import ARGUMENTS
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server
from tests.support import llama_server as real
from tests.support.fast_model import fast_model

TOKENS, ROUNDS = 1000, 9


def _per_token(url: str, pid: int) -> list[float]:
    """The microseconds of the process that relays, and then of its recorder process, if any."""
    pids = with_recorder(pid)
    seconds_when_idle(*pids)
    before = list(map(seconds_used, pids))
    chat(url, TOKENS, stream=True)
    seconds_when_idle(*pids)
    return [(seconds_used(p) - used) * 1e6 / TOKENS for p, used in zip(pids, before, strict=True)]


def rows() -> Iterator[Row]:
    with (
        endpoint(),
        real.llama_server(fast_model(), *ARGUMENTS) as bare,
        relay(bare.url) as copying,
        full_server("run", "--", *real.command(fast_model(), *ARGUMENTS)) as run,
    ):
        ways = {
            "run": partial(_per_token, run.url, run.process.pid),
            "plain": partial(_per_token, copying.url, copying.pid),
        }
        found = alternate(ways, ROUNDS)
        assert run.newest(outcome="ok").tokens[-1].top
    rounds = Rounds(
        relay=[used[0] for used in found["run"]],
        all=list(map(sum, found["run"])),
        plain=list(map(sum, found["plain"])),
    )
    for way, whose, target in (("relay", "the relay's", 1.3), ("all", "all of npast's", 3)):
        yield Row(
            f"`run`, {whose} processor time for a streamed token ÷ a plain relay's",
            rounds.ratio(way, "plain"),
            at_most=target,
            detail=f"{rounds.median(way):.0f} µs against {rounds.median('plain'):.0f} µs",
        )
