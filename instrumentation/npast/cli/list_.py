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
from npast.terminal.listing import conversation_listing, listing
from npast.terminal.screen import Screen

_ORDERS: dict[str, Order] = {order.replace("_", "-"): order for order in get_args(Order)}


@click.command("list")
@click.option(
    "--search", "-s", help="Text in the prompt or the answer, in any letter case; or an id."
)
@click.option("--model", help="Only this model.")
@click.option("--client", help="Only this client.")
@click.option(
    "--finding", type=click.Choice(CODES, False), metavar="CODE", help="A finding's code."
)
@click.option("--outcome", type=click.Choice(get_args(Outcome), False), help="Only this outcome.")
@since_flag
@until_flag
@click.option(
    "--sort",
    type=click.Choice(_ORDERS, False),
    default="newest",
    help="Newest first, or slowest first by that time.",
)
@click.option("--conversations", "-c", is_flag=True, help="List conversations, not their turns.")
@click.option("--limit", "-n", type=click.IntRange(min=0), default=20, help="0 lists them all.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@db_flag
def command(
    db: Path,
    since: int | None,
    until: int | None,
    sort: str,
    conversations: bool,
    limit: int,
    as_json: bool,
    **filters: Any,
) -> None:
    """List stored generations, newest first."""
    store = Store(db)
    read, lines = (
        (store.conversations, conversation_listing) if conversations else (store.summaries, listing)
    )
    rows: Any = read(
        order=_ORDERS[sort], limit=limit or None, since_ns=since, until_ns=until, **filters
    )
    if as_json:
        print_bytes(map(msgspec.json.encode, rows))
    elif rows:
        print_lines(lines(Screen(), rows))
    elif store.count():
        noun = "conversation" if conversations else "generation"
        click.echo(f"No stored {noun} matches.", err=True)
    else:
        click.echo(f"The store {store.path} is empty. `npast demo` records a few.", err=True)
