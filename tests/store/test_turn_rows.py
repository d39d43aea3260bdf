from npast.record import ToolCall
from tests.support.conversations import turn
from tests.support.records import START_NS, store_all

ASKED = [("user", "Go")]


def made(id, second, number, continues=None, **fields):
    start_ns = START_NS + second * 10**9
    record = turn(1, ASKED, id=id, continues=continues, start_ns=start_ns, **fields)
    record.turn, record.end_ns = number, start_ns + 10**9
    return record


def test_threads_stand_under_their_turn_and_the_time_between_is_named(db):
    helper = {"purpose": "subagent", "started_by": "one"}
    records = [
        made("title", 0, None, purpose="title"),
        made("one", 1, 1, tool_calls=(ToolCall(name="task"),)),
        made("a1", 3, 1, thread="a", **helper),
        made("b1", 4, 1, thread="b", **helper),
        made("a2", 9, 2, "a1", thread="a", purpose="subagent", new_role="tool"),
        made("two", 12, 2, "one", new_role="tool"),
        made("sum", 20, None, purpose="compaction", started_by="two"),
        made("three", 21, 3, "two", compacted_by="sum"),
        made("edit", 30, 3, "two"),
        made("again", 40, 3, "two", retries="edit"),
    ]
    rows = store_all(db, records).turns("talk").rows
    assert [(r.id, r.label, r.depth, r.after, r.between, r.between_ms) for r in rows] == [
        ("title", "", 1, None, None, None),
        ("one", "1", 0, None, None, None),
        ("a1", "1", 1, None, "tools", 1000),
        ("a2", "2", 1, None, "tools", 5000),
        ("b1", "1", 1, None, "tools", 2000),
        ("two", "2", 0, None, "tools", 2000),
        ("sum", "", 1, None, "person", 7000),
        ("three", "3a", 0, None, "person", 0),
        ("edit", "3b", 0, "2", "person", 8000),
        ("again", "3b", 0, "2", "person", 9000),
    ]
    assert [(row.id, row.compaction.cost_ms) for row in rows if row.compaction] == [("sum", 1010)]
