"""`npast diff`"""

from pathlib import Path

import click
import msgspec

from npast.analysis.branches import aligned
from npast.analysis.compare import compare
from npast.cli.flags import db_flag
from npast.cli.output import print_bytes, print_lines
from npast.store import Store
from npast.terminal.difference import difference
from npast.terminal.screen import Screen


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as JSON.")
@db_flag
def command(a: str, b: str, as_json: bool, db: Path) -> None:
    """Show what differs between two generations, and the token where they part."""
    store = Store(db)
    first, second = aligned(store.get(a), store.get(b), store.get)
    if as_json:
        print_bytes([msgspec.json.encode(compare(first, second))])
    else:
        print_lines(difference(Screen(), first, second))
