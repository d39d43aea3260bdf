"""A client stalls, a sink raises, the terminal blocks, or the process forks."""

import subprocess
import sys

from npast.pipeline.worker import BURST_CAPACITIES
from npast.store import Store
from tests.faults.helpers import MB, complete, dropped, memory, warnings
from tests.support.fake_upstream import fake_upstream
from tests.support.processes import NPAST, answers, eventually, free_port, in_the_recorder
from tests.support.servers import Server, npast_server, open_request

FORKING = """
import os, sys, llama_cpp, npast
npast.instrument(store=sys.argv[2])
llama = llama_cpp.Llama(sys.argv[1], n_threads=1, n_threads_batch=1, verbose=False)
llama("before", max_tokens=2, temperature=0)
stream = llama("across", max_tokens=3, temperature=0, stream=True)
next(stream)
for name in ("first child", "second child"):
    if not (child := os.fork()):
        stream.close()
        llama(name, max_tokens=2, temperature=0)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
list(stream)
"""
RAISING = """
from npast.sinks.otel.sink import SpanSink
SpanSink.finish = SpanSink.progress = lambda *_: {}["secret"]
"""
STUCK = """
import os, time
from npast.pipeline import pipeline, worker
from npast.sinks.otel.sink import SpanSink

def finish(*arguments, finish=SpanSink.finish):
    while os.path.exists(os.environ["STUCK_IF"]):
        time.sleep(0.01)
    finish(*arguments)

SpanSink.finish, pipeline.QUEUE_TOKENS, worker.BURST_SECONDS = finish, 1000, 600
"""


def test_a_client_that_reads_nothing_holds_up_nobody_behind_the_proxy(proxy):
    with proxy() as server:
        complete(server)
        before, body = memory(server), {"prompt": "a", "n_predict": 1_000_000, "stream": True}
        with open_request(f"{server.url}/completion", body):
            counts = [-1]

            def stalled():
                counts.append(server.metric("npast_predicted_tokens_total"))
                return counts[-1] == counts[-2] > 3

            eventually(stalled, interval=1)
            complete(server)
            assert counts[-1] < 200_000  # The upstream is made to wait, as it would be directly.
            assert memory(server) < before + 150 * MB
        assert server.newest(outcome="cancelled").tokens


def test_nor_does_it_hold_up_the_engine_of_serve(model_path, db):
    body = {
        "prompt": "1, 2, 3,",
        "n_predict": 300,
        "n_probs": 100,
        "temperature": 0,
        "stream": True,
    }
    with (
        npast_server("serve", model_path, "--threads", 1, db=db) as server,
        open_request(f"{server.url}/completion", body) as connection,
    ):
        assert len(server.newest(outcome="ok").tokens) == 300
        complete(server, 1)
        events = (line for line in connection.makefile("rb") if line.startswith(b"data:"))
        assert b'"stop":true' in [next(events) for _ in range(301)][-1]


def test_a_sink_that_raises_costs_neither_requests_nor_the_other_sinks(proxy, tmp_path):
    with proxy(env=in_the_recorder(tmp_path, RAISING), faultless=False) as server:
        for _ in range(3):
            assert len(server.record(complete(server)).tokens) == 3
        assert dropped(server, "spans") >= 6
    assert server.process.output.count("spans failed with KeyError") == 1
    assert "secret" not in server.process.output


def test_behind_a_stuck_sink_a_burst_waits_and_the_rest_is_counted_as_lost(proxy, tmp_path):
    stuck = tmp_path / "stuck"
    stuck.touch()
    env = in_the_recorder(tmp_path, STUCK) | {"STUCK_IF": stuck}
    with proxy("--console", "off", env=env) as server:
        for _ in range(20):
            complete(server, 1000)
            server.call("/metrics")  # So that the recorder process has read the request.
        lost = dropped(server, "pipeline")
        stuck.unlink()
        # Each fills the queue. A request's start can overtake the end of the one before it.
        assert BURST_CAPACITIES <= 20 - lost <= BURST_CAPACITIES + 2
        eventually(lambda: server.metric("npast_requests_total", outcome="ok") == 20 - lost)
        server.record(complete(server, 1000))
    assert [len(g.tokens) for g in server.store.generations()] == [1000] * int(21 - lost)
    [warning] = warnings(server)
    assert "not keeping up" in warning


def test_a_terminal_that_takes_no_more_holds_up_nothing(upstream, db):
    url = f"http://127.0.0.1:{free_port()}"
    command = [
        *NPAST,
        "proxy",
        upstream.url,
        "--port",
        url.rpartition(":")[2],
        "--console",
        "tokens",
    ]
    with subprocess.Popen([*command, "--db", db], stdout=subprocess.PIPE) as process:
        server = Server(process, url, db)
        try:
            eventually(lambda: answers(f"{url}/health"))
            sent = []
            eventually(lambda: sent.append(complete(server, 4000)) or dropped(server, "terminal"))
        finally:
            process.terminate()
        assert process.wait(60) == 0
    assert server.store.count() == len(sent)


def test_after_a_fork_each_process_records_its_own_exactly_once(model_path, db, otlp):
    done = subprocess.run(
        [sys.executable, "-c", FORKING, model_path, db], capture_output=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, b"")
    Store(db).verify()
    stored = {g.prompt_text: (g.outcome, len(g.tokens)) for g in Store(db).generations()}
    children = dict.fromkeys(("first child", "second child"), ("ok", 2))
    assert stored == {"before": ("ok", 2), "across": ("ok", 3), **children}
    assert len({span.trace_id for span in otlp.spans}) == len(otlp.spans) == 4


def test_an_upstream_that_is_loading_says_so_through_the_proxy(db):
    with (
        fake_upstream("loading") as loading,
        npast_server("proxy", loading.url, db=db, ready="/metrics") as server,
    ):
        response = server.call("/completion", {"prompt": "a"})
        record = server.record(response)
    assert (response.status, record.outcome, record.error.message) == (
        503,
        "error",
        "Loading model",
    )


def test_an_upstreams_broken_metrics_do_not_break_a_scrape(proxy):
    with proxy() as server:
        server.record(complete(server))
        assert server.metric("npast_requests_total") == 1
