"""When the findings about speed speak, and when they must not."""

import pytest
from msgspec.structs import replace

from npast.pipeline.analyst import Analyst
from npast.protocol.chat import NO_REPLY
from npast.record import Drafts, Pressure, Prompt, Runtime, Stall, TimeSpent, Timings, Token
from tests.support.records import START_NS, make_generation

RUNTIME = Runtime(n_ctx=65_536, n_slots=2, threads=4, cores=8)


def at(seconds):
    return START_NS + round(seconds * 1e9)


def request(start, admitted, first, end, prompt=10, **fields):
    """Its times are in seconds. It has 101 tokens, evenly spread."""
    times = [at(first + (end - first) * index / 100) for index in range(101)]
    timings = Timings(
        queue_ms=(admitted - start) * 1000,
        prompt_ms=(first - admitted) * 1000,
        predict_ms=(end - first) * 1000,
    )
    values = {
        "engine": "llama-server",
        "runtime": RUNTIME,
        "start_ns": at(start),
        "admitted_ns": at(admitted),
        "end_ns": at(end),
        "timings": timings,
        "prompt": Prompt(count=prompt, cached=0),
        "tokens": [Token(index=index, time_ns=time) for index, time in enumerate(times)],
    }
    return make_generation(**values | fields)


def analysed(generation, *others):
    analyst = Analyst()
    for one in (*others, generation):
        analyst.start(one, None)
    return analyst.conclude(analyst.ended(generation, NO_REPLY))


def codes(generation, *others):
    return [(one.code, one.reason) for one in analysed(generation, *others).findings]


def test_a_source_with_only_timings_gives_the_parts_that_those_show():
    spent = analysed(replace(request(0, 1, 3, 7), end_ns=at(7.5))).time_spent
    assert spent == TimeSpent(queue=1000, prompt=2000, decode=4000, server=500)


def test_parts_that_pass_the_duration_are_scaled_to_it():
    spent = analysed(request(0, 0, 1, 2, time_spent=TimeSpent(prompt=3000, decode=1000))).time_spent
    assert (spent.prompt, spent.decode, spent.server) == (1500, 500, None)


def test_a_queue_is_blamed_on_a_holder_only_if_every_slot_had_one():
    waiting, first, second = request(1, 5, 5.1, 6), request(0, 0, 0.1, 9), request(0.1, 0.1, 0.2, 5)
    assert codes(waiting, first, second) == [("held_up", "no_free_slot")]
    assert codes(waiting, first) == []
    assert codes(waiting, first, replace(second, model="another")) == []
    assert codes(request(4.5, 5, 5.1, 6), first, second) == []
    assert codes(request(1, 5, 5.1, 60), first, second) == []


def test_a_wait_for_a_long_prompts_step_with_a_slot_free_is_that_prompts():
    assert codes(request(1, 5, 5.1, 6), request(0, 0, 5, 9, 9000)) == [("held_up", "other_prompt")]


def test_requests_that_arrive_together_with_like_prompts_are_only_batched():
    shared = {"stalls": (Stall(token_index=0, ms=2000),), "prompt": 500}
    assert codes(request(0, 0, 4, 6, **shared), request(0.01, 0.01, 4, 6, 600)) == []
    assert codes(request(0, 0, 4, 6, **shared), request(0.01, 0.01, 4, 6, 6000)) != []


def test_over_http_a_pause_that_no_prompt_explains_is_no_stall():
    tokens = [Token(index=n, time_ns=at(1 + n / 100 + 5 * (n > 50))) for n in range(101)]
    paused = request(0, 0, 1, 7, capture="http", tokens=tokens)
    assert codes(paused, request(1.5, 1.5, 6.5, 8, 9000)) == [("held_up", "other_prompt")]
    assert codes(paused, request(0.1, 0.1, 0.5, 8, 9000)) == []
    unseen = request(0.1, 0.1, 0.5, 8, capture="http", tokens=[])  # It is not streamed.
    assert codes(paused, unseen) == []


@pytest.mark.parametrize(
    ("drafts", "batch", "wasted"),
    [
        (Drafts(proposed=800, accepted=10, plain_step_ms=30), None, True),
        (Drafts(proposed=800, accepted=10, plain_step_ms=95), None, False),  # Nearly free.
        (Drafts(proposed=800, accepted=10, plain_step_ms=30), 4, False),
        (Drafts(proposed=800, accepted=10), None, False),
        (Drafts(proposed=100, accepted=80, plain_step_ms=30), None, False),
    ],
)
def test_drafts_are_wasted_only_if_plain_steps_would_have_been_quicker(drafts, batch, wasted):
    generation = request(
        0, 0, 0, 10, drafts=drafts, time_spent=TimeSpent(decode=3000, drafting=7000)
    )
    generation.tokens = [replace(token, batch=batch) for token in generation.tokens]
    assert codes(generation) == [("drafts_wasted", None)] * wasted


@pytest.mark.parametrize(
    ("pressure", "runtime", "found"),
    [
        (Pressure(core_wait_ms=5000), {}, [("cpu_starved", "other_programs")]),
        (Pressure(core_wait_ms=5000), {"cores": 2}, [("cpu_starved", "threads")]),
        (Pressure(core_wait_ms=5000), {"cpu_quota": 2}, [("cpu_starved", "other_programs")]),
        (Pressure(core_wait_ms=5000, throttled=True), {"cpu_quota": 2}, [("cpu_starved", "quota")]),
        (Pressure(core_wait_ms=1200, throttled=True), {"cores": 2}, []),
        (Pressure(disk_wait_ms=5000, major_faults=9000), {}, [("paging", None)]),
        (Pressure(disk_wait_ms=300, major_faults=9000), {}, []),
    ],
)
def test_pressure_is_a_finding_only_if_it_cost_much(pressure, runtime, found):
    assert (
        codes(request(0, 0, 0, 10, pressure=pressure, runtime=replace(RUNTIME, **runtime))) == found
    )


@pytest.mark.parametrize(("ms", "found"), [(4000, [("slow_sampler", "grammar")]), (1200, [])])
def test_a_sampler_is_slow_only_beside_the_whole_answer(ms, found):
    spent = TimeSpent(decode=10_000 - ms, sampling=ms)
    assert codes(request(0, 0, 0, 10, time_spent=spent, sampler_ms={"grammar": ms})) == found
