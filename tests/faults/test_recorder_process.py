"""The recorder process is stopped, killed or cannot start, and no client notices."""

import asyncio
import signal
import subprocess
import sys
import time

import aiohttp
import psutil
import pytest

from npast.store import Store
from tests.faults.helpers import complete, warnings
from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.processes import eventually, gone, in_the_recorder, recorder_of
from tests.support.servers import npast_server

STREAMS, TOKENS = 64, 40
DYING = """
import os, pathlib
starts = pathlib.Path(os.environ["STARTS"])
with starts.open("a") as file:
    file.write("x")
if len(starts.read_text()) > 1:
    raise SystemExit("broken")
"""
APPLICATION = """
import os, sys, time, llama_cpp, npast, prometheus_client, psutil
npast.instrument(store=sys.argv[2])
llama = llama_cpp.Llama(sys.argv[1], n_threads=1, n_threads_batch=1, verbose=False)
stream = llama("4, 5, 6,", max_tokens=6, temperature=0, stream=True)
next(stream)
[recorder] = psutil.Process().children()
recorder.kill()
assert len(list(stream)) > 1
while psutil.Process().children() in ([], [recorder]):
    time.sleep(0.05)
llama("1, 2, 3,", max_tokens=3, temperature=0)
labels = {"stage": "recorder", "kind": "generations"}
print(prometheus_client.REGISTRY.get_sample_value("npast_telemetry_dropped_total", labels))
"""
AT_ONCE = """
import multiprocessing, sys, llama_cpp, npast
sys.frozen = sys.argv[3] == "frozen"
sys.executable = "/bin/false" if sys.argv[3] == "embedded" else sys.executable
npast.instrument(store=sys.argv[2])
llama = llama_cpp.Llama(sys.argv[1], n_threads=1, n_threads_batch=1, verbose=False)
ask = lambda: llama("1, 2, 3,", max_tokens=2, temperature=0)
if sys.argv[3] == "multiprocessing":
    multiprocessing.get_context("fork").Process(target=ask).start()
else:
    ask()
"""


def lost(server, kind):
    return server.metric("npast_telemetry_dropped_total", stage="recorder", kind=kind)


async def stream_through(url, fault):
    """Each stream's body. `fault` is called once all are open and the first has some tokens."""
    opened, begun = asyncio.Semaphore(0), asyncio.Event()

    async def client(session, number):
        body = {"prompt": f"stream {number}", "n_predict": TOKENS, "stream": True, "delay": 0.05}
        asking = asyncio.create_task(session.post(f"{url}/completion", json=body))
        opened.release()
        async with await asking as response:
            first = await response.content.readline()
            begun.set()
            return first + await response.read()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        streams = asyncio.gather(*(client(session, number) for number in range(STREAMS)))
        for _ in range(STREAMS):
            await opened.acquire()
        await begun.wait()
        fault()
        return await streams


@pytest.fixture(params=["run", "proxy"])
def server(request, proxy, db):
    command = real.command(fast_model(), "-np", 4)
    run = npast_server("run", "--console", "off", "--", *command, db=db)
    with run if request.param == "run" else proxy("--console", "off") as server:
        server.is_tapped = request.param == "run"
        yield server


def test_after_a_kill_in_64_streams_new_requests_are_whole_and_the_loss_is_counted(server):
    before = server.record(complete(server))
    recorder = recorder_of(server.process.pid)
    bodies = asyncio.run(stream_through(server.url, recorder.kill))
    assert all(body.count(b'"stop":false') >= 1 and b'"stop":true' in body for body in bodies)
    eventually(lambda: lost(server, "processes") == 1)
    after = server.record(complete(server, 5))
    assert (len(after.tokens), all(token.text and token.top for token in after.tokens)) == (5, True)
    assert (after.capture, after.prompt_text) == (before.capture, before.prompt_text)
    assert after.runtime == before.runtime
    assert (after.capture == "engine") == server.is_tapped
    whole = [g for g in server.store.generations() if g.route and g.outcome == "ok"]
    assert all(g.prompt.count == len(g.prompt.tokens) for g in whole)
    counted = lost(server, "generations")
    assert len(whole) + counted >= STREAMS + 2
    assert counted <= STREAMS + 1

    recorder_of(server.process.pid).kill()
    eventually(lambda: lost(server, "processes") == 2)
    assert lost(server, "generations") >= counted
    assert len([line for line in warnings(server) if "recorder process" in line]) == 1


def test_a_stopped_recorder_holds_up_no_stream_and_loses_nothing(server):
    recorder = recorder_of(server.process.pid)
    bodies = asyncio.run(stream_through(server.url, recorder.suspend))
    assert all(b'"stop":true' in body for body in bodies)
    eventually(lambda: len(server.store.summaries(outcome="ok", limit=100)) == STREAMS)
    stored = list(server.store.generations())
    assert {g.prompt_text.strip() for g in stored} == {f"stream {n}" for n in range(STREAMS)}
    assert all(len(g.tokens) == TOKENS and g.tokens[-1].text for g in stored)
    assert server.metric("npast_telemetry_dropped_total") == 0


def test_a_recorder_that_keeps_dying_is_reported_once_and_restarted_less_often(proxy, tmp_path):
    starts = tmp_path / "starts"
    with proxy(env=in_the_recorder(tmp_path, DYING) | {"STARTS": starts}) as server:
        recorder_of(server.process.pid).kill()
        began = time.monotonic()
        eventually(lambda: len(starts.read_text()) >= 5)
        assert time.monotonic() - began >= 1 + 2  # The pauses before its last two starts.
        complete(server)
        assert lost(server, "processes") >= 4
        eventually(lambda: lost(server, "generations") == 1)
        assert server.call("/npast/api/about").status == 503
    assert len([line for line in warnings(server) if "recorder process" in line]) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_command_flushes_a_recorder_that_is_behind_and_ends_it(proxy, otlp, number):
    with proxy() as server:
        recorder = recorder_of(server.process.pid)
        assert recorder.nice() > psutil.Process(server.process.pid).nice()
        if number != signal.SIGKILL:  # Or nobody would be left to wake it.
            recorder.suspend()
            recorder.send_signal(number)  # As a service manager would.
        complete(server)
        if number == signal.SIGKILL:
            server.call("/metrics")  # What is still in the relay dies with it.
        server.process.send_signal(number)
        server.process.wait(60)
        assert gone(recorder) or number == signal.SIGKILL
        eventually(lambda: gone(recorder))
    assert [(g.outcome, len(g.tokens)) for g in server.store.generations()] == [("ok", 3)]
    assert len(otlp.spans) == 1


def test_an_application_outlives_its_recorder(model_path, db):
    command = [sys.executable, "-c", APPLICATION, model_path, db]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr.count("npast:")) == (0, "1\n", 1)
    [whole] = [g for g in Store(db).generations() if g.outcome == "ok"]
    assert (whole.prompt_text, len(whole.tokens)) == ("1, 2, 3,", 3)


@pytest.mark.parametrize("kind", ["script", "multiprocessing", "frozen", "embedded"])
def test_a_program_that_exits_at_once_keeps_its_generation(model_path, db, kind):
    command = [sys.executable, "-c", AT_ONCE, model_path, db, kind]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert [len(g.tokens) for g in Store(db).generations()] == [2]
