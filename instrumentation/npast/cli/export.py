"""`npast export`"""

from typing import Any

import click

from npast.cli.output import print_bytes
from npast.cli.selection import selected, selection_flags
from npast.pipeline.redact import outgoing
from npast.record import export_line


@click.command("export")
@selection_flags
def command(**selection: Any) -> None:
    """Print stored generations as JSON Lines, oldest first.

    With NPAST_CONTENT=0, they hold no text and no ids.
    """
    print_bytes(export_line(outgoing(generation)) for generation in selected(**selection))
