"""`npast export`"""

from typing import Any

import click

from npast.cli.output import print_bytes
from npast.cli.selection import selected, selection_flags
from npast.record import export_line


@click.command("export")
@selection_flags
def command(**selection: Any) -> None:
    """Print stored generations as JSON Lines, oldest first."""
    print_bytes(map(export_line, selected(**selection)))
