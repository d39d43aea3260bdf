"""`npast delete`"""

from collections.abc import Sequence
from pathlib import Path

import click

from npast.cli.flags import db_flag
from npast.cli.output import print_lines
from npast.cli.selection import until_flag
from npast.store import Store, Summary, erase
from npast.terminal import words
from npast.terminal.listing import listing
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
    """Remove generations for good, after showing which."""
    if search is not None and not search.strip():
        raise click.UsageError("--search needs some text")
    if bool(names) == (search is not None or until is not None):
        raise click.UsageError("give either ids, or --search and/or --until")
    store = Store(db)
    shown: list[Summary]
    if names:
        shown = list({summary.id: summary for summary in map(store.summary, names)}.values())
        ids = [summary.id for summary in shown]
    else:
        ids = store.ids(search=search, until_ns=until)
        shown = store.summaries(search=search, until_ns=until, limit=_SHOWN) if ids else []

    if not ids:
        if yes:  # What was trimmed earlier may still lie in free pages.
            erase(store.path, [])
        click.echo("No stored generation matches.", err=True)
        return
    print_lines(listing(Screen(), shown))
    if len(ids) > len(shown):
        click.echo(f"…and {len(ids) - len(shown):,} older.")
    what = words.count(len(ids), "generation")
    if experiments := len(store.experiments_from(ids)):
        origin = "it" if len(ids) == 1 else "them"
        what += f" and {words.count(experiments, 'experiment')} made from {origin}"
    if not yes:
        click.confirm(f"Delete {what} for good?", abort=True)
    click.echo(f"Deleted {words.count(erase(store.path, ids), 'generation')}.")
    if names:
        click.echo("Other turns of a conversation may repeat the text; --search finds those.")
    click.echo("Spans that were already sent, exports and shared pages are beyond npast's reach.")
