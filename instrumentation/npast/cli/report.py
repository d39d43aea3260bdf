"""`npast report`"""

import sys
from pathlib import Path

import click
import msgspec

from npast.cli.flags import db_flag
from npast.cli.output import print_bytes, print_lines
from npast.cli.selection import since_flag, until_flag
from npast.store import Store
from npast.terminal.report import report_markdown, report_page
from npast.terminal.screen import Screen


@click.command("report")
@since_flag
@until_flag
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--markdown", is_flag=True, help="For a bug report. It has no text of any request.")
@click.option("--check", is_flag=True, help="Exit with 1 if there is anything to change.")
@db_flag
def command(
    since: int | None, until: int | None, as_json: bool, markdown: bool, check: bool, db: Path
) -> None:
    """Say where the time went, and what to change."""
    if as_json and markdown:
        raise click.UsageError("give --json or --markdown, not both")
    report = Store(db).report(since, until)
    if as_json:
        print_bytes([msgspec.json.encode(report)])
    elif not (report.requests or report.failed_runs):
        click.echo("No stored generation matches.", err=True)
    else:
        print_lines(report_markdown(report) if markdown else report_page(Screen(), report))
    sys.exit(int(check and bool(report.remedies or report.bad_answers or report.failed_runs)))
