"""Nothing that npast adds to a request turns a success into a failure."""

import pytest

from tests.support.picky import picky
from tests.support.processes import eventually
from tests.support.servers import call, npast_server
from tests.web.proxy.requests import CHAT, ROUTES, TOOL
from tests.web.proxy.responses import comparable

STREAM = ROUTES[f"{CHAT} stream"][1]
FIELDS = ROUTES["/completion"][1] | {"response_fields": ["content"]}


def sent(server, path):
    return [body for seen, body in server.seen if seen == path]


@pytest.mark.parametrize(
    ("key", "manner", "named"),
    [
        ("n_probs", 400, True),
        ("timings_per_token", 400, True),
        ("timings_per_token", 422, False),
        ("n_probs", 500, False),
        ("n_probs", "in the stream", True),
        ("n_probs", "hanging up", False),
    ],
)
def test_the_client_gets_the_answer_to_its_own_request_and_npast_remembers(
    proxied, db, key, manner, named
):
    def objects(path, fields):
        return key in fields and (f"{key} is not supported" if named else "no")

    with (
        picky(proxied.upstream.url, objects, manner) as upstream,
        npast_server("proxy", upstream.url, db=db) as server,
    ):
        first, second = server.call(CHAT, STREAM), server.call(CHAT, STREAM)
        refused, own, later = sent(upstream, CHAT)
        bare = call(upstream.url + CHAT, STREAM)
        records = server.record(first), server.record(second)
    assert comparable(first)[::2] == comparable(second)[::2] == comparable(bare)[::2]
    assert (key in refused, own, key in later) == (True, STREAM, False)
    assert len(later.keys() - own.keys()) == named  # The other addition stays, if it is cleared.
    for record in records:
        assert (record.outcome, record.error, len(record.tokens)) == ("ok", None, 6)
        assert key in record.notes[0]


def test_a_server_that_insists_on_the_clients_response_fields_gets_them(proxied, db):
    def objects(path, fields):
        return path == "/completion" and "response_fields" not in fields and "response_fields?"

    with (
        picky(proxied.upstream.url, objects) as upstream,
        npast_server("proxy", upstream.url, db=db) as server,
    ):
        answers = [server.call("/completion", FIELDS).json for _ in range(2)]
        assert len(sent(upstream, "/completion")) == 3
    assert answers == [call(f"{proxied.upstream.url}/completion", FIELDS).json] * 2


def test_a_program_that_refuses_npasts_header_goes_without(proxied, db):
    with (
        picky(
            proxied.upstream.url, lambda _, fields: "x-npast-request" in fields and "no"
        ) as front,
        npast_server("run", "--upstream", front.url, "--", "sleep", 600, db=db) as server,
    ):
        statuses = [server.call(CHAT, STREAM).status for _ in range(3)]
    assert statuses == [200] * 3
    assert len(sent(front, CHAT)) <= 4


def test_a_request_that_fails_by_itself_teaches_nothing(proxied, db):
    with (
        picky(proxied.upstream.url) as upstream,
        npast_server("proxy", upstream.url, db=db) as server,
    ):
        long = {"prompt": " a" * 3000, "n_predict": 1}
        refused, bare = server.call("/completion", long), call(f"{upstream.url}/completion", long)
        assert (refused.status, refused.raw) == (400, bare.raw)
        record = server.record(server.call("/completion", long | {"prompt": "a"}))
        assert (record.notes, record.tokens[0].prob > 0) == ([], True)


def test_what_is_refused_with_tools_is_still_asked_for_without(proxied, db):
    def objects(path, fields):
        return {"tools", "n_probs"} <= fields.keys() and "n_probs is not supported with tools"

    with (
        picky(proxied.upstream.url, objects) as upstream,
        npast_server("proxy", upstream.url, db=db) as server,
    ):
        assert server.call(CHAT, STREAM | {"tools": [TOOL]}).status == 200
        assert server.record(server.call(CHAT, STREAM)).tokens[0].prob > 0


def test_it_says_what_probabilities_cost_and_can_ask_for_none(proxied, db):
    assert "--no-probs" in proxied.process.output
    with (
        picky(proxied.upstream.url) as upstream,
        npast_server("proxy", upstream.url, "--no-probs", db=db) as server,
    ):
        record = server.record(server.call(*ROUTES["/completion stream"]))
        eventually(lambda: "listening" in server.process.output)
    assert sent(upstream, "/completion") == [ROUTES["/completion stream"][1]]
    assert (record.answer_text[:6], record.tokens[0].prob) == (" 4, 5,", None)
    assert "--no-probs" not in server.process.output
    added, own = (proxied.record(proxied.call(CHAT, STREAM | {"n_probs": n})) for n in (0, 2))
    assert [one.probs_added for one in (record, added, own)] == [False, True, False]
