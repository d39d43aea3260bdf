"""`npast export`"""

from collections.abc import Iterable, Iterator
from typing import Any

import click

from npast.cli.output import print_bytes
from npast.cli.selection import selected, selection_flags
from npast.pipeline.redact import outgoing
from npast.record import Generation, Run, export_line, to_json
from npast.store import Store


@click.command("export")
@selection_flags
def command(**selection: Any) -> None:
    """Print stored generations as JSON Lines, oldest first.

    With NPAST_CONTENT=0, they hold no text and no ids.
    """
    print_bytes(_lines(Store(selection["db"]), selected(**selection)))


def _lines(store: Store, records: Iterable[Generation | Run]) -> Iterator[bytes]:
    """The first generation of each run carries that run along."""
    carried: set[str | None] = {None}
    for record in records:
        if isinstance(record, Run):
            yield to_json(record)
            continue
        runs = [] if record.run in carried else store.runs(1, prefix=record.run)
        carried.add(record.run)
        yield export_line(outgoing(record), *runs)
