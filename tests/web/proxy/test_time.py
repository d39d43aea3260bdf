"""Where a request's time went on a real server, and that each remedy mends what it names."""

import time

import pytest

from npast.protocol.commands import with_flags
from tests.support import llama_server as real
from tests.support.fast_model import fast_model
from tests.support.processes import eventually, started_by
from tests.support.servers import npast_server, open_request
from tests.support.slowness import answer, drafting, preloading, slow_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with slow_server(tmp_path_factory.mktemp("slow")) as server:
        yield server


def found(record, code):
    assert sum(record.time_spent.parts().values()) == pytest.approx(record.duration_ms, abs=0.1)
    return next((one for one in record.findings if one.code == code), None)


def test_a_healthy_answer_is_mostly_its_own_steps(server):
    record = answer(server)
    spent = record.time_spent
    assert spent.decode > spent.sampling > 0
    assert (spent.others, spent.drafting, record.drafts, record.stalls) == (None, None, None, ())
    assert sum(token.step_us for token in record.tokens[1:]) / 1000 == pytest.approx(
        spent.decode, 0.01
    )
    assert [found(record, code) for code in ("held_up", "slow_sampler", "paging")] == [None] * 3
    assert (record.runtime.threads, record.runtime.cores) == (1, 1)


def test_a_stall_names_the_request_whose_prompt_it_was_and_a_small_batch_shortens_it(
    server, tmp_path
):
    record = answer(server, prompt=20_000)
    finding = found(record, "held_up")
    other = server.store.get(finding.other)
    assert (finding.reason, other.prompt.count) == ("other_prompt", 20_000)
    assert {stall.other for stall in record.stalls} == {other.id}
    assert record.tokens[finding.token_index].slowed_by == "others"
    assert finding.evidence["wasted_ms"] == pytest.approx(other.time_spent.prompt, 0.2)
    assert found(other, "held_up") is None
    with slow_server(tmp_path, *finding.change.server_flags) as mended:
        stalls = answer(mended, prompt=20_000).stalls
    assert max([0, *(stall.ms for stall in stalls)]) < finding.evidence["longest_ms"] / 2


def test_a_wait_for_a_slot_names_its_holder_and_another_slot_ends_it(server, tmp_path):
    record = answer(server, 20, queue=1200)
    finding = found(record, "held_up")
    assert (finding.reason, len(server.store.get(finding.other).tokens)) == ("no_free_slot", 1200)
    assert server.store.get(finding.other).tokens[600].batch == 2
    with slow_server(tmp_path, *finding.change.server_flags) as mended:
        record = answer(mended, 20, queue=1200)
    assert (found(record, "held_up"), record.runtime.n_ctx) == (None, 32_768)


def test_a_client_that_gives_up_in_the_queue_is_told_of_the_queue(server):
    url, endless = f"{server.url}/completion", {"prompt": "a", "stream": True}
    with (
        open_request(url, endless) as first,
        open_request(url, endless | {"prompt": "b"}) as second,
    ):
        first.recv(1), second.recv(1)
        with open_request(url, endless | {"prompt": "in a hurry"}):
            time.sleep(1.5)
        time.sleep(1.5)  # For the server to notice, before a slot is free.
    record = server.newest(finding="client_gave_up")
    finding = found(record, "client_gave_up")
    assert (finding.cause, found(record, "held_up").reason) == ("held_up", "no_free_slot")
    assert ("queue" in finding.message, "the prompt." in finding.remedy) == (True, False)


@pytest.mark.parametrize(
    ("slowly", "name"),
    [
        ({"sampler": 2, "samplers": ["top_k", "typ_p", "typ_p"]}, "typical"),
        ({"n_probs": 1, "tokens": 800}, "n_probs"),
    ],
)
def test_a_slow_sampler_is_named_and_its_remedy_works(server, slowly, name):
    record = answer(server, **slowly)
    assert (found(record, "slow_sampler").reason, record.tokens[9].slowed_by) == (name, "sampling")
    mended = answer(server, **slowly | found(record, "slow_sampler").change.request)
    assert found(mended, "slow_sampler") is None
    assert mended.time_spent.sampling < record.time_spent.sampling / 2


