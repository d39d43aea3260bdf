"""`npast tail`"""

import time
from contextlib import suppress
from pathlib import Path

import click

from npast.cli.flags import db_flag
from npast.cli.output import print_lines
from npast.store import Store
from npast.terminal.follow import StoreFollower
from npast.terminal.screen import Screen

_POLL_SECONDS = 0.1


@click.command("tail")
@click.option("--last", "-n", type=click.IntRange(min=0), default=0, help="Earlier generations.")
@click.option("--summary", is_flag=True, help="A line for each generation, not for each token.")
@db_flag
def command(last: int, summary: bool, db: Path) -> None:
    """Follow live tokens from every process that writes to the store."""
    store = Store(db)
    follower = StoreFollower(store, Screen(), last, tokens=not summary)
    click.echo(f"npast: following {store.path}. Ctrl-C stops.", err=True)
    with suppress(KeyboardInterrupt):
        while True:
            print_lines(follower.lines())
            time.sleep(_POLL_SECONDS)
