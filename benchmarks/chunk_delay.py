"""How much later a chunk arrives through the proxy, with 64 streams of 50 tokens a second."""

from collections.abc import Iterator
from functools import partial

from benchmarks.rounds import alternate, percentile_99
from benchmarks.streams import stream
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server
from tests.support.fake_upstream import fake_upstream


def _tail(url: str, **body: object) -> float:
    # Two requests each and a spread start, so that some always end while others stream.
    return percentile_99(stream(url, 64, requests=2, spread=2, n_predict=128, delay=0.02, **body))


def rows() -> Iterator[Row]:
    with endpoint(), fake_upstream() as upstream, full_server("proxy", upstream.url) as proxy:
        ways = {
            "direct": partial(_tail, upstream.url, n_probs=5),
            "proxy": partial(_tail, proxy.url),
        }
        rounds = alternate(ways, 5)
    added = [a - b for a, b in zip(rounds["proxy"], rounds["direct"], strict=True)]
    direct = f"direct {rounds.median('direct'):.2f} ms"
    yield Row(
        "Proxy, 64 streams, p99 delay of a chunk − direct", added, "ms", at_most=5, detail=direct
    )
