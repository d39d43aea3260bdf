"""`npast show`"""

from pathlib import Path

import click

from npast.analysis.places import both_sides
from npast.cli.flags import db_flag
from npast.cli.output import print_bytes, print_lines
from npast.pipeline.redact import outgoing
from npast.record import export_line
from npast.store import Store
from npast.terminal.page import previous_prompt, text_page, token_page
from npast.terminal.screen import Screen


@click.command("show")
@click.argument("name", metavar="[ID]", default="last")
@click.option("--tokens", "-t", is_flag=True, help="Print a line for each token.")
@click.option("--json", "as_json", is_flag=True, help="Print the record, as `export` does.")
@click.option("--html", is_flag=True, help="Print one HTML file that opens offline.")
@db_flag
def command(name: str, tokens: bool, as_json: bool, html: bool, db: Path) -> None:
    """Show one generation, with its findings.

    ID is a generation's id or the start of it, a trace id, or `last`.
    """
    store = Store(db)
    generation = store.get(name)
    if html:
        from npast.web.viewer.share import shared_page

        print_bytes([shared_page(generation).encode()])
    elif as_json:
        print_bytes([export_line(outgoing(generation))])
    else:
        print_lines((token_page if tokens else text_page)(Screen(), generation))
        if sides := both_sides(generation, store.get):
            print_lines(previous_prompt(Screen(), sides))
