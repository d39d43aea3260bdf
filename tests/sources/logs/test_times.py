"""The parts of a request's time, and the drafts, that a log shows beyond its timings."""

from npast.record import Drafts
from tests.sources.logs.reading import FIXTURES, read

SERVER = FIXTURES["server-fitted.log"]
SAMPLED = "llama_print_timings:      sample time =     {} ms /     8 runs\n"
COUNTED = (
    "llama_print_timings: prompt eval time =     100.00 ms /     5 tokens\n"
    "llama_print_timings:        eval time =     200.00 ms /     3 runs\n"
)


def part(name, text):
    return [getattr(generation.time_spent, name, None) for generation in read(text)]


def without(words, text=SERVER):
    return "".join(line for line in text.splitlines(keepends=True) if words not in line)


def test_drafts_are_the_servers_counts_in_either_form():
    expected = [Drafts(proposed=80, accepted=60), Drafts(proposed=4, accepted=3)]
    assert [generation.drafts for generation in read(SERVER)] == expected


def test_drafting_is_the_growth_of_the_totals_and_is_taken_out_of_decode():
    assert (part("drafting", SERVER), part("decode", SERVER)) == ([1500, 80], [18500, 520])
    assert part("prompt", SERVER) == [1000, 100]


def test_totals_that_hold_another_tasks_drafts_are_left_alone():
    assert part("drafting", without("#gen tokens = 80")) == [None, None]


def test_the_prompt_cache_works_for_the_task_that_is_launched_next():
    assert part("cache", SERVER) == [None, 42.5]
    refused = "42.50 ms\nsrv    send_error: task id = 43, error: Failed to parse grammar\n"
    assert not any(part("cache", SERVER.replace("42.50 ms\n", refused)))


def test_sampling_goes_to_the_call_whose_counters_it_begins():
    text = SAMPLED.format("950.25") + COUNTED + COUNTED + SAMPLED.format("0.00") + COUNTED
    assert part("sampling", text) == [950.25, None, None]
    assert read(text)[0].timings.predict_ms == 200 + 950.25


def test_llama_clis_sampling_time():
    first = FIXTURES["main.log"].partition("found an EOG token")[0] + "found an EOG token\n"
    assert part("sampling", first + SAMPLED.format("7.50") + COUNTED) == [7.5]


def test_these_lines_leave_an_id_as_older_releases_made_it():
    plain = without("statistics", without("acceptance", without("took", without("buffer size"))))
    assert [g.id for g in read(plain)] == [g.id for g in read(SERVER)]
