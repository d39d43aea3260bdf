"""`npast list`"""

from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from npast.analysis.findings import CODES
from npast.cli.flags import db_flag
from npast.cli.output import print_bytes, print_lines
from npast.cli.selection import since_flag, until_flag
from npast.record import Outcome
from npast.store import Store
from npast.store.listing import Order
from npast.terminal.listing import listing
from npast.terminal.screen import Screen

_ORDERS: dict[str, Order] = {
    "newest": "newest",
    "duration": "duration",
    "first-token": "first_token",
}


@click.command("list")
@click.option(
    "--search", "-s", help="Text in the prompt or the answer, in any letter case; or an id."
)
@click.option("--model", help="Only this model.")
@click.option("--finding", type=click.Choice(CODES, False), metavar="CODE", help="Only with this.")
@click.option("--outcome", type=click.Choice(get_args(Outcome), False), help="Only ended so.")
@since_flag
@until_flag
@click.option(
    "--sort",
    type=click.Choice(_ORDERS, False),
    default="newest",
    help="Or the slowest first, by that time.",
)
@click.option("--limit", "-n", type=click.IntRange(min=0), default=20, help="0 lists them all.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@db_flag
def command(
    db: Path,
    since: int | None,
    until: int | None,
    sort: str,
    limit: int,
    as_json: bool,
    **filters: Any,
) -> None:
    """List stored generations, newest first."""
    store = Store(db)
    summaries = store.summaries(
        order=_ORDERS[sort], limit=limit or None, since_ns=since, until_ns=until, **filters
    )
    if as_json:
        print_bytes(map(msgspec.json.encode, summaries))
    elif summaries:
        print_lines(listing(Screen(), summaries))
    elif store.count():
        click.echo("No stored generation matches.", err=True)
    else:
        click.echo(f"The store {store.path} is empty. `npast demo` records a few.", err=True)
