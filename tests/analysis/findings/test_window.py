from npast.analysis import findings
from npast.analysis.findings.recent.window import WINDOW_SIZE
from npast.pipeline.analyst import Analyst
from npast.record import Prompt, Token, to_json
from tests.support.records import make_generation


def windows_seen(monkeypatch):
    """Adds a check that notes what the window held for each generation."""
    seen = {}

    def check(case, window):
        seen[case.generation.id] = window.after()

    monkeypatch.setattr(findings, "_RECENT_CHECKS", (check,))
    return seen


def test_a_check_sees_only_the_newest_generations(monkeypatch):
    seen, analyst = windows_seen(monkeypatch), Analyst()
    slow = make_generation(id="slow", outcome="running")
    analyst.start(slow, None)
    ids = [str(number) for number in range(WINDOW_SIZE + 50)]
    for id in ids:
        analyst.running(slow)
        analyst.whole(make_generation(id=id))
        analyst.whole(make_generation(id=f"vector {id}", operation="embeddings"))
    assert max(map(len, seen.values())) == WINDOW_SIZE
    assert [other.id for other in seen[ids[-1]]] == ids[-WINDOW_SIZE:]


def test_a_check_sees_how_far_a_running_generation_has_got(monkeypatch):
    seen, analyst = windows_seen(monkeypatch), Analyst()
    busy = {"id": "busy", "outcome": "running", "end_ns": None, "tokens": []}
    analyst.start(make_generation(**busy), None)
    analyst.whole(make_generation(id="first"))
    analyst.running(make_generation(**busy, slot=2, prompt=Prompt(processed=512)))
    analyst.whole(make_generation(id="second"))
    states = [(others[0].id, others[0].reached_cache) for others in seen.values()]
    assert states == [("busy", False), ("busy", True)]
    assert (seen["second"][0].slot, seen["second"][0].end_ns) == (2, None)


def test_the_window_holds_no_prompt_or_answer(monkeypatch):
    seen, text = windows_seen(monkeypatch), "Zanzibar " * 1000
    tokens = [Token(index=0, text=text)]
    Analyst().whole(make_generation(id="long", prompt=Prompt(text=text), tokens=tokens))
    assert len(to_json(seen["long"])) < 300
