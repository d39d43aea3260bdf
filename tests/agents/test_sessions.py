"""Real agents on a real llama-server: no link is wrong, no finding is false, and remedies work."""

from tests.agents.scripted import step
from tests.agents.sessions import ClaudeCode, Codex, OpenCode, whole_session
from tests.support.processes import eventually, npast

LOOP = [(None, 1), (None, 2), (None, 3)]
HELPER = [(None, 4), ("subagent", 1), ("subagent", 2), (None, 5)]
TITLE, COMPACTION = ("title", None), ("compaction", None)


def played(agent, play, *flags):
    with agent.server(*flags) as server:
        play(agent, server)
        eventually(lambda: not server.store.summaries(outcome="running"))
    return list(server.store.generations())


def found(records):
    """The server does drop some of these agents' tools or grammars, at nearly every turn."""
    return {
        (at, finding.code, finding.reason): finding
        for at, record in enumerate(records)
        for finding in record.findings
        if finding.code != "request_part_ignored"
    }


def check_links(records, agent, places):
    # OpenCode asks for a title beside the first turn, so either can come first.
    assert sorted((r.purpose == "title") for r in records) == sorted(p == TITLE for p in places)
    turns = [record for record in records if record.purpose != "title"]
    assert [(r.purpose, r.turn) for r in turns] == [place for place in places if place != TITLE]
    assert {record.agent for record in records} == {agent}
    assert len({record.conversation for record in records}) == 2
    assert len({record.conversation for record in turns[:-1]}) == 1
    last, compaction = {}, None
    for record in turns:
        before = last.get((record.conversation, record.thread))
        if record.purpose == "compaction":
            assert (record.started_by, record.continues) == (before, None)
            compaction = record.id
            continue
        starter = last[record.conversation, None] if record.thread and not before else None
        assert (record.continues, record.started_by) == (before, starter)
        assert (record.compacted_by, record.retries) == (compaction, None)
        last[record.conversation, record.thread], compaction = record.id, None
    return turns


def test_claude_code_loses_its_cache_in_two_ways_and_both_changes_mend_that(tmp_path):
    places = [*LOOP, *HELPER, COMPACTION, (None, 6), (None, 1)]
    agent = ClaudeCode(tmp_path / "a")
    before = check_links(played(agent, whole_session), "claude-code", places)
    findings = found(before)
    assert list(findings) == [
        (6, "cache_miss", "evicted"),
        (8, "cache_miss", "prompt_changed"),
        (9, "cache_miss", "prompt_changed"),
    ]
    taken, _, changed = findings.values()
    assert taken.other == before[4].id
    assert changed.excerpt.startswith("x-anthropic-billing-header: ")
    assert changed.change.client_env == {"CLAUDE_CODE_ATTRIBUTION_HEADER": "0"}
    page = npast("show", before[0].id, "--conversation", "--db", agent.folder / "npast.db").stdout
    assert ("› 1" in page, "in tools" in page, "compacted the history" in page) == (True,) * 3

    agent = ClaudeCode(tmp_path / "b", **changed.change.client_env)
    after = played(agent, whole_session, *taken.change.server_flags)
    assert found(check_links(after, "claude-code", places)) == {}
    for at in (6, 8, 9):
        assert after[at].prompt.cached > before[at].prompt.cached + 1000


def test_opencode(tmp_path):
    places = [TITLE, *LOOP, *HELPER, (None, 6), (None, 7), COMPACTION, (None, 8), (None, 9)]
    records = played(OpenCode(tmp_path), whole_session)
    assert found(check_links(records, "opencode", [*places, TITLE, (None, 1)])) == {}


def test_codex_compacts_in_the_middle_of_a_task_as_it_was_told_to(tmp_path):
    places = [*LOOP, (None, 4), (None, 5), COMPACTION, (None, 6), (None, 7), (None, 8), (None, 1)]
    records = check_links(played(Codex(tmp_path), whole_session), "codex", places)
    assert list(found(records)) == [(6, "history_dropped", "early_compaction")]


def tool_loop(agent, server):
    agent.ask(server, f"List some numbers. {step(3)}", new=True)


def test_an_agent_that_is_told_its_window_no_longer_compacts_early(tmp_path):
    agent = ClaudeCode(tmp_path / "a", CLAUDE_CODE_MAX_CONTEXT_TOKENS="47000")
    findings = found(played(agent, tool_loop)).values()
    finding = next(one for one in findings if one.reason == "early_compaction")
    after = played(ClaudeCode(tmp_path / "b", **finding.change.client_env), tool_loop)
    assert ([record.purpose for record in after], found(after)) == ([None] * 3, {})


def test_after_an_overflow_the_session_gets_room_for_its_growth(tmp_path):
    findings = found(played(ClaudeCode(tmp_path / "a"), tool_loop, "-c", 14_336))
    finding = findings[2, "prompt_truncated", None]
    assert finding.change.server_flags == ("--ctx-size", "65536")
    agent = ClaudeCode(tmp_path / "b", **finding.change.client_env)
    assert agent.env == {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "65536"}
    assert found(played(agent, tool_loop, "-c", 14_336, *finding.change.server_flags)) == {}
