"""A record as the page gets it: with a `view` of all that follows from it by some rule."""

import shlex
from typing import Any

import msgspec
from msgspec.structs import replace

from npast.analysis.annotations import PromptExcerpts, discarded, is_forced, place_in_top, withheld
from npast.analysis.branches import branchable
from npast.analysis.run_changes import changes_since, placement
from npast.record import Generation, Run, Timings, to_json
from npast.store.report import Report
from npast.terminal import report as report_words


def presented(generation: Generation, sides: PromptExcerpts | None = None) -> dict[str, Any]:
    """It may hold only the newest tokens of a generation that is running."""
    in_prompt, in_answer = ((part.start, part.stop) for part in discarded(generation))
    has_start = not generation.tokens or generation.tokens[0].index == 0
    view = {
        "counted": generation.token_count is not None,
        "tokens_per_second": generation.tokens_per_second or _current_speed(generation),
        "chosen": list(map(place_in_top, generation.tokens)),
        "forced": [token.index for token in generation.tokens if is_forced(token)],
        "discarded": {"prompt": in_prompt, "answer": in_answer},
        "withheld": withheld(generation),
        "first_token_ms": generation.first_token_ms if has_start else None,
        "branchable": branchable(generation),
        "sides": sides,
    }
    fields = msgspec.json.decode(to_json(generation), type=dict[str, msgspec.Raw])
    return {**fields, "view": view}


def presented_run(run: Run, earlier: Run | None = None) -> dict[str, Any]:
    """`earlier` is the same model's run before it."""
    view = {
        "command": shlex.join(run.command),
        "launcher_command": shlex.join(run.launcher_command),
        "placement": placement(run),
        "earlier": earlier and earlier.id,
        "changes": changes_since(earlier, run) if earlier else [],
    }
    return {**msgspec.to_builtins(run), "view": view}


def presented_report(report: Report) -> dict[str, Any]:
    sections = report_words.sections(report, whole=True)
    view = {
        "headline": report_words.headline(report),
        "figures": report_words.figures(report),
        "sections": [(title, [item._asdict() for item in items]) for title, items in sections],
    }
    return {"time_spent": report.time_spent, "view": view}


def _current_speed(generation: Generation) -> float | None:
    """One that has not ended has no timings."""
    tokens = generation.tokens
    if not (tokens and tokens[0].time_ns and tokens[-1].time_ns):
        return None
    timings = Timings(predict_ms=max(tokens[-1].time_ns - tokens[0].time_ns, 0) / 1e6)
    return replace(generation, timings=timings).tokens_per_second
