"""From a poor set-up to a report and a trial, on a real llama-server."""

import json
import random
import shlex
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest

from npast.errors import UserError
from npast.experiments.trial.figures import judge
from npast.experiments.trial.playing import Played, spliced
from npast.experiments.trial.traffic import choose
from npast.pipeline.redact import redact
from npast.record import Run, Runtime
from npast.store import StoreSink
from tests.support import llama_server as real
from tests.support import puppet
from tests.support.conversations import tool_loop
from tests.support.fast_model import fast_model
from tests.support.poor_setups import recorded, talk, two_chats
from tests.support.processes import eventually, npast
from tests.support.records import store_all


@pytest.fixture(scope="module")
def poor(tmp_path_factory):
    db = tmp_path_factory.mktemp("poor") / "npast.db"
    return recorded(db, ("-np", 1, "-cram", 0), partial(two_chats, tokens=2500))


def trial(store, *arguments):
    return npast("trial", "--db", store.path, "--rounds", 3, *arguments, timeout=500)


def test_the_reports_remedy_ends_the_misses_and_leaves_the_store_alone(poor):
    page = npast("report", "--db", poor.path).stdout
    assert "cache_miss (evicted), 4 times" in page
    assert ("--cache-ram 8192\n" in page, "-cram" in page) == (True, False)
    before = poor.count(), len(poor.runs())
    done = trial(poor, "--remedy", "--json")
    assert "Playing 6 requests in 3 rounds, for about" in done.stderr
    found = json.loads(done.stdout)
    baseline, candidate = found["baseline"], found["candidate"]
    assert (baseline["tokens_again"] > 8000, candidate["tokens_again"] < 50) == (True, True)
    assert baseline["output_tokens"] == candidate["output_tokens"] == 6 * 12
    assert found["interval"][0] <= found["ratio"] <= found["interval"][1]
    assert (found["drift"]["tokens"], candidate["peak_bytes"] > 10**7) == (36, True)
    assert (poor.count(), len(poor.runs())) == before


def test_grammars_biases_and_tools_are_played_and_another_model_is_weighed(db):
    def traffic(server):
        talk(server, [], "One", grammar='root ::= "Only this."')
        talk(server, [], "Two", logit_bias={"1234": 100})
        talk(server, [], "Three", tools=puppet.TOOLS)

    flags = "--chat-template-file", puppet.TEMPLATE
    store = recorded(db, flags, traffic)
    records = list(store.generations())
    assert [list(one.constraints) for one in records] == [["grammar"], ["logit_bias"], ["tools"]]
    other = real.command(fast_model(recurrent=True), "-c", 4096, *flags)
    done = trial(store, "--", *other)
    # The grammar and the bias leave the other model no other words.
    assert "1 of 3 answers changed." in done.stdout or "2 of 3 answers changed." in done.stdout
    assert "The favourite agrees at" in done.stdout
    written = str(sum(len(one.tokens) for one in records))
    assert f"tokens written{written:>20}" in done.stdout


def test_a_candidate_that_does_not_start_or_does_less_work_gets_no_verdict(poor, tmp_path):
    (damaged := tmp_path / "half.gguf").write_bytes(fast_model().read_bytes()[:-100_000])
    done = trial(poor, "--", "-m", damaged)
    assert (done.returncode, done.stdout, "engine_failed (bad_model)" in done.stderr) == (
        1,
        "",
        True,
    )
    done = trial(poor, poor.summaries()[0].id, "--", "-c", 512)
    assert "Playing 3 requests" in done.stderr
    assert (done.returncode, "did not fit" in done.stderr) == (1, True)


def test_ctrl_c_leaves_no_process(poor):
    command = [sys.executable, "-m", "npast", "trial", "--db", poor.path, "--remedy"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        family = psutil.Process(process.pid).children
        eventually(lambda: any(one.name() == "llama-server" for one in family(recursive=True)))
        started = family(recursive=True)
        process.send_signal(signal.SIGINT)
    alive = psutil.wait_procs(started, timeout=20)[1]
    assert (process.returncode, [one for one in alive if one.status() != "zombie"]) == (1, [])


def test_what_cannot_work_is_refused_before_anything_starts(poor, db, tmp_path):
    def refusal(store, *arguments):
        done = trial(store, *arguments)
        assert (done.returncode, "Playing" in done.stderr) == (1, False)
        return done.stderr

    assert "needs --budget" in refusal(poor, "--budget", "2s", "--remedy")
    (other := tmp_path / "other.gguf").write_bytes(
        fast_model().read_bytes().replace(b"<|im_end|>", b"<|im_out|>")
    )
    assert "other vocabularies" in refusal(poor, "--", "-m", other)
    blind = store_all(tmp_path / "blind.db", map(redact, poor.generations()))
    assert "content off" in refusal(blind, "--", "-c", 9)

    npast("import", "--db", db, "-", input=npast("export", "--db", poor.path).stdout)
    imported = type(poor)(db)
    assert "came from a file" in refusal(imported, "--remedy")
    sink = StoreSink(db)
    sink.take(Run(capture="engine", runtime=Runtime(gpu_layers=9)))
    sink.flush()
    assert "still on the GPU" in refusal(
        imported, "--baseline", shlex.join(poor.runs()[0].command), "--remedy"
    )
    sink.close(None)


def test_the_next_prompt_has_the_answer_that_was_really_given():
    first, second = tool_loop(2)
    asked, stored = (
        [one.id for one in first.prompt.tokens],
        [one.id for one in second.prompt.tokens],
    )
    assert spliced(second, first, Played(asked, [one.id for one in first.tokens], 0))[0] == stored
    prompt, repeated = spliced(second, first, Played(asked, [7, 8, 9], 0))
    assert (prompt, repeated) == ([*asked, 7, 8, 9, *stored[len(asked) + 2 :]], len(asked) + 3)


def test_whole_conversations_are_chosen_to_fit_the_budget():
    newer, older = (list(tool_loop(2, name=name, prompt_ms=975.0)) for name in "ab")
    for one in older:
        one.start_ns, one.end_ns = one.start_ns - 10**12, one.end_ns - 10**12
    assert choose([newer, older], 20, 1, None) == (newer, 3, 18)
    assert choose([newer, older], 1000, 1, None) == (older + newer, 5, 50)
    with pytest.raises(UserError, match="needs --budget 19s"):
        choose([newer], 17, 1, None)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (0.5, "faster"), (2, "slower")])
def test_a_verdict_stands_out_from_the_noise(factor, verdict):
    draw = random.Random(1).lognormvariate
    rounds = (
        [[scale * draw(0, 0.05) for _ in range(5)] for scale in (1, factor)] for _ in range(500)
    )
    assert sum(judge(*one)[0] == verdict for one in rounds) >= 490
