"""`npast list`"""

from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from npast.analysis.findings import CODES, RUN_CODE
from npast.cli.flags import db_flag
from npast.cli.output import print_bytes, print_lines
from npast.cli.selection import since_flag, until_flag
from npast.record import Outcome
from npast.store import Store
from npast.store.listing import Order
from npast.terminal.listing import conversation_listing, listing
from npast.terminal.runs import run_listing
from npast.terminal.screen import Screen

_ORDERS: dict[str, Order] = {order.replace("_", "-"): order for order in get_args(Order)}
_LISTINGS: dict[str, Any] = {
    "generation": listing,
    "conversation": conversation_listing,
    "run": run_listing,
}


@click.command("list")
@click.option(
    "--search", "-s", help="Text in the prompt or the answer, in any letter case; or an id."
)
@click.option("--model", help="Only this model.")
@click.option("--client", help="Only this client.")
@click.option("--run", metavar="ID", help="Only the generations of this run.")
@click.option(
    "--finding",
    type=click.Choice((*CODES, RUN_CODE), False),
    metavar="CODE",
    help="A finding's code.",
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
@click.option("--runs", is_flag=True, help="List each life of an engine, not generations.")
@click.option("--limit", "-n", type=click.IntRange(min=0), default=20, help="0 lists them all.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@db_flag
def command(
    db: Path,
    since: int | None,
    until: int | None,
    sort: str,
    conversations: bool,
    runs: bool,
    limit: int,
    as_json: bool,
    **filters: Any,
) -> None:
    """List stored generations, newest first."""
    store = Store(db)
    filters |= {"since_ns": since, "until_ns": until, "limit": limit or None}
    rows: Any
    if runs or filters["finding"] == RUN_CODE:
        others = [filters.pop(name) for name in ("client", "outcome", "run")]
        if any(others) or conversations or sort != "newest":
            raise click.UsageError("runs are chosen by --search, --model, --finding and their time")
        noun, rows = "run", store.runs(**filters)
    else:
        filters["run"] = filters["run"] and store.run(filters["run"]).run.id
        noun = "conversation" if conversations else "generation"
        read = store.conversations if conversations else store.summaries
        rows = read(order=_ORDERS[sort], **filters)
    if as_json:
        print_bytes(map(msgspec.json.encode, rows))
    elif rows:
        print_lines(_LISTINGS[noun](Screen(), rows))
    elif store.count() or store.runs(1):
        click.echo(f"No stored {noun} matches.", err=True)
    else:
        click.echo(f"The store {store.path} is empty. `npast demo` records a few.", err=True)
