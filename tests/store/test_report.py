import json

import pytest

from npast.record import Change, Derived, Finding, Run, Segment, TimeSpent, Timings, ToolCall
from npast.store import Store, StoreSink, erase
from tests.support.processes import npast
from tests.support.records import make_generation

COMMAND = "llama-server", "-m", "m.gguf", "-np", "2"
SECRET = "hunter2<b>"


def finding(code, reason=None, flags="", other=None, cause=None, **evidence):
    change = Change(server_flags=tuple(flags.split())) if flags else None
    told = {"message": "It was so.", "remedy": f"Mend {code}.", "excerpt": SECRET}
    return Finding(
        code=code, reason=reason, change=change, other=other, cause=cause, evidence=evidence, **told
    )


def request(id, *findings, **parts):
    parts = parts or {"prompt": 10_000.0}
    timings = Timings(prompt_ms=parts.get("prompt"))
    return make_generation(
        id=id, findings=list(findings), time_spent=TimeSpent(**parts), timings=timings
    )


def stored(db, *records, command=COMMAND):
    sink = StoreSink(db, lossless=True)
    sink.take(Run(capture="engine", model="test-model", command=command, outcome="stopped"))
    for record in records:
        sink.take(record) if isinstance(record, Run) else sink.finish(record)
    sink.close(None)
    return Store(db)


def told(causes):
    return [(cause.code, cause.count, cause.saves_ms, cause.example) for cause in causes]


MISS = "cache_miss", "evicted", "--parallel 1 --slot-prompt-similarity 0"


def test_remedies_are_ranked_and_joined_into_one_command_without_conflict(db):
    store = stored(
        db,
        request("a", finding(*MISS, wasted_ms=4000)),
        request("b", finding(*MISS, wasted_ms=8000)),
        request(
            "c", finding("held_up", "no_free_slot", "--parallel 3", wasted_ms=5000), queue=5000.0
        ),
        request("d", finding("paging", None, "--mlock", wasted_ms=2000)),
        request(
            "e",
            finding("context_shift", None, "--ctx-size 8192"),
            finding("degenerate_output", cause="context_shift"),
        ),
        request("f", finding("prompt_truncated", None, "--ctx-size 16384")),
        request("g", finding("slow_sampler", wasted_ms=50)),
    )
    report = store.report()
    assert told(report.remedies) == [("cache_miss", 2, 12_000, "b"), ("paging", 1, 2000, "d")]
    assert told(report.bad_answers) == [("prompt_truncated", 2, None, "f")]
    assert told(report.set_aside) == [("held_up", 1, 5000, "c")]
    assert (report.time_spent, report.avoidable_ms) == ({"queue": 5000, "prompt": 60_000}, 14_000)
    assert " ".join(report.command[3:]) == f"{MISS[2]} --mlock --ctx-size 16384"
    assert "take turns" in report.remedies[0].costs
    assert [one.id for one in store.summaries(part="queue")] == ["c"]
    erase(db, ["b"])
    assert told(store.report().remedies)[0] == ("held_up", 1, 5000, "c")


def test_no_second_is_counted_twice_and_a_wait_for_a_miss_is_the_misses(db):
    starved = finding("cpu_starved", wasted_ms=5000)
    stalled = finding(
        "held_up", "other_prompt", "--batch-size 256", "a", wasted_ms=5000, saves_ms=1000
    )
    report = stored(
        db,
        request("a", starved, finding(*MISS, wasted_ms=8000)),
        request("b", stalled, others=5000.0),
    ).report()
    saved = {cause.code: cause.saves_ms for cause in report.remedies}
    assert saved == {"cache_miss": 8000 + 4000, "cpu_starved": 1000, "held_up": 200}


def test_what_the_last_run_has_already_is_not_advised(db):
    report = stored(
        db, request("a", finding(*MISS, wasted_ms=4000)), command=(*COMMAND, *MISS[2].split())
    ).report()
    assert (report.remedies, report.command, len(report.applied)) == ([], [], 1)


def test_a_healthy_store_gets_one_sentence_and_experiments_do_not_count(db):
    experiment = request("x", finding(*MISS, wasted_ms=4000))
    experiment.derived = Derived(kind="replay", origin="a")
    stored(db, request("a"), experiment)
    done = npast("report", "--db", db, "--check")
    assert (done.returncode, done.stdout.split("\n")[0]) == (
        0,
        "1 request took 10.00 s. npast found nothing to change.",
    )


@pytest.mark.parametrize("form", ["--json", "--markdown", "--check"])
def test_uncalled_tools_and_failed_runs_and_no_content_in_markdown(db, form):
    record = request("a", finding("repetition_loop"))
    record.agent, record.tool_tokens = "codex", {"read": 1, SECRET: 1}
    record.prompt.segments = (
        Segment(kind="tools", start=0, end=2),
        Segment(kind="user", start=2, end=4),
    )
    record.prompt.cached, record.tool_calls = 0, (ToolCall(name="read"),)
    died = Run(capture="log", outcome="failed", findings=[finding("engine_failed", "killed")])
    stored(db, record, died)
    done = npast("report", "--db", db, form)
    assert (done.returncode, "hunter2" in done.stdout) == (form == "--check", form != "--markdown")
    if form == "--json":
        [prompts] = json.loads(done.stdout)["prompts"]
        assert (prompts["uncalled"], prompts["uncalled_ms"]) == ({SECRET: 1}, 2500)
    else:
        for said in ("Never called: 1 tool", "(killed), 1 time", "loop, 1 time", "tools 50%"):
            assert said in done.stdout.replace("\\", "")
