"""How much later a chunk arrives through the proxy, with 64 streams at once."""

from collections.abc import Iterator
from functools import partial

import psutil

from benchmarks.rounds import alternate, percentile_99
from benchmarks.streams import stream
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server
from tests.support.fake_upstream import fake_upstream

STREAMS, SPEED, REQUESTS, TOKENS, ROUNDS = 64, 50, 2, 100, 4


def _tail(url: str, **body: object) -> float:
    # With a spread start, some requests always end while others stream.
    delays = stream(url, STREAMS, REQUESTS, spread=2, n_predict=TOKENS, delay=1 / SPEED, **body)
    return percentile_99(delays)


def _seconds(pid: int) -> tuple[float, float]:
    """Processor time of the event loop, and of all other threads."""
    used = {t.id: t.user_time + t.system_time for t in psutil.Process(pid).threads()}
    return used.pop(pid), sum(used.values())


def rows() -> Iterator[Row]:
    with endpoint(), fake_upstream() as upstream, full_server("proxy", upstream.url) as proxy:
        ways = {
            "direct": partial(_tail, upstream.url, n_probs=5),
            "proxy": partial(_tail, proxy.url),
        }
        before = _seconds(proxy.process.pid)
        rounds = alternate(ways, ROUNDS)
        after = _seconds(proxy.process.pid)
    chunks = STREAMS * REQUESTS * TOKENS * (ROUNDS + 1)
    loop, sinks = ((b - a) * 1e6 / chunks for a, b in zip(before, after, strict=True))
    yield Row(
        f"`proxy`, {STREAMS} streams of {SPEED} tokens/s, p99 delay of a chunk − direct",
        rounds.difference("proxy", "direct"),
        "ms",
        at_most=5,
        detail=f"direct {rounds.median('direct'):.1f} ms; a chunk takes {loop:.0f} µs"
        f" in the event loop and {sinks:.0f} µs in sinks",
    )
