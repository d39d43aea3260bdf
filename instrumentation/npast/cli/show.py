"""`npast show`"""

from pathlib import Path

import click
import msgspec

from npast.analysis.annotations import prompts_at_divergence
from npast.analysis.changes import since_the_turn_before
from npast.cli.flags import db_flag
from npast.cli.output import print_bytes, print_lines
from npast.pipeline.redact import outgoing
from npast.record import Run, export_line, to_json
from npast.store import Store
from npast.terminal.conversation import changes_page, conversation_page, turn_page
from npast.terminal.page import previous_prompt, text_page, token_page
from npast.terminal.runs import run_page
from npast.terminal.screen import Screen


@click.command("show")
@click.argument("name", metavar="[ID]", default="last")
@click.option("--tokens", "-t", is_flag=True, help="Print a line for each token.")
@click.option("--conversation", "-c", is_flag=True, help="Print the turns of its conversation.")
@click.option("--json", "as_json", is_flag=True, help="Print the record, as `export` does.")
@click.option("--html", is_flag=True, help="Print one HTML file that opens offline.")
@db_flag
def command(
    name: str, tokens: bool, conversation: bool, as_json: bool, html: bool, db: Path
) -> None:
    """Show one generation or run, with its findings.

    ID is its id or the start of that, a trace id, or `last`. With --conversation, a
    conversation's id will do too.
    """
    store = Store(db)
    if conversation:
        if tokens or html:
            raise click.UsageError("--tokens and --html show one generation, not a conversation")
        if as_json:
            print_bytes(map(msgspec.json.encode, store.turns(name).turns))
        else:
            print_conversation(store, name)
        return
    generation = store.record(name)
    if isinstance(generation, Run):
        if tokens or html:
            raise click.UsageError("--tokens and --html show a generation, not a run")
        if as_json:
            print_bytes([to_json(generation)])
        else:
            print_lines(run_page(Screen(), generation, store.run_before(generation)))
    elif html:
        from npast.web.viewer.share import shared_page

        print_bytes([shared_page(generation).encode()])
    elif as_json:
        print_bytes([export_line(outgoing(generation))])
    else:
        print_lines((token_page if tokens else text_page)(Screen(), generation))
        if sides := prompts_at_divergence(generation, store.get):
            print_lines(previous_prompt(Screen(), sides))


def print_conversation(store: Store, name: str) -> None:
    found, screen = store.turns(name), Screen()
    generation = store.get(found.focus)
    print_lines([*conversation_page(screen, found), "", *turn_page(screen, generation)])
    if changes := since_the_turn_before(generation, store.get):
        print_lines(changes_page(screen, changes))
