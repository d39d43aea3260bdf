"""The OTLP endpoint is down, hung or overloaded."""

import pytest

from tests.faults.helpers import MB, complete, dropped, memory, warnings
from tests.support.otlp import http_receiver
from tests.support.processes import eventually, free_port, npast


@pytest.mark.parametrize("fault", ["down", "hung", "429"])
def test_requests_go_on_losses_are_counted_and_the_store_can_make_them_good(proxy, otlp, db, fault):
    env = {"OTEL_EXPORTER_OTLP_TIMEOUT": 1}
    if fault == "down":
        env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    elif fault == "hung":
        otlp.answering.clear()
    otlp.status = 429
    with proxy(env=env) as server:
        ids = [complete(server).headers["x-npast-trace-id"] for _ in range(20)]
        eventually(lambda: dropped(server, "otlp") == 20)
    assert len(warnings(server)) == 1
    assert "`npast resend`" in warnings(server)[0]

    otlp.answering.set()
    with http_receiver() as mended:
        assert npast("resend", "--db", db, "--since", "1h", env=mended.env).returncode == 0
    assert [(span.trace_id, len(span.events("token"))) for span in mended.spans] == [
        (id, 3) for id in ids
    ]


def test_a_stop_does_not_wait_for_a_hung_endpoint(proxy, otlp):
    otlp.answering.clear()
    with proxy(env={"OTEL_EXPORTER_OTLP_TIMEOUT": 600}) as server:
        record = server.record(complete(server))
        server.process.terminate()
        assert server.process.wait(9) == 0  # Docker kills it after 10 seconds.
    assert list(server.store.generations()) == [record]


def test_memory_stays_bounded_behind_an_endpoint_that_never_answers(proxy, otlp):
    otlp.answering.clear()
    with proxy("--no-store", "--console", "off", env={"OTEL_EXPORTER_OTLP_TIMEOUT": 600}) as server:
        sent = []

        def record_one():
            sent.append(complete(server, 4000))
            eventually(lambda: server.metric("npast_requests_total") == len(sent))

        while not dropped(server, "otlp"):
            record_one()
        full, lost = memory(server), dropped(server, "otlp")
        for _ in range(40):  # Kept, these would take 100 MB.
            record_one()
        assert dropped(server, "otlp") == lost + 40
        assert memory(server) < full + 70 * MB
    assert server.process.returncode == 0  # Nor does it keep the server from stopping.
    assert "did not answer before exit" in server.process.output
