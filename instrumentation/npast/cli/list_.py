"""`npast list`"""

from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from npast.analysis.findings import CODES
from npast.cli.flags import db_flag
from npast.cli.output import print_bytes, print_lines
from npast.record import Outcome
from npast.store import Store
from npast.terminal.listing import listing
from npast.terminal.screen import Screen


@click.command("list")
@click.option("--search", "-s", help="Text in the prompt or the answer, in any letter case.")
@click.option("--model", help="Only this model.")
@click.option("--finding", type=click.Choice(CODES, False), metavar="CODE", help="Only with this.")
@click.option("--outcome", type=click.Choice(get_args(Outcome), False), help="Only ended so.")
@click.option("--limit", "-n", type=click.IntRange(min=0), default=20, help="0 lists them all.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@db_flag
def command(db: Path, limit: int, as_json: bool, **filters: Any) -> None:
    """List stored generations, newest first."""
    store = Store(db)
    summaries = store.summaries(limit=limit or None, **filters)
    if as_json:
        print_bytes(map(msgspec.json.encode, summaries))
    elif summaries:
        print_lines(listing(Screen(), summaries))
    elif store.count():
        click.echo("No stored generation matches.", err=True)
    else:
        click.echo(f"The store {store.path} is empty. `npast demo` records a few.", err=True)
