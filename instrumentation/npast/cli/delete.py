"""`npast delete`"""

from collections.abc import Sequence
from pathlib import Path

import click

from npast.cli.flags import db_flag
from npast.cli.output import print_lines
from npast.cli.selection import until_flag
from npast.record import Run
from npast.store import Store, Summary, erase
from npast.terminal import words
from npast.terminal.listing import listing
from npast.terminal.runs import run_listing
from npast.terminal.screen import Screen

_SHOWN = 20


@click.command("delete")
@click.argument("names", metavar="[ID]...", nargs=-1)
@click.option("--search", "-s", help="Those that hold this text anywhere.")
@until_flag
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@db_flag
def command(
    names: Sequence[str], search: str | None, until: int | None, yes: bool, db: Path
) -> None:
    """Remove generations and runs for good, after showing which."""
    if search is not None and not search.strip():
        raise click.UsageError("--search needs some text")
    if bool(names) == (search is not None or until is not None):
        raise click.UsageError("give either ids, or --search and/or --until")
    store = Store(db)
    shown: list[Summary]
    if names:
        records = {record.id: record for record in map(store.record, names)}
        runs = [record for record in records.values() if isinstance(record, Run)]
        ids = [id for id, record in records.items() if not isinstance(record, Run)]
        shown = list(map(store.summary, ids))
    else:
        ids = store.ids(search=search, until_ns=until)
        shown = store.summaries(search=search, until_ns=until, limit=_SHOWN) if ids else []
        runs = store.runs(None, search=search, until_ns=until)
        if not search:  # One that went on after that time has generations that stay.
            later = {run.id for run in store.runs(None, since_ns=until)}
            runs = [
                r for r in runs if r.id not in later and not store.ids(run=r.id, since_ns=until)
            ]

    if not (ids or runs):
        if yes:  # What was trimmed earlier may still lie in free pages.
            erase(store.path, [])
        click.echo("No stored generation matches.", err=True)
        return
    print_lines(listing(Screen(), shown) if shown else ())
    if len(ids) > len(shown):
        click.echo(f"…and {len(ids) - len(shown):,} older.")
    print_lines(run_listing(Screen(), runs[:_SHOWN]) if runs else ())
    what = words.count(len(ids), "generation")
    if experiments := len(store.experiments_from(ids)):
        origin = "it" if len(ids) == 1 else "them"
        what += f" and {words.count(experiments, 'experiment')} made from {origin}"
    and_runs = f" and {words.count(len(runs), 'run')}" if runs else ""
    if not yes:
        click.confirm(f"Delete {what}{and_runs} for good?", abort=True)
    deleted = erase(store.path, ids, [run.id for run in runs])
    click.echo(f"Deleted {words.count(deleted, 'generation')}{and_runs}.")
    if names and ids:
        click.echo("Other turns of a conversation may repeat the text; --search finds those.")
    click.echo("Spans that were already sent, exports and shared pages are beyond npast's reach.")
