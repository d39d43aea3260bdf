"""15,000 requests leave the proxy as it was, and every count of their tokens agrees."""

import asyncio

import aiohttp
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.faults.helpers import MB, memory, processes
from tests.support.processes import eventually

REQUESTS, WARM_UP, BURST, CLIENTS = 15_000, 6_000, 250, 8


async def send(url, numbers):
    """The tokens that the clients got."""

    async def client(session):
        got = 0
        for number in numbers:
            body = {"prompt": f"p{number}", "model": f"m{number}", "n_predict": 1 + number % 5}
            async with session.post(
                f"{url}/completion", json=body | {"stream": number % 2 == 0}
            ) as response:
                if number % 2:
                    got += (await response.json())["tokens_predicted"]
                else:
                    got += (await response.read()).count(b'"stop":false')
        return got

    async with aiohttp.ClientSession() as session:
        return sum(await asyncio.gather(*(client(session) for _ in range(CLIENTS))))


@pytest.mark.timeout(1500)
def test_soak(proxy, otlp):
    def paced(numbers):
        """The relay outruns the recorder, which is then meant to drop requests."""
        got = 0
        for first in numbers[::BURST]:
            got += asyncio.run(send(server.url, iter(range(first, first + BURST))))
            eventually(lambda: len(server.store.summaries(outcome="running")) < 10, interval=0.02)
            eventually(lambda: server.store.count() >= first, interval=0.02)  # noqa: B023
        return got

    def at_rest(requests):
        eventually(
            lambda: (
                server.store.count() == requests and not server.store.summaries(outcome="running")
            )
        )
        series = len(server.call("/metrics").text.splitlines())
        threads = sum(process.num_threads() for process in processes(server))
        return memory(server), threads, sum(p.num_fds() for p in processes(server)), series

    with proxy("--console", "summary") as server:
        got = paced(range(WARM_UP))
        size, threads, descriptors, series = at_rest(WARM_UP)
        got += paced(range(WARM_UP, REQUESTS))
        after = at_rest(REQUESTS)
        print("memory, threads, descriptors, series:", (size, threads, descriptors, series), after)
        assert after[0] < size + 6 * MB  # 670 bytes a request.
        assert (after[1] <= threads + 1, after[2] <= descriptors + 2, after[3]) == (
            True,
            True,
            series,
        )
        assert server.metric("npast_telemetry_dropped_total") == 0
        counted = server.metric("npast_predicted_tokens_total")

    in_spans = sum(
        event.name == "token"
        for body in otlp.bodies
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
        for event in span.events
    )
    stored = sum(len(generation.tokens) for generation in server.store.generations())
    assert got == counted == in_spans == stored == 3 * REQUESTS
