"""Where a period's time went, and the changes that would save most."""

import sqlite3
from collections import Counter
from typing import Any

from msgspec import Struct

from npast.analysis import advice
from npast.analysis.costs import key_of
from npast.protocol.commands import with_flags
from npast.record import TIME_PARTS, Change, Finding, Run, TimePart
from npast.store.costs import KINDS
from npast.store.listing import Listing
from npast.store.runs import RunFilters, StoredRun, read_runs
from npast.store.summary import TOKEN_COUNT
from npast.store.tables import load_head

_LEAST_SHARE = 0.01  # Of the period's time. A smaller loss is not worth a line.
_MOST_CAUSES, _MOST_AGENTS = 50, 8
_CHOSEN = "FROM chosen CROSS JOIN costs USING (seq)"
_CAUSES = """SELECT key, model, count(DISTINCT seq), total(lost_ms), sum(saves_ms), seq,
    max(coalesce(lost_ms, seq - 1e15))
    FROM chosen CROSS JOIN losses USING (seq) GROUP BY key, model"""
# A wait for a prompt that was a cache miss ends with the remedy for that miss.
_PASSED_ON = """SELECT waited.key, missed.key, chosen.model,
    total(waited.saves_ms * missed.prompt_share), total(waited.lost_ms * missed.prompt_share)
    FROM chosen CROSS JOIN losses waited USING (seq) JOIN generations g ON g.id = waited.other
    JOIN losses missed ON missed.seq = g.seq AND missed.prompt_share
    WHERE waited.reason = 'other_prompt' GROUP BY 1, 2, 3"""


class Cause(Struct, kw_only=True, omit_defaults=True):
    """Findings that have one remedy. The words are those of its example."""

    code: str
    reason: str | None = None
    count: int
    saves_ms: float | None = None
    model: str | None = None
    example: str  # The id of the generation or run that it struck hardest, or last.
    message: str
    remedy: str
    change: Change | None = None
    costs: str | None = None  # What the change takes, in memory or in waiting.


class Prompts(Struct, kw_only=True, omit_defaults=True):
    """What one agent's prompts are made of."""

    agent: str | None = None
    requests: int
    tokens: dict[str, int]  # Of a prompt on average, by kind.
    uncalled: dict[str, int] = {}  # The tokens of each tool that was never called. It is content.
    uncalled_ms: float | None = None


class Report(Struct, kw_only=True, omit_defaults=True):
    requests: int
    time_spent: dict[TimePart, float]
    avoidable_ms: float
    figures: dict[str, float]
    remedies: list[Cause]  # Best first. No two conflict.
    bad_answers: list[Cause]
    failed_runs: list[Cause]
    set_aside: list[Cause] = []  # Each conflicts with a better one.
    applied: list[Cause] = []  # The model's last run has the change.
    run: str | None = None  # The run whose command is changed.
    change: Change | None = None  # All that is advised for that run's model.
    command: list[str] = []
    prompts: list[Prompts] = []


def make_report(
    db: sqlite3.Connection, dead: list[str], listing: Listing, period: RunFilters
) -> Report:
    db.execute(
        f"""CREATE TEMP TABLE chosen AS SELECT seq, model, prompt_count, cached,
        {TOKEN_COUNT} AS output FROM generations g WHERE {listing.where}""",
        listing.values,
    )
    sums = ", ".join(f"sum({part})" for part in TIME_PARTS)
    requests, *times = db.execute(f"SELECT count(*), {sums} {_CHOSEN}").fetchone()
    spent = {part: round(ms, 1) for part, ms in zip(TIME_PARTS, times, strict=True) if ms}
    report = Report(
        requests=requests,
        time_spent=spent,
        avoidable_ms=0,
        figures=_figures(db),
        remedies=[],
        bad_answers=[],
        failed_runs=_failed_runs([one.run for one in read_runs(db, dead, period)]),
        prompts=_prompts(db),
    )
    causes = _causes(db, _LEAST_SHARE * sum(spent.values()))
    newest = {
        model: next(read_runs(db, dead, RunFilters(model=model)), None) if model else None
        for model in {cause.model for cause in causes}
    }
    _advise(report, causes, newest)
    return report


def _advise(
    report: Report, causes: list[Cause], newest: dict[str | None, StoredRun | None]
) -> None:
    chosen: dict[str | None, list[Change]] = {}
    for cause in causes:
        change, stored = cause.change, newest[cause.model]
        if change and stored and advice.is_applied(change, stored.run):
            report.applied.append(cause)
        elif change and advice.conflicts(change, advice.combined(chosen.get(cause.model, ()))):
            report.set_aside.append(cause)
        else:
            (report.bad_answers if cause.saves_ms is None else report.remedies).append(cause)
            # A pause that is only shortened saves no time, so that choice is left to the user.
            if change and cause.saves_ms != 0 and advice.combined([change]) != Change():
                chosen.setdefault(cause.model, []).append(change)
            cause.costs = advice.price(change, stored.run if stored else None) if change else None
    report.avoidable_ms = round(sum(cause.saves_ms or 0 for cause in report.remedies), 1)
    for model, changes in list(chosen.items())[:1]:
        change = report.change = advice.combined(changes)
        if (stored := newest[model]) and (change.server_flags or change.drop_flags):
            run, report.run = stored.run, stored.run.id
            words = run.launcher_command if run.launcher == "router" else run.command
            report.command = (
                with_flags(words, change.server_flags, change.drop_flags) if words else []
            )


