"""`npast doctor`"""

import sys
from pathlib import Path

import click

from npast.cli.flags import db_flag, flag
from npast.cli.output import print_lines
from npast.terminal import words
from npast.terminal.screen import Screen

_STYLES = {"ok": "green", "absent": "dim", "failed": "bold red"}


@click.command("doctor")
@flag("--llama-server", default="llama-server", help="The program to check.")
@db_flag
def command(llama_server: str, db: Path) -> None:
    """Check the engines, GPU offload, the tap, the store and the OTLP endpoint."""
    from npast.cli.checks import checks

    screen, failed = Screen(), False
    for check in checks(db, llama_server):
        failed |= check.state == "failed"
        start = f"{screen.paint(f'{check.state:<6}', _STYLES[check.state])}  {check.part:<16}  "
        print_lines(screen.paragraph(words.escape(check.detail), "", start, " " * 26))
        if check.remedy:
            print_lines(screen.paragraph(check.remedy, "dim", " " * 26, " " * 26))
    sys.exit(failed)
