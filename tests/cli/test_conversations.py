"""`npast list --conversations`, `npast show --conversation`, and the slowest turn."""

import json
import time

import pytest
from click.testing import CliRunner
from rich.console import Console

from npast.cli import list_, show
from npast.record import Finding, Segment, ToolCall
from npast.store import NotFound
from npast.terminal.conversation import conversation_page
from npast.terminal.listing import conversation_listing, listing
from npast.terminal.screen import Screen, columns
from tests.support.conversations import tool_loop, turn
from tests.support.records import make_generation, store_all

MISS = Finding(code="cache_miss", message="The system prompt changed.", remedy="Keep it.")


@pytest.fixture
def store(db, monkeypatch):
    monkeypatch.setenv("NPAST_DB", str(db))
    old = list(tool_loop(4, slow=3, name="old"))
    old[2].findings = [MISS]
    new = tool_loop(2, name="new\x1b[2J", client="other", start_ns=time.time_ns())
    return store_all(db, [make_generation(id="alone"), *old[:2], *new, *old[2:]])


def printed(module, *arguments):
    done = CliRunner().invoke(module.command, arguments, catch_exceptions=False)
    assert "\x1b" not in done.stdout
    return done.stdout


def listed(*arguments):
    return [json.loads(line) for line in printed(list_, "--json", *arguments).splitlines()]


def test_each_conversation_has_one_row_with_the_figures_of_all_its_turns(store):
    old, new = listed("--conversations")
    turns = [store.get(f"old-{number}").prompt for number in range(1, 5)]
    assert (old["conversation"], old["turns"], new["turns"]) == ("old", 4, 2)
    assert (old["preview"], old["findings"]) == ("Fix old.", {"cache_miss": 1})
    assert old["prompt_tokens"] == sum(prompt.count for prompt in turns)
    assert old["cached_tokens"] == turns[0].count + turns[2].count
    assert (old["longest_duration_ms"], old["duration_ms"]) == (4025, 4025 + 3 * 35)
    assert [row["turns"] for row in listed("--conversations", "--search", "file3")] == [4]
    assert [row["client"] for row in listed("--conversations", "--since", "1h")] == ["other"]
    assert len(printed(list_, "--conversations").splitlines()) == 3


def test_the_slowest_turn_is_one_command(store):
    _, row = printed(list_, "--sort", "duration", "-n", "1").splitlines()
    assert row.startswith("old-3")
    assert all(text in row for text in ("agent/1", "4.03 s", "text of file2 ⇒ read file3"))
    assert {row["turn"] for row in listed("--client", "other")} == {1, 2}


def test_show_lists_the_turns_and_explains_the_one_that_hurt(store):
    page = printed(show, "old", "--conversation")
    assert page == printed(show, "--conversation")
    assert [line.count("█") for line in page.splitlines() if " old-" in line][:4] == [0, 0, 16, 0]
    assert "! cache_miss\n    The system prompt changed." in page
    assert "Today is [-Monday-]{+Tuesday+}." in page
    assert "Turn 4 ·" in printed(show, "old-4", "--conversation")
    assert len(printed(show, "new", "--conversation", "--json").splitlines()) == 2
    assert "Fix new\\x1b[2J." in printed(show, "new\x1b[2J-2", "--conversation")
    with pytest.raises(NotFound, match="in no recorded conversation"):
        store.turns("alone")


def test_a_conversation_named_after_anothers_turn_does_not_stand_in_for_it(store, db):
    store_all(db, [turn(1, [("user", "Hi")], name=name) for name in ("old-2", "last")])
    store_all(db, [turn(5, [("user", "Hi")], name="old")])
    assert {store.turns(name).totals.conversation for name in ("old-2", "last")} == {"old"}


@pytest.mark.parametrize("width", [80, 120, 200])
def test_tables_fit_the_terminal(store, width):
    screen = Screen(Console(force_terminal=True, no_color=True, width=width))
    lines = [
        *listing(screen, store.summaries()),
        *conversation_listing(screen, store.conversations()),
        *conversation_page(screen, store.turns("old")),
    ]
    assert max(map(columns, lines)) <= width
    assert "duration" in lines[0]


def test_findings_and_a_long_message_leave_room_for_the_cache_and_the_answer(db):
    found = [MISS, Finding(code="history_dropped", message="Gone.", remedy="Keep them.")]
    store = store_all(db, [turn(1, [("user", "word " * 50)], "Yes.", findings=found)])
    screen = Screen(Console(force_terminal=True, no_color=True, width=120))
    heading, row, below = listing(screen, store.summaries())
    assert "cached" in heading
    assert row.endswith("… ⇒ Yes.")
    assert below.split() == ["!", "cache_miss,", "history_dropped"]


def test_a_row_has_the_call_or_what_follows_the_reasoning(db):
    parts = (Segment(kind="reasoning", start=0, end=2), Segment(kind="content", start=2, end=3))
    call = ToolCall(name="read", arguments='{"path": "a"}')
    turns = [
        turn(1, [("user", "Hi")], "hm so yes", segments=parts),
        turn(2, [("user", "Hi")], tool_calls=(call,)),
    ]
    assert [row.answer for row in store_all(db, turns).summaries()] == ['read {"path": "a"}', "yes"]