def _causes(db: sqlite3.Connection, least_ms: float) -> list[Cause]:
    """List those that save time, best first, and then the others, most frequent first."""
    rows = {(key, model): list(rest) for key, model, *rest in db.execute(_CAUSES)}
    for waited, missed, model, saves_ms, lost_ms in db.execute(_PASSED_ON):
        if (missed, model) in rows:
            for key, more_lost, more_saved in (
                (waited, -lost_ms, -saves_ms),
                (missed, lost_ms, lost_ms),
            ):
                rows[key, model][1] += more_lost
                rows[key, model][2] += more_saved
    worth = (item for item in rows.items() if item[1][2] is None or item[1][1] > least_ms)
    ranked = sorted(worth, key=lambda item: (item[1][2] is None, -(item[1][2] or 0), -item[1][0]))
    causes = []
    for (key, model), (count, _, saves_ms, seq, _) in ranked[:_MOST_CAUSES]:
        example = load_head(db, seq)
        finding = next((one for one in example.findings if key_of(one) == key), example.findings[0])
        saves_ms = None if saves_ms is None else round(max(saves_ms, 0), 1)
        causes.append(_cause(finding, example.id, model, count, saves_ms))
    return causes


def _cause(
    finding: Finding, id: str, model: str | None, count: int, saves_ms: float | None
) -> Cause:
    told = {
        name: getattr(finding, name) for name in ("code", "reason", "message", "remedy", "change")
    }
    return Cause(**told, count=count, saves_ms=saves_ms, model=model, example=id)


def _failed_runs(newest_first: list[Run]) -> list[Cause]:
    found: dict[tuple[str | None, ...], Cause] = {}
    for run in newest_first:
        for finding in (one for one in run.findings if one.code == "engine_failed"):
            first = _cause(finding, run.id, run.model, 0, None)
            found.setdefault((finding.reason, run.model), first).count += 1
    return list(found.values())[:_MOST_CAUSES]


def _figures(db: sqlite3.Connection) -> dict[str, float]:
    timed = "FILTER (WHERE prompt AND cached IS NOT NULL)"
    answering = "decode + coalesce(sampling, 0) + coalesce(drafting, 0)"
    figures = {
        "prompt_tokens_per_second": f"1e3 * total(prompt_count - cached) {timed}"
        f" / total(prompt) {timed}",
        "tokens_per_second": f"1e3 * total(output - 1) FILTER (WHERE decode AND output)"
        f" / total({answering}) FILTER (WHERE output)",
        "cache_reuse": "total(cached) / total(prompt_count) FILTER (WHERE cached IS NOT NULL)",
        "drafts_accepted": "total(accepted) / total(proposed)",
        "context_used": "max(1.0 * (prompt_count + output) / n_ctx)",
        "n_ctx": "max(n_ctx)",
    }
    values = db.execute(f"SELECT {', '.join(figures.values())} {_CHOSEN}").fetchone()
    return {
        name: round(one, 4) for name, one in zip(figures, values, strict=True) if one is not None
    }


def _prompts(db: sqlite3.Connection) -> list[Prompts]:
    means = ", ".join(f"avg({kind}_tokens)" for kind in KINDS)
    # The example of an agent's tools is the last request that offered the most.
    rows: list[Any] = db.execute(
        f"""SELECT agent, count(*), total(tools_ms),
        group_concat(DISTINCT char(10) || calls || char(10)), seq,
        max(tools_tokens * 1e10 + seq), {means} {_CHOSEN} WHERE user_tokens IS NOT NULL
        GROUP BY agent ORDER BY total(prompt_count) DESC LIMIT {_MOST_AGENTS}"""
    ).fetchall()
    found = []
    for agent, count, ms, calls, seq, _, *sizes in rows:
        tokens = Counter(dict(zip(KINDS, map(round, sizes), strict=True)))
        prompts = Prompts(agent=agent, requests=count, tokens=dict((+tokens).most_common()))
        offered, called = Counter(load_head(db, seq).tool_tokens), (calls or "").split("\n")
        prompts.uncalled = {
            name: size for name, size in offered.most_common() if name not in called
        }
        if prompts.uncalled and offered.total():
            prompts.uncalled_ms = round(ms * sum(prompts.uncalled.values()) / offered.total(), 1)
        found.append(prompts)
    return found
