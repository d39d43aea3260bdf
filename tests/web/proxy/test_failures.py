"""Real failures of a real llama-server under `npast run`, and the runs that they leave."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from npast.sources.tap import limits
from npast.store import Store
from tests.support import llama_server as real
from tests.support import programs
from tests.support.fast_model import fast_model
from tests.support.processes import NPAST, eventually, free_port, npast, recorder_of, started_by
from tests.support.servers import npast_server, open_request, total

ASK = {"prompt": "a", "n_predict": 3}
ENDLESS = {"prompt": "a", "n_predict": 100_000, "stream": True}
TEMPLATE = Path(__file__).with_name("chat.jinja")


def command(*arguments):
    return real.command(fast_model(), "-fa", "on", *arguments)


def failure(run):
    [finding] = [one for one in run.findings if one.code == "engine_failed"]
    return finding


def failed_start(db, *words):
    done = npast("run", "--db", db, "--port", free_port(), "--", *words, timeout=120)
    run = Store(db).run("last").run
    assert (done.returncode != 0, run.outcome, run.crash.loading) == (True, "failed", True)
    assert done.stdout.splitlines()[-1].strip() == f"Fix: {failure(run).remedy}"
    return run


def test_a_run_has_its_command_and_placement_and_an_ordinary_stop_is_no_failure(db, otlp):
    words = command("--api-key", "hunter2", "-np", 2)
    with npast_server("run", "--", *words, db=db, env={"LLAMA_ARG_UBATCH": 64}) as server:
        running = eventually(lambda: [run for run in server.store.runs() if run.load_ms])[0]
        response = server.call("/completion", ASK, headers={"authorization": "Bearer hunter2"})
        assert (server.record(response).run, running.outcome) == (running.id, "running")
    [run] = server.store.runs()
    assert (run.outcome, run.findings, run.model) == ("stopped", [], "fast-49152")
    assert run.command == tuple(str(word).replace("hunter2", "***") for word in words)
    assert (run.settings["--ubatch-size"], run.runtime.n_slots) == ("64", 2)
    assert {buffer.kind for buffer in run.buffers} == {"weights", "cache", "compute"}
    assert 0 < run.load_ms < (run.end_ns - run.start_ns) / 1e6
    assert run.runtime.version
    assert b"hunter2" not in db.read_bytes()
    assert "model loaded" in server.process.output
    [span] = [span for span in otlp.spans if span.name == "run fast-49152"]
    assert span.attributes["npast.run"] == run.id


def test_a_cut_file_and_a_missing_one(db, tmp_path):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(fast_model().read_bytes()[:-100_000])
    finding = failure(failed_start(db, *real.command(cut)))
    assert (finding.reason, "damaged or incomplete" in finding.message) == ("bad_model", True)
    assert "not within the file bounds" in finding.lines[0]
    assert "cannot be opened" in failure(failed_start(db, *real.command(tmp_path / "no"))).message


def test_a_flag_that_the_server_refuses_has_no_reason_made_up(db):
    assert failure(failed_start(db, *command("--no-such-flag"))).reason is None


def test_a_cache_that_has_no_room_loads_with_the_remedy(db, model_path):
    words = "prlimit", "--as=3000000000", *real.command(model_path, "-c", 400_000, "--fit", "off")
    failed = failed_start(db, *words)
    finding = failure(failed)
    assert (finding.reason, failed.crash.buffer) == ("out_of_memory", "cache")
    assert failed.crash.free_bytes < 3_000_000_000 < failed.crash.asked_bytes
    with npast_server("run", "--", *words, *finding.change.server_flags, db=db) as server:
        assert server.call("/completion", ASK).status == 200
    shown = npast("show", "--db", db, server.store.run("last").run.id[:8]).stdout
    assert f"--ctx-size: 400000 → {finding.change.server_flags[1]}" in shown


@pytest.mark.parametrize(
    ("name", "reason"), [("SIGSEGV", "aborted"), ("SIGABRT", "aborted"), ("SIGKILL", "killed")]
)
def test_a_signal_is_named_with_the_request_that_it_broke(db, name, reason):
    with npast_server("run", "--", *command("-c", 200_000), db=db) as server:
        finished = server.record(server.call("/completion", ASK))
        with open_request(f"{server.url}/completion", ENDLESS):
            broken = eventually(lambda: server.newest(outcome="running").tokens and server.newest())
            started_by(server.process.pid)[0].send_signal(getattr(signal, name))
            assert server.process.wait(60) == 128 + getattr(signal, name)
    run, broken = server.store.run(finished.run).run, server.store.get(broken.id)
    assert (failure(run).reason, run.crash.signal, run.crash.requests) == (
        reason,
        name,
        (broken.id,),
    )
    assert (broken.outcome, run.id[:8] in broken.error.message) == ("error", True)
    assert server.process.output.splitlines()[-1].strip() == f"Fix: {failure(run).remedy}"


def test_a_failure_reaches_a_scraper_before_the_exit_and_again_after_a_restart(db):
    def scrape():
        text = server.call("/metrics").text
        names = "npast_engine_failures_total", "npast_engine_failure_timestamp_seconds"
        return [total(text, name, reason="killed") for name in names]

    with npast_server("run", "--", *command(), db=db) as server:
        scrape(), time.sleep(4), scrape()
        started_by(server.process.pid)[0].kill()
        time.sleep(4)
        count, when = scrape()
        assert server.process.wait(60) == 137
    assert (count, abs(when - time.time()) < 60) == (1, True)
    with npast_server("run", "--", *command(), db=db) as server:
        eventually(lambda: scrape() == [0, when])


def test_the_oom_killer_is_named_where_the_cgroups_counter_rose(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    counters = [tmp_path / "memory.events", tmp_path / "memory/memory.oom_control"]
    counters[1].parent.mkdir()
    seen = []
    for kills, second in ((3, None), (3, 10), (4, 20)):
        for file in counters:
            file.write_text(f"oom_kill_disable 0\noom_kill {kills}\n")
        if second is None:
            memory = limits.MemoryLimits(os.getpid())
        else:
            memory.poll(second * 10**9)
            seen.append(memory.killed_near(second * 10**9))
    assert (seen, memory.killed_near(60 * 10**9)) == ([False, True], False)


def test_a_run_outlives_its_recorder_process(db):
    with npast_server("run", "--", *command(), db=db) as server:
        first = server.record(server.call("/completion", ASK))
        time.sleep(0.5)
        (recorder := recorder_of(server.process.pid)).kill()
        eventually(lambda: recorder_of(server.process.pid) != recorder)
        eventually(lambda: server.call("/npast/api/about").status == 200)
        assert server.record(server.call("/completion", ASK)).run == first.run
    [run] = server.store.runs()
    assert (run.outcome, bool(run.buffers)) == ("stopped", True)


def test_no_text_of_a_verbose_log_is_kept_or_taken_for_a_run(db):
    lines = (
        "hunter2\nsrv    load_model: loading model 'hunter2'\nx.c:1: GGML_ASSERT(hunter2) failed\n"
    )
    body = {"prompt": lines, "grammar": f"root ::= {json.dumps(lines)}", "n_predict": 200}
    with npast_server("run", "--no-content", "--", *command("-v"), db=db) as server:
        server.record(server.call("/completion", body))
    assert "hunter2" in server.process.output
    assert b"hunter2" not in db.read_bytes()
    assert [run.outcome for run in server.store.runs()] == ["stopped"]


def test_the_servers_output_reaches_a_terminal_as_it_did(db):
    script = "import os; os.write(1, b'a\\xff\\n%d' % os.isatty(1)); os.write(2, b'b\\n')"
    line = [*NPAST, "run", "--db", db, "--port", "0", "--", sys.executable, "-c", script]
    piped = subprocess.run(line, capture_output=True)
    assert (piped.stdout, b"b\n" in piped.stderr) == (b"a\xff\n0", True)
    reading, writing = pty.openpty()
    subprocess.run(line, stdout=writing, stderr=subprocess.DEVNULL)
    assert os.read(reading, 100) == b"a\xff\r\n1"
    assert Store(db).runs() == []


def test_what_the_server_leaves_out_of_a_request_is_a_finding(db):
    def parts(route, body):
        found = server.record(server.call(route, body)).findings
        return [one.reason for one in found if one.code == "request_part_ignored"]

    def chat(schema):
        parameters = {"type": "object", "properties": {"a": schema}, "required": ["a"]}
        tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
        return {"messages": [{"role": "user", "content": "a"}], "tools": [tool], "max_tokens": 3}

    with npast_server("run", "--", *command("--chat-template-file", TEMPLATE), db=db) as server:
        assert parts("/v1/chat/completions", chat({"type": "string", "maxLength": 99_999})) == [
            "grammar"
        ]
        assert parts("/v1/chat/completions", chat({"type": "string"})) == []
        asked = {"input": "a", "max_output_tokens": 3}
        assert parts("/v1/responses", asked | {"tools": [{"type": "web_search"}]}) == ["tools"]
        assert parts("/v1/responses", asked) == []


def router(folder, *arguments):
    (folder / "models").mkdir(exist_ok=True)
    for name in "ab":
        if not (link := folder / f"models/{name}.gguf").exists():
            link.symlink_to(fast_model())
    words = programs.llama_server(), "--models-dir", folder / "models", "-t", 1, "-c", 256
    cache = {"LLAMA_CACHE": folder, "HF_HOME": folder}
    return npast_server("run", "--", *words, "--offline", *arguments, db=folder / "db", env=cache)


def in_turn(server):
    return [server.record(server.call("/completion", ASK | {"model": name})) for name in "abab"]


def test_a_router_that_swaps_two_models_stops_with_the_remedy(tmp_path):
    with router(tmp_path, "--models-max", 1) as server:
        answers = in_turn(server)
    runs = server.store.runs()[::-1]
    assert [(run.id, run.model) for run in runs] == [(g.run, g.model) for g in answers]
    assert {(run.outcome, run.launcher, bool(run.buffers)) for run in runs} == {
        ("stopped", "router", True)
    }
    [finding] = runs[-1].findings
    assert (finding.code, finding.evidence["loads"]) == ("model_thrash", 4)
    assert "model_thrash" in [one.code for one in answers[-1].findings]
    from_log = json.loads(npast("explain", "--json", input=server.process.output).stdout)
    assert [run["model"] for run in from_log["runs"]] == list("abab")
    assert "model_thrash" in [one["code"] for one in from_log["findings"]]
    with router(tmp_path, "--models-max", 1, *finding.change.server_flags) as server:
        again = in_turn(server)
    assert [bool(g.timings.load_ms) for g in again] == [True, True, False, False]


def test_a_routers_model_that_dies_is_a_failure_of_that_run_alone(tmp_path):
    with router(tmp_path) as server:
        first, second = in_turn(server)[:2]
        children = psutil.Process(server.process.pid).children(recursive=True)
        next(c for c in children if "a" in c.cmdline()).send_signal(signal.SIGSEGV)
        run = eventually(lambda: server.store.runs(finding="engine_failed"))[0]
        assert (run.id, run.crash.signal, failure(run).reason) == (first.run, "SIGSEGV", "aborted")
        assert server.metric("npast_engine_failures_total", reason="aborted") == 1
    assert server.store.run(second.run).run.outcome == "stopped"