def test_rejected_drafts_are_counted_as_the_server_counts_them(server, tmp_path):
    with slow_server(tmp_path, *drafting(6)) as drafted:
        response = drafted.call("/completion", {"prompt": "a", "n_predict": 300, "seed": 1})
        record = drafted.record(response)
    timings, drafts = response.json["timings"], record.drafts
    assert (drafts.proposed, drafts.accepted) == (timings["draft_n"], timings["draft_n_accepted"])
    assert record.time_spent.drafting > record.time_spent.decode
    change = found(record, "drafts_wasted").change
    with slow_server(
        tmp_path, *with_flags(list(map(str, drafting(6))), drop=change.drop_flags)
    ) as mended:
        assert answer(mended, 50).drafts is None


def test_an_engine_that_shares_its_core_says_with_what(server, tmp_path):
    starved = answer(server, loops=4)
    assert found(starved, "cpu_starved").reason == "other_programs"
    alone = answer(server).pressure
    assert (alone.core_wait_ms if alone else 0) < starved.pressure.core_wait_ms / 2
    with slow_server(tmp_path, "-t", 6, "-tb", 6) as crowded:
        record = answer(crowded, 300, loops=1)
    finding = found(record, "cpu_starved")
    assert (finding.reason, finding.remedy) == ("threads", "Set --threads 1 --threads-batch 1.")
    with slow_server(tmp_path, "-t", 6, "-tb", 6, *finding.change.server_flags) as mended:
        after = answer(mended, 300)
    assert (after.runtime.threads, after.time_spent.decode < record.time_spent.decode) == (1, True)
    assert "threads" not in [one.reason for one in after.findings]


def test_weights_that_are_read_from_disk_are_paging_until_they_are_locked(server, tmp_path):
    record = answer(server, 200, evict=30)
    assert found(record, "paging").evidence["major_faults"] > 1000
    with slow_server(tmp_path, *found(record, "paging").change.server_flags) as mended:
        assert found(answer(mended, 200, evict=30), "paging") is None


def test_saving_and_restoring_a_slots_state_is_cache_time(tmp_path):
    with slow_server(tmp_path, "-np", 1, "--cache-ram", 512) as server:
        for first in (1000, 1001):
            record = server.record(
                server.call("/completion", {"prompt": [first] * 4000, "n_predict": 2})
            )
    assert 0 < record.time_spent.cache < record.time_spent.prompt


def test_a_step_that_ends_when_the_server_synchronises_is_timed_whole_with_no_wait_added(
    tmp_path, db
):
    command = [*preloading(tmp_path, "asynchronous"), *real.command(fast_model(), "-b", 32)]
    body = {"prompt": [1000] * 100, "n_predict": 51, "seed": 1}
    counts = []
    for tap in ("--tap", "--no-tap"):
        with npast_server("run", tap, "--no-probs", "--", *command, db=db) as server:
            record = server.record(server.call("/completion", body))
        counts.append(server.process.output.count("synchronised"))
        if tap == "--tap":
            spent = record.time_spent
            assert (spent.prompt >= 1000, spent.decode >= 500) == (True, True)
            assert all(token.step_us >= 10_000 for token in record.tokens[1:])
    assert counts[0] == counts[1] > 50


def test_over_http_a_stream_that_stalls_beside_a_prompt_is_held_up_by_it(server, db):
    [engine] = started_by(server.process.pid)
    [port] = [one.laddr.port for one in engine.net_connections() if one.status == "LISTEN"]
    with npast_server("proxy", f"127.0.0.1:{port}", "--no-probs", db=db) as proxy:
        proxy.ignored, proxy.evicting = (), server.evicting
        record = answer(proxy, prompt=20_000)
        finding = found(record, "held_up")
        other = eventually(lambda: proxy.store.get(finding.other))
    assert (finding.reason, other.prompt.count) == ("other_prompt", 20_000)
    assert (record.time_spent.others > 1000, record.time_spent.sampling) == (True, None)
