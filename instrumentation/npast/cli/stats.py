"""`npast stats`"""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import click
import msgspec

from npast.cli.flags import db_flag
from npast.cli.output import print_bytes, print_lines
from npast.cli.selection import since_flag, until_flag
from npast.store import Store, Totals
from npast.store.totals import Grouping
from npast.terminal import words
from npast.terminal.screen import Screen


@click.command("stats")
@since_flag
@until_flag
@click.option("--by", type=click.Choice(get_args(Grouping), False), help="One block for each.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@db_flag
def command(
    since: int | None, until: int | None, by: Grouping | None, as_json: bool, db: Path
) -> None:
    """Add up requests, tokens, findings and times from the store."""
    groups = Store(db).totals(by, since, until)
    if as_json:
        print_bytes(_json(totals, by) for totals in groups)
    elif not groups:
        click.echo("No stored generation matches.", err=True)
    elif by is None:
        print_lines(_lines(groups[0]))
    else:
        screen = Screen()
        for totals in groups:
            title = screen.paint(words.escape(totals.group or f"(no {by} recorded)"), "bold")
            print_lines([title, *(f"  {line}" for line in _lines(totals))])


def _json(totals: Totals, by: Grouping | None) -> bytes:
    fields = msgspec.to_builtins(totals)
    group = fields.pop("group", None)
    return msgspec.json.encode(fields if group is None else {by: group} | fields)


def _lines(totals: Totals) -> Iterator[str]:
    tokens, reuse = {"in": totals.prompt_tokens, "out": totals.output_tokens}, totals.cache_reuse
    waited, speed = totals.first_token_ms, totals.tokens_per_second
    figures = {
        "requests": f"{totals.requests:,}: {_counts(totals.outcomes)}",
        "tokens": ", ".join(f"{n:,} {way}" for way, n in tokens.items() if n is not None),
        "cache reuse": reuse is not None and f"{reuse:.1%} ({totals.cached_tokens:,} tokens)",
        "first token": waited
        and f"median {words.duration(waited.median)}, p95 {words.duration(waited.p95)}",
        "tokens/s": speed and f"median {speed.median:.1f}, p95 {speed.p95:.1f}",
        "findings": _counts(totals.findings) or "none",
    }
    return (f"{name:<13}{figure}" for name, figure in figures.items() if figure)


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {words.escape(name)}" for name, count in counts.items())
