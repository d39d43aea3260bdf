"""llama-swap, under `npast run` and behind `npast proxy`."""

import json
import os
import shlex
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.picky import picky
from tests.support.processes import eventually, free_port, gone, npast, running
from tests.support.servers import npast_server

ASK = {"prompt": "1, 2, 3,", "n_predict": 4, "return_tokens": True}
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4, "temperature": 1.5}
LOAD_SECONDS = 1


def swapper_command(folder):
    """And its address. All its models share one file."""

    def model(size, *start, **more):
        words = [*start, *real.command(fast_model(), "-c", size)]
        return {"cmd": shlex.join(map(str, words)) + " --port ${PORT}"} | more

    slowly = "sh", "-c", f'sleep {LOAD_SECONDS}; exec "$@"', "sh"
    untapped = "sh", "-c", f'test -e {folder}/tap || unset LD_PRELOAD; exec "$@"', "sh"
    models = {
        "first": model(256, aliases=["other-name"]),
        "second": model(512, *slowly, filters={"setParams": {"temperature": 0.25}}),
        "static": model(256, *untapped),
    }
    config, address = folder / "swap.json", f"127.0.0.1:{free_port()}"
    config.write_text(json.dumps({"startPort": free_port(), "models": models}))
    program = [sys.executable, Path(real.__file__).with_name("swapper.py")]
    if named := os.environ.get("NPAST_TEST_LLAMA_SWAP"):
        program = [named]
    return [*program, "--config", config, "--listen", address], address


@contextmanager
def under_run(folder):
    command, address = swapper_command(folder)
    with npast_server("run", "--upstream", address, "--", *command, db=folder / "run.db") as server:
        server.folder = folder
        yield server


@pytest.fixture(scope="module")
def tapped(tmp_path_factory):
    with under_run(tmp_path_factory.mktemp("swap")) as server:
        yield server


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swap")
    command, address = swapper_command(folder)
    with (
        running(command, f"http://{address}/health"),
        picky(f"http://{address}") as between,
        npast_server("proxy", between.url, db=folder / "proxy.db") as server,
    ):
        server.seen, server.bare = between.seen, f"http://{address}"
        yield server


@pytest.fixture(params=["tapped", "proxied"])
def either(request):
    return request.getfixturevalue(request.param)


def answer(server, model, path="/completion", body=ASK):
    response = server.call(path, body | {"model": model})
    assert response.status == 200, response.text
    return server.record(response)


def engines(server):
    children = psutil.Process(server.process.pid).children(recursive=True)
    return [child for child in children if not gone(child) and child.name() == "llama-server"]


def test_a_record_has_the_swappers_id_and_a_swap_is_load_time(either):
    answer(either, "first")
    swapped, loaded, aliased = (answer(either, name) for name in ("second", "second", "other-name"))
    seen = [(r.model, r.runtime.n_ctx, r.missing, r.prompt_text) for r in (swapped, aliased)]
    assert seen == [("second", 512, 0, "1, 2, 3,"), ("first", 256, 0, "1, 2, 3,")]
    assert swapped.timings.load_ms > 1000 * LOAD_SECONDS > swapped.timings.queue_ms
    assert ("swap" if swapped.capture == "engine" else "loaded") in swapped.notes[0]
    assert loaded.timings.load_ms is None
    assert either.metric("npast_requests_total", model="second") >= 2
    assert either.call("/completion", ASK | {"model": "made-up"}).status >= 400
    assert "made-up" not in either.call("/metrics").text


def test_its_other_paths_are_traced_with_their_settings_and_findings(either):
    own = answer(either, "ignored", "/upstream/second/v1/chat/completions", CHAT)
    assert (own.model, own.route, own.settings.temperature) == (
        "second",
        "/v1/chat/completions",
        1.5,
    )
    assert "length_cutoff" in [finding.code for finding in own.findings]
    assert answer(either, "second", "/v/chat/completions", CHAT).route == own.route


def test_a_setting_that_it_rewrites_is_the_engines_or_absent(tapped, proxied):
    for server in (tapped, proxied):
        reported = answer(server, "second", body=ASK | {"temperature": 1.5})
        assert reported.settings.temperature == 0.25
    seen, unseen = (answer(s, "second", "/v1/chat/completions", CHAT) for s in (tapped, proxied))
    assert (seen.settings.temperature, seen.settings.max_tokens, seen.settings.top_k) == (
        0.25,
        4,
        40,
    )
    assert (unseen.settings.temperature, "rewrite" in unseen.notes[-1]) == (None, True)


def test_its_own_series_are_in_the_scrape(either):
    eventually(lambda: "llamaswap_" in either.call("/metrics").text)


def test_replay_and_rescore_take_its_url(tapped, proxied):
    origin = answer(tapped, "second")
    for url in (tapped.url, proxied.url, proxied.bare):
        for command in ("replay", "rescore"):
            done = npast(command, origin.id, "--url", url, "--db", tapped.db)
            assert done.returncode == 0, done.stderr
            made = tapped.store.get("last")
            assert (made.derived.kind, made.derived.origin) == (command, origin.id)
            assert (made.model, made.answer_text) == ("second", origin.answer_text)
    done = npast("replay", origin.id, "--url", proxied.bare, "--db", tapped.db, "--model", "none")
    assert (done.returncode, "'none'" in done.stderr) == (1, True)


def test_the_proxy_asks_nothing_ahead_of_a_request_or_while_idle_and_causes_no_swap(proxied):
    answer(proxied, "first")
    proxied.seen.clear()
    time.sleep(1)
    assert proxied.seen == []
    for name in ("second", "first") * 2:  # Back to back, as an agent with two models sends them.
        last = proxied.call("/v1/chat/completions", CHAT | {"model": name})
    proxied.record(last)
    assert not {"/", "/api/version"} & {path for path, _ in proxied.seen}
    assert [model["model"] for model in proxied.call("/running").json["running"]] == ["first"]


def test_a_model_out_of_the_taps_reach_is_captured_over_http_until_it_is_back(tapped):
    unseen = answer(tapped, "static")
    eventually(lambda: "out of the tap's reach" in tapped.process.output)
    over_http = answer(tapped, "static")
    assert (unseen.missing, over_http.capture, over_http.missing) == (4, "http", 0)
    (tapped.folder / "tap").touch()
    answer(tapped, "first")
    eventually(lambda: answer(tapped, "static").capture == "engine")
    assert answer(tapped, "static").missing == 0


def test_a_reload_is_no_stop(tmp_path):
    with under_run(tmp_path) as server:
        answer(server, "first")
        [before] = engines(server)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: gone(before))
        time.sleep(11)  # Past the limit for a server that was told to stop.
        assert answer(server, "first").outcome == "ok"


@pytest.mark.parametrize("victim", ["npast", "the swapper"])
def test_its_servers_outlive_neither_it_nor_npast(tmp_path, victim):
    with under_run(tmp_path) as server:
        answer(server, "first")
        [engine] = engines(server)
        (server.process if victim == "npast" else engine.parent()).kill()
        eventually(lambda: gone(engine))
