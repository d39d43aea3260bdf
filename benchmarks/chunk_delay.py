"""How much later a chunk arrives through the relay, with 64 streams at once."""

from collections.abc import Iterator
from functools import partial

from benchmarks.processor import seconds_when_idle, with_recorder
from benchmarks.rounds import alternate, percentile_99
from benchmarks.streams import stream
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server
from tests.support.fake_upstream import fake_upstream

STREAMS, SPEED, REQUESTS, TOKENS, ROUNDS = 64, 50, 2, 100, 4


def _tail(url: str, pid: int, **body: object) -> float:
    # With a spread start, some requests always end while others stream.
    delays = stream(url, STREAMS, REQUESTS, spread=2, n_predict=TOKENS, delay=1 / SPEED, **body)
    seconds_when_idle(*with_recorder(pid))
    return percentile_99(delays)


def rows() -> Iterator[Row]:
    """A fake server has no tap, but with `--no-probs` the relay works as it does under `run`."""
    with (
        endpoint(),
        fake_upstream() as upstream,
        full_server("proxy", upstream.url) as proxy,
        full_server("proxy", upstream.url, "--no-probs") as copying,
    ):
        ways = {
            "direct": partial(_tail, upstream.url, upstream.pid),
            "copying": partial(_tail, copying.url, copying.process.pid),
            "n_probs": partial(_tail, upstream.url, upstream.pid, n_probs=5),
            "proxy": partial(_tail, proxy.url, proxy.process.pid),
        }
        rounds = alternate(ways, ROUNDS)
    for name, way, direct, target in (
        ("The relay as under `run`", "copying", "direct", 2),
        ("`proxy`", "proxy", "n_probs", 5),
    ):
        yield Row(
            f"{name}, {STREAMS} streams of {SPEED} tokens/s, p99 delay of a chunk − direct",
            rounds.difference(way, direct),
            "ms",
            at_most=target,
            detail=f"direct {rounds.median(direct):.1f} ms",
        )
