"""The engine's time for a token under `npast run`, on the fast model.

Rounds are short, so that both sides of a ratio see the same machine. Two processes of one program
can differ for as long as they live, so the servers are replaced several times. A second bare
server shows what is left of both errors, and a relay what any program in between costs.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from benchmarks.chats import engine_microseconds
from benchmarks.relay import relay
from benchmarks.rounds import Rounds, alternate
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server
from tests.support import llama_server as real
from tests.support.fast_model import fast_model

STARTS, ROUNDS, TOKENS = 5, 50, 20
ARGUMENTS = "-fa", "on", "-np", 1


def _per_token(url: str) -> float:
    """The first request warms the caches, and its export falls in the time of the second."""
    engine_microseconds(url, 4)
    return engine_microseconds(url, TOKENS)


def rows() -> Iterator[Row]:
    found = defaultdict(list)
    with endpoint():
        for _ in range(STARTS):
            with (
                real.llama_server(fast_model(), *ARGUMENTS) as twin,
                real.llama_server(fast_model(), *ARGUMENTS) as bare,
                real.llama_server(fast_model(), *ARGUMENTS) as behind,
                relay(behind.url) as copying,
                full_server("run", "--", *real.command(fast_model(), *ARGUMENTS)) as run,
            ):
                servers = {"twin": twin, "bare": bare, "relay": copying, "run": run}
                ways = {name: partial(_per_token, server.url) for name, server in servers.items()}
                for name, values in alternate(ways, ROUNDS).items():
                    found[name] += values
                assert run.newest(outcome="ok").tokens[-1].top
    rounds = Rounds(found)
    for name, way, other, target in (
        ("`run`, the engine's time for a token ÷ behind a plain relay", "run", "relay", 1.01),
        ("`run`, the engine's time for a token ÷ bare", "run", "bare", None),
        ("Control: a second bare server ÷ the first", "twin", "bare", None),
    ):
        detail = f"{rounds.median(way):,.0f} µs against {rounds.median(other):,.0f} µs"
        yield Row(name, rounds.ratio(way, other), at_most=target, detail=detail)
